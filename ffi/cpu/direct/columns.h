// Vectors that are the columns of row-major matrices, so that XLA need not transpose them.
#pragma once

#include "cpu/twin.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// A column for each lane of V, in a buffer of `rows` by `width` matrices. Systems count the columns
// of one matrix after another.
template <class V>
class LaneColumns {
  using T = std::conditional_t<kIsComplex<V>, Complex<Float<V>>, Float<V>>;

 public:
  LaneColumns(const void* buffer, int64_t rows, int64_t width, const int64_t* systems)
      : buffer_(static_cast<T*>(const_cast<void*>(buffer))), rows_(rows), width_(width) {
    int64_t first = -width;  // the first system of a matrix; neighbours share the slow division
    for (int i = 0; i < kLanes<V>; ++i) {
      if (systems[i] < first || systems[i] >= first + width) first = systems[i] / width * width;
      tops_[i] = first * rows + systems[i] - first;
      are_adjacent_ &= tops_[i] == tops_[0] + i;
    }
  }

  void read(V* to) const { read(to, 0, rows_); }
  void write(const V* from) const { write(from, 0, rows_); }

  // Only a range of the rows.
  [[gnu::noinline]] void read(V* to, int64_t first, int64_t end) const {
    if constexpr (kLanes<V> > 1) {
      if (are_adjacent_) return each_row(first, end, [=](int64_t i, T* row) { to[i] = load(row); });
    }
    const LaneArrays<V> apart(buffer_, 1, tops_);
    for (int64_t i = first; i < end; ++i) to[i] = apart.get(i * width_);
  }

  [[gnu::noinline]] void write(const V* from, int64_t first, int64_t end) const {
    if constexpr (kLanes<V> > 1) {
      if (are_adjacent_)
        return each_row(first, end, [=](int64_t i, T* row) { store(row, from[i]); });
    }
    const LaneArrays<V> apart(buffer_, 1, tops_);
    for (int64_t i = first; i < end; ++i) apart.set(i * width_, from[i]);
  }

 private:
  static constexpr Step<T, false> kFirst{0, {}}, kSecond{kStep<T>, {}};

  JAX_SLA_INLINE static V load(const T* row) {
    if constexpr (kIsTwin<V>) {
      return {kFirst(row), kSecond(row)};
    } else {
      return kFirst(row);
    }
  }
  JAX_SLA_INLINE static void store(T* row, const V& pack) {
    if constexpr (kIsTwin<V>) {
      kFirst.set(row, pack.low), kSecond.set(row, pack.high);
    } else {
      kFirst.set(row, pack);
    }
  }

  // The processor does not foresee so long a stride, so this asks for the next lanes' columns.
  template <class Visit>
  JAX_SLA_INLINE void each_row(int64_t first, int64_t end, const Visit& visit) const {
    T* row = buffer_ + tops_[0] + first * width_;
    for (int64_t i = first, width = width_; i < end; ++i, row += width) {
      visit(i, row);
      prefetch_ahead<2 * sizeof(V)>(row);
    }
  }

  T* buffer_;
  int64_t rows_, width_, tops_[kLanes<V>];
  bool are_adjacent_ = true;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
