// The inverses of the diagonal blocks, each stored row by row. The identity pads the last block.
#pragma once

#include "core/across_lanes.h"
#include "core/row_matrix.h"
#include "core/totals.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Gauss-Jordan elimination on [block | inverse]. Each lane pivots for itself, by masked swaps.
template <class P>
JAX_SLA_ANYWHERE void eliminate_block(int64_t size, P* block, P* inverse) {
  for (int64_t k = 0; k < size; ++k) {
    for (int64_t i = k + 1; i < size; ++i) {
      const Mask<P> better = magnitude(block[i * size + k]) > magnitude(block[k * size + k]);
      if (!any_lane(better)) continue;
      for (P* half : {block, inverse}) {
        for (int64_t j = 0; j < size; ++j) {
          const P top = half[k * size + j], bottom = half[i * size + j];
          half[k * size + j] = select(better, bottom, top);
          half[i * size + j] = select(better, top, bottom);
        }
      }
    }
    const P scale = reciprocal(block[k * size + k]);
    for (P* half : {block, inverse}) {
      for (int64_t j = 0; j < size; ++j) half[k * size + j] = half[k * size + j] * scale;
    }
    for (int64_t i = 0; i < size; ++i) {
      if (i == k) continue;
      const P multiplier = block[i * size + k];
      for (P* half : {block, inverse}) {
        for (int64_t j = 0; j < size; ++j) {
          half[i * size + j] = minus_product(half[i * size + j], multiplier, half[k * size + j]);
        }
      }
    }
  }
}

// Inverts the block that starts at row `first`, using `block` as scratch. A block that is
// singular once its rows are scaled gets the inverse of its diagonal instead.
template <class P>
JAX_SLA_ANYWHERE void invert_block(const RowMatrix<P>& matrix, int64_t first, int64_t size,
                                   P* block, P* inverse) {
  using X = Real<P>;
  const P one = from_real<P>(splat<X>(1));
  const int64_t rows = smaller(size, matrix.rows - first);
  for (int64_t k = 0; k < size * size; ++k) block[k] = inverse[k] = k % (size + 1) ? P{} : one;
  for (int64_t i = 0; i < rows; ++i) {
    const X scale = reciprocal(matrix.row_size(first + i));
    for (int64_t k = matrix.start[first + i]; k < matrix.start[first + i + 1]; ++k) {
      const int64_t j = matrix.column[k] - first;
      if (j >= 0 && j < size) block[i * size + j] = matrix.values[k] * scale;
    }
  }
  eliminate_block(size, block, inverse);

  Peak<P> growth;
  for (int64_t k = 0; k < size * size; ++k) growth.add(inverse[k]);
  const Mask<P> sound = growth.value() < 1 / (64 * Limits<P>::epsilon());
  for (int64_t j = 0; j < size; ++j) {
    const X scale = j < rows ? reciprocal(matrix.row_size(first + j)) : splat<X>(1);
    const P pointwise = j < rows ? reciprocal(matrix.safe_diagonal(first + j)) : one;
    for (int64_t i = 0; i < size; ++i) {
      P& entry = inverse[i * size + j];
      entry = select(sound, entry * scale, i == j ? pointwise : P{});
    }
  }
}

// `scratch` is as large as `inverses`.
template <class Team, class P>
JAX_SLA_ANYWHERE void invert_blocks(const Team& team, const RowMatrix<P>& matrix, int64_t size,
                                    P* scratch, P* inverses) {
  team.for_each((matrix.rows + size - 1) / size, [&](int64_t k) {
    invert_block(matrix, k * size, size, scratch + k * size * size, inverses + k * size * size);
  });
}

// out = inverses in
template <class Team, class P>
JAX_SLA_ANYWHERE void apply_blocks(const Team& team, int64_t n, int64_t size, const P* inverses,
                                   const P* in, P* out) {
  team.for_each((n + size - 1) / size, [=](int64_t k) {
    const int64_t first = k * size, rows = smaller(size, n - first);
    for (int64_t i = first; i < first + rows; ++i) {
      P total{};
      for (int64_t j = 0; j < rows; ++j)
        total = plus_product(total, inverses[i * size + j], in[first + j]);
      out[i] = total;
    }
  });
}

// Where number k lies once each block is transposed.
constexpr int64_t mirror_in_block(int64_t k, int64_t size) {
  const int64_t within = k % (size * size);
  return k - within + within % size * size + within / size;
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
