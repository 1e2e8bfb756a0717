// Orders a pattern into a band, in which a GPU can pivot with a known amount of fill.
#pragma once

#include "core/analysis/lists.h"
#include "core/analysis/row_plan.h"

namespace jax_sla {

struct Band {
  Indices position;    // of each row and column
  int32_t width = 0;   // the greatest distance of an entry from the diagonal
  int32_t border = 0;  // the last rows and columns, which do not count towards that
};

// The size of an LU factor with pivoting: L stays within the width, and U within twice that. If the
// band would cover most of the matrix inside the border, all of that is stored.
constexpr int64_t band_size(int64_t n, int64_t width, int64_t border) {
  const int64_t inner = n - border;
  return inner * std::min(3 * width + 1, inner) + border * (inner + n);
}

// An order that keeps a symmetric pattern near the diagonal (Cuthill and McKee). If its factor
// would have over `most_entries`, the fullest rows are set aside as a border.
Band band_order(const CompressedRows<TableView>& graph, int64_t most_entries);

}  // namespace jax_sla
