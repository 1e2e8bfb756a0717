// The rows, or the columns, of a pattern in compressed form, with the way back to its values.
#pragma once

#include "core/analysis/flat_tables.h"
#include "core/analysis/lists.h"

namespace jax_sla {

template <template <class> class Table>
struct Lines {
  Table<int32_t> start;
  Table<int32_t> index;   // ascending within each line
  Table<int32_t> source;  // where each entry's value is; empty if the values are in this order

  int64_t size() const { return std::ssize(start) - 1; }

  template <class Visit>
  void for_each_table(const Visit& visit) {
    visit(start), visit(index), visit(source);
  }
};

// Of lines that travel as an array of their own, for products.
inline constexpr int32_t kLinesTag = 0x534c4c01;

// Sorts entries by `line` and then by `index`. Duplicates stay apart, in their given order.
Lines<OwnedTable> sort_into_lines(std::span<const int32_t> line, std::span<const int32_t> index,
                                  int32_t lines);

}  // namespace jax_sla
