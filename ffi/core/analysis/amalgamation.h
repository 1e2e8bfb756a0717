// Supernode amalgamation, which makes panels wide enough for BLAS.
#pragma once

#include <utility>

#include "core/analysis/pivot_order.h"

namespace jax_sla {

// Columns that are stored together, as a dense trapezoid.
struct ColumnGroup {
  int64_t width, height;  // `height` rows lie below the diagonal block
  int64_t entries;        // that would be there without merging

  int64_t stored() const { return width * (width + 1) / 2 + width * height; }
  ColumnGroup with(const ColumnGroup& child) const {
    return {width + child.width, height, entries + child.entries};
  }

  // A narrow group spends its time on indices and calls, not on arithmetic.
  bool is_worth_it() const {
    const double share_of_zeros = width <= 8    ? 0.75
                                  : width <= 24 ? 0.45
                                  : width <= 64 ? 0.15
                                                : 0.04;
    return stored() - entries <= share_of_zeros * stored();
  }
};

// Merges supernodes whose patterns are nearly nested, at the price of some stored zeros, and
// reorders the pivots so that each merged one is a range. Returns the starts of these ranges, and
// then the end. Of the tree, only `order` stays valid.
inline Indices amalgamate(PivotOrder& pivots) {
  const EliminationTree& tree = pivots.tree;
  const auto n = static_cast<int32_t>(tree.order.size());

  // A supernode is named by its last column, its head. Its columns are joined each to the next.
  Indices joined_to = identity_order(n), first_child(n, kNone), sibling(n), children;
  std::vector<ColumnGroup> groups(n);
  for (int32_t first = 0, head = 0; first < n; first = ++head) {
    ColumnGroup group{0, 0, 0};
    children.clear();
    for (;; joined_to[head] = head + 1, ++head) {
      group = {group.width + 1, tree.length[head] - 1, group.entries + tree.length[head]};
      for (int32_t child = first_child[head]; child != kNone; child = sibling[child]) {
        children.push_back(child);
      }
      if (tree.parent[head] != head + 1 || tree.length[head] != tree.length[head + 1] + 1) break;
    }
    // The tallest children bring the fewest zeros.
    std::ranges::sort(children, {},
                      [&](int32_t child) { return std::pair(-groups[child].height, child); });
    for (int32_t child : children) {
      if (!group.with(groups[child]).is_worth_it()) continue;
      group = group.with(groups[child]);
      joined_to[child] = head;
    }
    groups[head] = group;
    if (const int32_t parent = tree.parent[head]; parent != kNone) {
      sibling[head] = std::exchange(first_child[parent], head);
    }
  }

  // A merged group moves to the place of its head, which keeps every column before its parent.
  for (int32_t j = n - 1; j >= 0; --j) joined_to[j] = joined_to[joined_to[j]];
  const Lists members = collect_lists(n, [&](auto add) {
    for (int32_t j = 0; j < n; ++j) add(joined_to[j], j);
  });
  pivots.rows = pick(pivots.rows, members.items);
  pivots.tree.order = pick(tree.order, members.items);
  Indices starts(members.start.begin(), members.start.end());
  starts.erase(std::unique(starts.begin(), starts.end()), starts.end());
  return starts;
}

}  // namespace jax_sla
