// Lists of indices in compressed form: the columns of a pattern, or the neighbours in a graph.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace jax_sla {

using Indices = std::vector<int32_t>;
inline constexpr int32_t kNone = -1;

struct Lists {
  std::vector<int64_t> start;
  Indices items;

  int32_t size() const { return static_cast<int32_t>(start.size() - 1); }
  std::span<const int32_t> operator[](int32_t list) const {
    return {items.data() + start[list], items.data() + start[list + 1]};
  }
  // Where `item` is, or would be, in `items`.
  int64_t locate(int32_t list, int32_t item) const {
    const auto found = (*this)[list];
    return start[list] + (std::lower_bound(found.begin(), found.end(), item) - found.begin());
  }
  bool contains(int32_t list, int32_t item) const {
    return std::ranges::binary_search((*this)[list], item);
  }
};

// Sorted lists without repeats. `visit(add)` calls add(list, item) for each item; it runs twice.
template <class Visit>
Lists collect_lists(int32_t count, const Visit& visit) {
  Lists lists{std::vector<int64_t>(count + size_t{1}), {}};
  visit([&](int32_t list, int32_t) { ++lists.start[list + 1]; });
  std::partial_sum(lists.start.begin(), lists.start.end(), lists.start.begin());
  lists.items.resize(lists.start.back());
  std::vector<int64_t> end = lists.start;
  visit([&](int32_t list, int32_t item) { lists.items[end[list]++] = item; });

  const auto items = lists.items.begin();
  int64_t kept = 0, begin = 0;
  for (int32_t list = 0; list < count; begin = end[list++]) {
    std::sort(items + begin, items + end[list]);
    lists.start[list] = kept;
    for (int64_t at = begin; at < end[list]; ++at) {
      if (kept == lists.start[list] || items[at] != items[kept - 1]) items[kept++] = items[at];
    }
  }
  lists.start[count] = kept;
  lists.items.resize(kept);
  return lists;
}

template <class Table>
int32_t length(const Table& table) {
  return static_cast<int32_t>(table.size());
}

// Whether every index lies in [0, size).
inline bool all_below(std::span<const int32_t> indices, int64_t size) {
  // In this form the loop vectorises. A negative index counts as 2^31 or more.
  const auto limit = static_cast<uint32_t>(std::clamp<int64_t>(size, 0, int64_t{1} << 31));
  uint32_t outside = 0;
  for (int32_t index : indices) outside |= static_cast<uint32_t>(index) >= limit;
  return !outside;
}

inline Indices identity_order(int32_t count) {
  Indices order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

inline Indices inverse_order(const Indices& order) {
  Indices position(order.size());
  for (size_t k = 0; k < order.size(); ++k) position[order[k]] = static_cast<int32_t>(k);
  return position;
}

inline bool is_odd(std::span<const int32_t> permutation) {
  std::vector<bool> seen(permutation.size());
  bool odd = false;
  for (int32_t start = 0; start < std::ssize(permutation); ++start) {
    if (seen[start]) continue;
    for (int32_t i = permutation[start]; i != start; i = permutation[i]) seen[i] = true, odd = !odd;
  }
  return odd;
}

// result[k] = table[picks[k]]
inline Indices pick(std::span<const int32_t> table, std::span<const int32_t> picks) {
  Indices result(picks.size());
  for (size_t k = 0; k < picks.size(); ++k) result[k] = table[picks[k]];
  return result;
}

// The graph of B + B^T without loops, where row k of B is row `pivot_row[k]` of `columns`.
inline Lists symmetrised_graph(const Lists& columns, const Indices& pivot_row) {
  const Indices node_of_row = inverse_order(pivot_row);
  return collect_lists(columns.size(), [&](auto add) {
    for (int32_t column = 0; column < columns.size(); ++column) {
      for (int32_t row : columns[column]) {
        if (node_of_row[row] == column) continue;
        add(column, node_of_row[row]);
        add(node_of_row[row], column);
      }
    }
  });
}

}  // namespace jax_sla
