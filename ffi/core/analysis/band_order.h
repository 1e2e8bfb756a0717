#pragma once

#include "core/analysis/lists.h"
#include "core/analysis/row_plan.h"

namespace jax_sla {

struct Band {
  Indices position;   // of each row and column
  int32_t width = 0;  // the greatest distance of an entry from the diagonal
};

// An order that keeps a symmetric pattern near the diagonal (Cuthill and McKee).
Band band_order(const CompressedRows<TableView>& graph);

}  // namespace jax_sla
