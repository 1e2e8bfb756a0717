// Finds the parents, a postorder and the column counts, without forming the factor's pattern.
#include "core/analysis/elimination_tree.h"

#include <utility>

namespace jax_sla {
namespace {

// Liu's algorithm: column j adopts the current root above each of its earlier neighbours.
Indices find_parents(const Lists& graph, const Indices& order) {
  const Indices position = inverse_order(order);
  Indices parent(order.size(), kNone), shortcut(order.size(), kNone);
  for (int32_t j = 0; j < graph.size(); ++j) {
    for (int32_t neighbour : graph[order[j]]) {
      for (int32_t i = position[neighbour]; i < j;) {
        const int32_t above = std::exchange(shortcut[i], j);
        if (above == kNone) parent[i] = j;
        i = above == kNone ? j : above;
      }
    }
  }
  return parent;
}

// Renumbers the columns so that each subtree is a range, with longer children later.
void renumber_in_postorder(EliminationTree& tree) {
  const auto n = static_cast<int32_t>(tree.order.size());
  const auto above = [&](int32_t j) { return tree.parent[j] == kNone ? n : tree.parent[j]; };
  Indices size(n + size_t{1}, 1);
  for (int32_t j = 0; j < n; ++j) size[above(j)] += size[j];

  Indices by_length = identity_order(n), offset(n), filled(n + size_t{1}, 0);
  std::stable_sort(by_length.begin(), by_length.end(),
                   [&](int32_t a, int32_t b) { return tree.length[a] < tree.length[b]; });
  for (int32_t j : by_length) {
    offset[j] = filled[above(j)];
    filled[above(j)] += size[j];
  }

  Indices first(n + size_t{1}, 0), position(n);
  for (int32_t j = n - 1; j >= 0; --j) {
    first[j] = first[above(j)] + offset[j];
    position[j] = first[j] + size[j] - 1;
  }
  tree.renumber(inverse_order(position));
}

// Row i of L is the union of the tree paths from its earlier neighbours up to i. Put +1 on each
// such neighbour and on i, -1 where consecutive ones meet, and -1 above i: the sum over the
// subtree of j is then 1 if row i has an entry in column j, else 0 (Gilbert, Ng and Peyton).
Indices count_columns(const Lists& graph, const EliminationTree& tree) {
  const int32_t n = graph.size();
  const Indices position = inverse_order(tree.order);
  Indices length(n, 0), last_seen(n, kNone), finished_up_to = identity_order(n);
  const auto lowest_unfinished_ancestor = [&](int32_t j) {
    while (finished_up_to[j] != j) j = finished_up_to[j] = finished_up_to[finished_up_to[j]];
    return j;
  };
  for (int32_t j = 0; j < n; ++j) {
    const auto visit_row = [&](int32_t i) {
      ++length[j];
      if (last_seen[i] != kNone) --length[lowest_unfinished_ancestor(last_seen[i])];
      last_seen[i] = j;
    };
    visit_row(j);
    for (int32_t neighbour : graph[tree.order[j]]) {
      if (position[neighbour] > j) visit_row(position[neighbour]);
    }
    if (const int32_t parent = tree.parent[j]; parent != kNone) {
      length[parent] += length[j] - 1;
      finished_up_to[j] = parent;
    }
  }
  return length;
}

}  // namespace

void EliminationTree::renumber(const Indices& old) {
  const Indices position = inverse_order(old);
  for (int32_t& above : parent) above = above == kNone ? kNone : position[above];
  *this = {pick(order, old), pick(parent, old), pick(length, old)};
}

int64_t EliminationTree::entries() const {
  return std::accumulate(length.begin(), length.end(), int64_t{0});
}

double EliminationTree::multiply_adds() const {
  double total = 0;
  for (double count : length) total += count * (count - 1) / 2;
  return total;
}

EliminationTree elimination_tree(const Lists& graph, const Indices& order) {
  EliminationTree tree{order, find_parents(graph, order), Indices(order.size(), 0)};
  renumber_in_postorder(tree);
  tree.length = count_columns(graph, tree);
  renumber_in_postorder(tree);
  return tree;
}

}  // namespace jax_sla
