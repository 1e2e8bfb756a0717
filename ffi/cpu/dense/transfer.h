// Moves matrices between JAX's row-major buffers and views of working memory.
#pragma once

#include "core/dense/view.h"
#include "cpu/memory.h"
#include "cpu/sweep.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Columns start an odd number of vectors apart, so that a row spreads over all sets of a cache.
template <class P>
View<P> new_matrix(Arena& arena, int64_t rows, int64_t columns) {
  const int64_t stride = ((rows + kStep<P> - 1) / kStep<P> | 1) * kStep<P>;
  return {arena.take<P>(with_slack<P>(stride * columns)), rows, columns, 1, stride};
}

// Visits a view row by row.
template <class P>
class Cursor {
 public:
  explicit Cursor(const View<P>& view) : view_(view), entry_(view.data) {}
  int64_t i = 0, j = 0;

  JAX_SLA_INLINE P& operator*() const { return *entry_; }
  JAX_SLA_INLINE void advance() {
    entry_ += view_.across;
    if (++j < view_.columns) [[likely]]
      return;
    j = 0;
    entry_ = view_.data + ++i * view_.down;
  }

 private:
  View<P> view_;
  P* entry_;
};

inline constexpr auto kAsItIs = [](int64_t, int64_t, auto value) { return value; };

// A transposition goes by bands of rows, so that it uses whole cache lines on both sides.
template <Number T, class Adjust>
void copy_numbers(const View<T> from, const View<T> to, const Adjust& adjust) {
  constexpr int64_t kBand = 64 / sizeof(T);
  if (std::abs(from.across) == 1 && std::abs(to.across) == 1) {
    for (int64_t i = 0; i < to.rows; ++i) {
      if (std::is_same_v<const Adjust, decltype(kAsItIs)> && from.across + to.across == 2) {
        std::memcpy(to.from(i, 0).data, from.from(i, 0).data, to.columns * sizeof(T));
        continue;
      }
      for (int64_t j = 0; j < to.columns; ++j) to(i, j) = adjust(i, j, from(i, j));
    }
    return;
  }
  for (int64_t first = 0; first < to.rows; first += kBand) {
    const int64_t end = std::min(first + kBand, to.rows);
    for (int64_t j = 0; j < to.columns; ++j) {
      for (int64_t i = first; i < end; ++i) to(i, j) = adjust(i, j, from(i, j));
    }
  }
}

template <Number T>
View<T> row_major(const LaneArrays<T>& array, int64_t rows, int64_t columns) {
  return {array.only_array(), rows, columns, columns, 1};
}

template <class P>
[[gnu::noinline, gnu::flatten]] void load(const LaneArrays<P>& arrays, const View<P> to) {
  if constexpr (Number<P>) {
    copy_numbers(row_major(arrays, to.rows, to.columns), to, kAsItIs);
  } else {
    Cursor<P> at(to);
    LaneArrays<P>(arrays).read(to.rows * to.columns, [&](int64_t, P value) {
      *at = value;
      at.advance();
    });
  }
}

// Stores adjust(i, j, entry).
template <class P, class Adjust>
[[gnu::noinline, gnu::flatten]] void store(const View<P> from, const LaneArrays<P>& arrays,
                                           const Adjust adjust) {
  if constexpr (Number<P>) {
    copy_numbers(from, row_major(arrays, from.rows, from.columns), adjust);
  } else {
    Cursor<P> at(from);
    LaneArrays<P>(arrays).write(from.rows * from.columns, [&](int64_t) {
      const P value = adjust(at.i, at.j, *at);
      at.advance();
      return value;
    });
  }
}

// The usual adjustment: zeros outside a band, and NaN throughout the lanes that have failed.
template <class P>
struct Finish {
  Mask<P> failed{};
  bool conjugated = false;
  int64_t lowest = INT64_MIN, highest = INT64_MAX;  // of j - i

  static Finish triangle(Triangle kept, Mask<P> failed = {}) {
    return kept == Triangle::kLower ? Finish{failed, false, INT64_MIN, 0}
                                    : Finish{failed, false, 0, INT64_MAX};
  }

  JAX_SLA_INLINE P operator()(int64_t i, int64_t j, const P& entry) const {
    const P nan = P{} * splat<Real<P>>(Limits<P>::quiet_NaN());
    if (j - i < lowest || j - i > highest) return select(failed, nan, P{});
    return select(failed, nan, conjugated ? conjugate(entry) : entry);
  }
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
