// Batches of dense matrices on the device, and the pieces of them that a library call takes.
#pragma once

#include <cstdint>

#include "gpu/dense/number.h"
#include "gpu/vendor.h"

namespace jax_sla::gpu {

// A batch of column-major matrices on the device. The leading dimension is `rows`.
template <class T, class Size = int64_t>
struct Matrices {
  T* data;
  Size count, rows, columns;
  int64_t stride;  // from one member to the next

  __host__ __device__ T* operator[](int64_t member) const { return data + member * stride; }
  __host__ __device__ Size diagonal() const { return rows < columns ? rows : columns; }
  bool empty() const { return count == 0 || rows == 0 || columns == 0; }
};

// As much of a batch as one call of a vendor's library is given.
template <class T>
using Piece = Matrices<T, int>;

struct Range {
  int64_t first, size;
};

template <class T>
Piece<T> piece_of(const Matrices<T>& all, Range members, Range columns) {
  const int rows = narrow(all.rows, "the number of rows");
  const int width = narrow(columns.size, "the number of columns");
  narrow(int64_t{rows} * width, "the number of entries in one matrix");
  return {all[members.first] + columns.first * rows, narrow(members.size, "the batch size"), rows,
          width, all.stride};
}

template <class T>
Piece<T> piece_of(const Matrices<T>& all, Range members) {
  return piece_of(all, members, {0, all.columns});
}

enum class Operation { kNone, kTranspose, kAdjoint };

// Which part of a square matrix is read.
struct Triangle {
  bool lower;
  bool unit_diagonal = false;
};

}  // namespace jax_sla::gpu
