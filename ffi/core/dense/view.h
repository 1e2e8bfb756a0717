// A strided view of a matrix of packs. A pack of lanes fills much of a cache line, so any stride is
// about as fast as 1, and one kernel serves every transposition and reversal.
#pragma once

#include <algorithm>

#include "core/number.h"

namespace jax_sla {

template <class P>
struct View {
  P* data;
  int64_t rows, columns;
  int64_t down, across;  // the strides

  JAX_SLA_INLINE P& operator()(int64_t i, int64_t j) const { return data[i * down + j * across]; }

  JAX_SLA_INLINE View block(int64_t i, int64_t j, int64_t height, int64_t width) const {
    return {data + i * down + j * across, height, width, down, across};
  }
  JAX_SLA_INLINE View from(int64_t i, int64_t j) const {
    return block(i, j, rows - i, columns - j);
  }
  JAX_SLA_INLINE View strip(int64_t j, int64_t width) const { return block(0, j, rows, width); }

  JAX_SLA_INLINE View transposed(bool wanted = true) const {
    return wanted ? View{data, columns, rows, across, down} : *this;
  }
  JAX_SLA_INLINE View upside_down() const {
    return {data + std::max<int64_t>(rows - 1, 0) * down, rows, columns, -down, across};
  }
  // With rows and columns in reverse order, which turns an upper triangle into a lower one.
  JAX_SLA_INLINE View reversed() const {
    return upside_down().transposed().upside_down().transposed();
  }
  JAX_SLA_INLINE int64_t order() const { return std::min(rows, columns); }
};

// A single matrix goes to LAPACK, and a pack of them to the kernels of this folder.
template <class T>
concept Number = std::is_floating_point_v<T> || std::is_same_v<T, Complex<float>> ||
                 std::is_same_v<T, Complex<double>>;
template <class P>
concept Lanes = !Number<P>;

enum class Triangle { kLower, kUpper };
enum class Diagonal { kStored, kUnit };

inline namespace JAX_SLA_TARGET {

// Calls visit(i, j, entry), in the order of memory.
template <class P, class Visit>
JAX_SLA_INLINE void for_each_entry(const View<P> a, const Visit& visit) {
  const bool by_rows = std::abs(a.across) < std::abs(a.down);
  const View<P> lines = a.transposed(by_rows);
  for (int64_t j = 0; j < lines.columns; ++j) {
    for (int64_t i = 0; i < lines.rows; ++i) visit(by_rows ? j : i, by_rows ? i : j, lines(i, j));
  }
}

template <class P>
void conjugate_if(bool wanted, const View<P>& a) {
  if (kIsComplex<P> && wanted) for_each_entry(a, [](int64_t, int64_t, P& z) { z = conjugate(z); });
}

// Fills `a` with the columns of the identity from `first` on.
template <class P>
void set_identity(const View<P> a, int64_t first) {
  for (int64_t j = 0; j < a.columns; ++j) {
    for (int64_t i = 0; i < a.rows; ++i) a(i, j) = P{};
    a(first + j, j) = from_real<P>(splat<Real<P>>(1));
  }
}

// LAPACK's `info`, in each lane: 0, or the number from 1 of the first step that failed.
template <class P>
JAX_SLA_INLINE Real<P> note_failure(Real<P> info, Mask<P> failed, int64_t step) {
  return select((info == 0) & failed, splat<Real<P>>(step + 1), info);
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
