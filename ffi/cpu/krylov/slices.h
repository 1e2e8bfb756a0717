// A pattern cut into slices of neighbouring rows, for lanes that hold the rows of one system.
//
// A slice is a list of slots, each with at most one entry of each row. Entries on one diagonal
// multiply neighbouring unknowns, which one load fetches. The rest are gathered.
#pragma once

#include "core/analysis/lists.h"
#include "core/analysis/row_plan.h"

namespace jax_sla {

struct Slices {
  struct Slice {
    int64_t first_slot, first_gathered_slot;
    int64_t first_column;  // in `columns`: one for each diagonal slot, `width` for each other
  };

  std::vector<Slice> slices;  // with one more to close the ranges
  Indices columns;
  std::vector<uint32_t> position;  // of each entry among the slots' values, if those are so few
  int64_t gathered_slots = 0;

  Slices() : slices(1) {}
  Slices(const CompressedRows<TableView>& rows, int64_t column_count, int width);

  int64_t size() const { return std::ssize(slices) - 1; }
  int64_t slot_count() const { return slices.back().first_slot; }
};

}  // namespace jax_sla
