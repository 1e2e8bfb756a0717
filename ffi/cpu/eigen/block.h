// A block of vectors, one in each lane, and the dense products of such blocks.
#pragma once

#include <array>
#include <complex>
#include <cstring>
#include <vector>

#include "cpu/direct/single/row_team.h"
#include "cpu/memory.h"
#include "cpu/twin.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// A block is `packs` arrays of n rows, one after another. Small matrices are in double precision.
template <class T>
class Blocks {
 public:
  using V = ColumnPack<T>;
  using W = std::conditional_t<kIsComplex<T>, std::complex<double>, double>;
  static constexpr int kWidth = kLanes<V>;

  Blocks(int64_t n, int64_t least_width, const Threads& threads, int workers)
      : n(n),
        packs((least_width + kWidth - 1) / kWidth),
        team(threads, workers),
        runs_(threads, workers, kRowsInRun) {}

  int64_t width() const { return packs * kWidth; }

  // These go through memory, where one load spreads a number over a vector.
  JAX_SLA_INLINE static T get(const V& pack, int i) {
    Real<T> parts[kParts];
    for (int k = 0; k < kParts; ++k) {
      std::memcpy(&parts[k], reinterpret_cast<const char*>(&pack) + place(k, i), sizeof parts[k]);
    }
    return __builtin_bit_cast(T, parts);
  }
  JAX_SLA_INLINE static void set(V& pack, int i, T value) {
    const auto parts = __builtin_bit_cast(std::array<Real<T>, kParts>, value);
    for (int k = 0; k < kParts; ++k) {
      std::memcpy(reinterpret_cast<char*>(&pack) + place(k, i), &parts[k], sizeof parts[k]);
    }
  }

  static W widened(T value) {
    if constexpr (kIsComplex<T>) {
      return {value.re, value.im};
    } else {
      return value;
    }
  }
  static T narrowed(W value) {
    if constexpr (kIsComplex<T>) {
      return {static_cast<Real<T>>(value.real()), static_cast<Real<T>>(value.imag())};
    } else {
      return static_cast<T>(value);
    }
  }

  // From and to so many whole vectors, one after another. Spare lanes repeat the last of them.
  [[gnu::noinline]] void read(const T* vectors, int64_t count, V* block) const {
    for_each_run(vectors, count, [=](const auto& from, int64_t rows, int64_t place) {
      read_packs(from, rows, block + place);
    });
  }
  [[gnu::noinline]] void write(const V* block, int64_t count, T* vectors) const {
    for_each_run(vectors, count, [=](const auto& to, int64_t rows, int64_t place) {
      write_packs(block + place, rows, to);
    });
  }

  // The real part of x^H y in each lane of a pack. Summing by runs keeps rounding errors small.
  [[gnu::noinline]] Real<V> dots(const V* x, const V* y) const {
    const auto add = [=, n = n](PreciseSum<Real<V>>& total, int64_t run) {
      Real<V> sum{};
      for (int64_t i = run * kRowsInRun; i < smaller(n, (run + 1) * kRowsInRun); ++i) {
        sum = sum + real_inner(x[i], y[i]);
      }
      total.add(sum);
    };
    return tally<PreciseSum<Real<V>>>(runs_, run_count(), add).value();
  }

  // Entry (i, j) becomes x_i^H y_j. It takes as many rows at a time as there are registers for.
  [[gnu::noinline]] void gram(const V* x, const V* y, std::vector<W>& out) const {
    for (int64_t first = 0; first < width(); first += kStrip) {
      for (int64_t b = 0; b < packs; ++b) {
        const V *left = x + first / kWidth * n, *right = y + b * n;
        const Strip sums = tally<Strip>(team, n, [=](Strip& total, int64_t row) {
#pragma GCC unroll 16
          for (int i = 0; i < kStrip; ++i) {
            const T own = conjugate(get(left[row], first % kWidth + i));
            total.rows[i] = minus_product(total.rows[i], right[row], own);
          }
        });
        for (int k = 0; k < kStrip * kWidth; ++k) {
          const int i = k / kWidth, j = k % kWidth;
          out[(first + i) * width() + b * kWidth + j] = -widened(get(sums.rows[i], j));
        }
      }
    }
  }

  // Vector j of `out` becomes the sum of c(j, i) x_i.
  [[gnu::noinline]] void combine(const std::vector<W>& c, const V* x, V* out) const {
    for (int64_t b = 0; b < packs; ++b) {
      for (int64_t a = 0; a < packs; ++a) {
        std::array<V, kWidth> weights{};
        for (int k = 0; k < kWidth * kWidth; ++k) {
          const int i = k / kWidth, j = k % kWidth;
          set(weights[i], j, narrowed(-c[(b * kWidth + j) * width() + a * kWidth + i]));
        }
        team.for_each(n, [=, from = x + a * n, to = out + b * n](int64_t row) {
          V sum = a == 0 ? V{} : to[row];
#pragma GCC unroll 16
          for (int i = 0; i < kWidth; ++i) {
            sum = minus_product(sum, weights[i], get(from[row], i));
          }
          to[row] = sum;
        });
      }
    }
  }

  const int64_t n, packs;
  const RowTeam<T, false> team;

 private:
  static constexpr int kRowsInRun = 64;
  const RowTeam<T, false> runs_;  // its items are runs of rows

  int64_t run_count() const { return (n + kRowsInRun - 1) / kRowsInRun; }

  // Calls visit(the vectors of a pack from some row on, how many rows, that row's place).
  void for_each_run(const T* vectors, int64_t count, const auto& visit) const {
    for (int64_t a = 0; a < packs; ++a) {
      int64_t own[kWidth];
      for (int j = 0; j < kWidth; ++j) own[j] = smaller<int64_t>(a * kWidth + j, count - 1);
      runs_.for_each(run_count(), [&](int64_t run) {
        const int64_t first = run * kRowsInRun, rows = smaller<int64_t>(kRowsInRun, n - first);
        visit(LaneArrays<V>(vectors + first, n, own), rows, a * n + first);
      });
    }
  }

  static constexpr int kStrip = std::min(kWidth, sizeof(V) > kVectorBytes ? 4 : 8);

  struct Strip {
    V rows[kStrip];

    JAX_SLA_INLINE Strip operator+(Strip other) const {
      for (int i = 0; i < kStrip; ++i) other.rows[i] = other.rows[i] + rows[i];
      return other;
    }
  };

  // Where the real or the imaginary part of lane i lies in a pack.
  static constexpr int kParts = kIsComplex<T> ? 2 : 1;
  JAX_SLA_INLINE static size_t place(int part, int i) {
    return (part * kWidth + i) * sizeof(Real<T>);
  }
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
