// Products with sparse matrices, and their transposes.
#pragma once

#include <span>

#include "core/analysis/lines.h"
#include "core/batch_layout.h"
#include "core/dtype.h"
#include "core/sparse_product.h"
#include "cpu/threads.h"

namespace jax_sla {

// Each row of x and of y holds `width` numbers.
struct ProductJob {
  int64_t rows, columns, width;
  DType dtype;
  std::span<const int32_t> repeats = {};  // of compressed rows, as from `count_repeats`, or none
};

// Rows `first` to `end` of y = A x, whose plain sums are to be replaced by precise ones.
struct PreciseRows {
  DType dtype;
  const Lines<TableView>& rows;
  int64_t width, first, end;
  const void *values, *x;
  void* y;
};

// The row and the column of each entry. The kernels throw std::invalid_argument if one lies
// outside.
struct Coordinates {
  std::span<const int32_t> row, column;
};

// y[row] += values * x[column] for each system, from y = 0. If `precise`, sums are formed in twice
// the working precision. With coordinates, one thread takes each system.
void multiply(const ProductJob& job, const Coordinates& entries, const BatchLayout& layout,
              const void* values, const void* x, void* y, bool precise, const Threads& threads);
void multiply(const ProductJob& job, const Lines<TableView>& rows, const BatchLayout& layout,
              const void* values, const void* x, void* y, bool precise, const Threads& threads);

// values = y[row] . x[column] for each of `systems` pairs.
void sample_outer(const ProductJob& job, const Coordinates& entries, int64_t systems, const void* y,
                  const void* x, void* values, const Threads& threads);

// The sum of a[k] * b[k] for each pair in `factors`, and for each of `systems`. The pairs advance
// together, so a vector that is in several of them is read from memory once.
void sum_products(DType dtype, std::span<const void* const> factors, int64_t systems,
                  int64_t length, void* sums, const Threads& threads);

// A, B and C = A B, for each of `members`. The values of the wanted one are found from the others.
struct SparseProductJob {
  CompressedRows<TableView> patterns[3];
  void* values[3];
  int64_t members, columns;  // of C
  ProductPart wanted;
  DType dtype;
};

void multiply_sparse(const SparseProductJob& job, const Threads& threads);

}  // namespace jax_sla
