// Where the product of two sparse matrices can be nonzero.
#pragma once

#include "core/analysis/lists.h"

namespace jax_sla {

// Rows in compressed form. Their columns may be in any order.
struct RowSpans {
  std::span<const int32_t> start, column;
};

class ProductPattern {
 public:
  ProductPattern(RowSpans a, RowSpans b, int32_t columns);

  // Where each row of the product starts. It stops with TooLarge beyond `most` entries.
  Indices row_starts(int32_t most) const;

  // Writes the row and the column of each entry, sorted.
  void list(std::span<int32_t> row, std::span<int32_t> column) const;

 private:
  template <class Visit>
  void for_each_term(int32_t i, const Visit& visit) const;

  RowSpans a_, b_;
  int32_t rows_, columns_;
};

}  // namespace jax_sla
