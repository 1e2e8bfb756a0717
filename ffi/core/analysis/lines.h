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

// Neighbouring lines that one loop can walk together, each in a lane of its own.
struct LineGroup {
  static constexpr int kLines = 4;
  enum Shape : int32_t {
    kParallel,  // each is the one before with its indices raised by 1, as in a stencil or a band
    kRagged,    // the shorter ones run on into later lines
    kApart,     // they are walked one by one
  };

  Shape shape;
  int32_t longest;
  // The first line of the earliest parallel group whose tables this one repeats, shifted. Reading
  // those instead of its own keeps them in the cache.
  int32_t model;
};

// Returns whether any are ragged.
bool group_lines(const Lines<OwnedTable>& lines, std::vector<LineGroup>& groups);

// Sorts entries by `line` and then by `index`. Duplicates stay apart, in their given order.
Lines<OwnedTable> sort_into_lines(std::span<const int32_t> line, std::span<const int32_t> index,
                                  int32_t lines);

// For each line, how many of the next ones repeat it, each with all indices one higher. Most rows
// of a stencil do, so a product need not read their indices. It may follow the tables of such
// lines.
Indices count_repeats(std::span<const int32_t> start, std::span<const int32_t> index);

}  // namespace jax_sla
