#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/analysis/lists.h"

namespace jax_sla {

// cost(i, j) >= row_price[i] + column_price[j] for every entry, with equality on matched ones.
struct Matching {
  Indices row_of_column;
  std::vector<double> row_price, column_price;
};

// Gives every column its own row at the least total cost, or returns nothing if there is no way
// to. `cost` runs beside `columns.items`.
std::optional<Matching> cheapest_matching(const Lists& columns, int32_t rows,
                                          std::span<const double> cost);

}  // namespace jax_sla
