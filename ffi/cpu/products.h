// The two bilinear maps on a pattern, each the other's transpose.
#pragma once

#include <span>

#include "core/batch_layout.h"
#include "core/dtype.h"
#include "cpu/threads.h"

namespace jax_sla {

struct ProductJob {
  std::span<const int32_t> row, column;
  int64_t rows, columns;
  DType dtype;
};

// Throws std::invalid_argument if an index lies outside the shape.
void check_indices(const ProductJob& job);

// y[row] += values * x[column] for each system, from y = 0. If `precise`, sums are formed in
// twice the working precision.
void multiply(const ProductJob& job, const BatchLayout& layout, const void* values, const void* x,
              void* y, bool precise, const Threads& threads);

// values = y[row] * x[column] for each of `systems` pairs of vectors.
void sample_outer(const ProductJob& job, int64_t systems, const void* y, const void* x,
                  void* values, const Threads& threads);

}  // namespace jax_sla
