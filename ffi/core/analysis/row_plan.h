// All that the Krylov kernels know about a pattern: compressed rows of A and of its transpose,
// with duplicates merged. Both products are then gathers, which need no atomic updates.
#pragma once

#include "core/analysis/flat_tables.h"

namespace jax_sla {

template <template <class> class Table>
struct CompressedRows {
  Table<int32_t> start;
  Table<int32_t> column;    // ascending within each row
  Table<int32_t> diagonal;  // where each row's is; a square matrix stores all of them

  constexpr int64_t size() const { return static_cast<int64_t>(start.size()) - 1; }
};

template <template <class> class Table>
struct RowPlanTables {
  CompressedRows<Table> plain, transposed;  // a symmetric pattern stores only the first
  Table<int32_t> slots;                     // the entry of `plain` for each input value
  Table<int32_t> mirror;                    // the entry of `transposed` for each of `plain`

  template <class Visit>
  void for_each_table(const Visit& visit) {
    for (auto* rows : {&plain, &transposed}) {
      visit(rows->start), visit(rows->column), visit(rows->diagonal);
    }
    visit(slots), visit(mirror);
  }
};

struct RowPlan : RowPlanTables<TableView> {
  std::span<const int32_t> further;  // the words after its tables, for a preconditioner

  RowPlan() = default;
  // Throws std::invalid_argument unless `words` comes from `compress_rows`.
  explicit RowPlan(std::span<const int32_t> words);

  constexpr const CompressedRows<TableView>& rows(bool transpose) const {
    return transpose ? transposed : plain;
  }
  constexpr int64_t value_count() const { return static_cast<int64_t>(slots.size()); }
  constexpr int64_t entry_count() const { return static_cast<int64_t>(mirror.size()); }
};

// The flat `RowPlan` of a pattern whose indices lie inside its shape. With `symmetric`, a square
// pattern gains the mirror image of each entry. Throws TooLarge past 2^31 - 1 entries.
std::vector<int32_t> compress_rows(std::span<const int32_t> row, std::span<const int32_t> column,
                                   int32_t rows, int32_t columns, bool symmetric);

}  // namespace jax_sla
