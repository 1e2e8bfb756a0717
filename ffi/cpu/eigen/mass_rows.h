// Products with the mass matrix, row by row.
#pragma once

#include "core/number.h"
#include "cpu/eigen/job.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Gives row i of M x, for M with these values on the pattern.
template <class T, class V>
auto mass_rows(const OrderedMass& pattern, const T* values, const V* x) {
  return [x, values, start = pattern.start.data(), index = pattern.index.data(),
          is_diagonal = pattern.is_diagonal](int64_t i) {
    if (is_diagonal) return x[i] * values[i];
    V sum{};
    for (int64_t k = start[i]; k < start[i + 1]; ++k) sum = sum + x[index[k]] * values[k];
    return sum;
  };
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
