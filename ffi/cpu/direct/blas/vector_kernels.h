// The `PanelKernels` for one instruction set. Their lanes hold adjacent columns of the result.
#pragma once

#include "core/tiles.h"
#include "cpu/direct/blas/kernels.h"
#include "cpu/sweep.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T>
class VectorKernels {
  using P = Wide<T>;
  static constexpr int kWidth = kLanes<P>, kRows = kVectorRegisters / 4, kVectors = 3;

 public:
  static void subtract_scattered(const View<T>& a, const View<T>& b, const Scatter<T>& to,
                                 T* room) {
    const int64_t depth = a.columns;
    const Cover cover(to, b.rows, depth);
    P* const packed = reinterpret_cast<P*>(room);
    for (int64_t v = 0; v < cover.count; ++v) {
      const int64_t first = v / kVectors * kVectors,
                    step = smaller<int64_t>(kVectors, cover.count - first);
      int64_t rows[kWidth];
      P is_used;
      for (int c = 0; c < kWidth; ++c) {
        rows[c] = larger<int64_t>(cover.source[v][c], 0), is_used[c] = cover.source[v][c] >= 0;
      }
      LaneArrays<P>(b.data, b.down, rows)
          .read(depth, [=, at = packed + first * depth + v - first](int64_t k, P value) {
            at[k * step] = value * is_used;
          });
    }
    for (int64_t i = 0; i < a.rows; i += kRows) {
      const int64_t height = smaller<int64_t>(kRows, a.rows - i);
      const T* rows[kRows];
      for (int r = 0; r < kRows; ++r) rows[r] = &a(i + smaller<int64_t>(r, height - 1), 0);
      for (int64_t v = 0; v < cover.count; v += kVectors) {
        if (to.is_lower && cover.start[v] > to.row(i + height - 1)) break;
        with_constant<kVectors>(cover.count - v, [&](auto vectors) {
          subtract_tile<vectors>(rows, packed + v * depth, depth, to, i, height, cover, v);
        });
      }
    }
  }

  // All of `a` is packed first, so that c is then read down its columns.
  [[gnu::flatten]] static void subtract_product(const View<T>& c, const View<T>& a,
                                                const View<T>& b) {
    constexpr int kTileHeight = kVectors * kWidth;
    static_assert(kMostProductRows % kTileHeight == 0);
    const int64_t vectors = (c.rows + kWidth - 1) / kWidth;
    P packed[kMostProductRows / kTileHeight][kLargestVectorTriangle][kVectors];
    for (int64_t k = 0; k < a.columns; ++k) {
      for (int64_t v = 0; v < vectors; ++v) {
        P& to = packed[v / kVectors][k][v % kVectors] = P{};
        copy_lanes(&to, &a(v * kWidth, k), c.rows - v * kWidth);
      }
    }
    for (int64_t j = 0; j < c.columns; j += kRows) {
      // Past the last column, that one is repeated.
      const int64_t width = smaller<int64_t>(kRows, c.columns - j);
      const T* factors[kRows];
      T* targets[kRows];
      for (int r = 0; r < kRows; ++r) {
        const int64_t column = j + smaller<int64_t>(r, width - 1);
        factors[r] = &b(0, column), targets[r] = &c(0, column);
      }
      for (int64_t i = 0, tile = 0; i < c.rows; i += kTileHeight, ++tile) {
        const int64_t height = smaller<int64_t>(c.rows - i, kTileHeight);
        with_constant<kVectors>((height + kWidth - 1) / kWidth, [&](auto count) JAX_SLA_INLINED {
          subtract_columns<count>(targets, i, height, width, packed[tile], factors, a.columns,
                                  kRows * c.across);
        });
      }
    }
  }

  static void substitute(const View<T>& a, Triangle triangle, Diagonal diagonal, const View<T>& y) {
    const int64_t n = a.rows;
    const bool is_lower = triangle == Triangle::kLower;
    const View<T> l = is_lower ? a : a.reversed();
    T inverse[kLargestVectorTriangle];
    for (int64_t i = 0; i < n; ++i) inverse[i] = diagonal == Diagonal::kUnit ? 1 : 1 / l(i, i);
    for (int64_t j = 0; j < y.columns; j += 2 * kWidth) {
      with_constant<2>((y.columns - j + kWidth - 1) / kWidth, [&](auto vectors) {
        P x[kLargestVectorTriangle][vectors];
        const auto row = [&](int64_t i) { return x[is_lower ? i : n - 1 - i]; };
        for (int v = 0; v < vectors; ++v) {
          read_columns(y.from(0, j + v * kWidth), [&](int64_t i, P value) { row(i)[v] = value; });
        }
        in_pieces<kRows>(n, [&](int64_t i, auto height) { solve_rows<height>(l, inverse, i, x); });
        for (int v = 0; v < vectors; ++v) {
          write_columns(y.from(0, j + v * kWidth), [&](int64_t i) { return row(i)[v]; });
        }
      });
    }
  }

 private:
  // Which column of the product each lane holds. If few are wasted, a vector lies in one piece in
  // the target, with zeros in the gaps. Otherwise its lanes are all in use, and are stored singly.
  struct Cover {
    static constexpr int kMost = kMaxBlockedWidth / kWidth;
    int64_t count = 0;
    bool is_in_place;
    int32_t start[kMost];  // the column in the target
    int16_t source[kMost][kWidth];

    Cover(const Scatter<T>& to, int64_t n, int64_t depth) {
      for (int64_t j = 0; j < n && to.width >= kWidth; ++count) {
        start[count] = static_cast<int32_t>(smaller(to.column(j), to.width - kWidth));
        for (int c = 0; c < kWidth; ++c) {
          source[count][c] = j < n && to.column(j) == start[count] + c ? j++ : -1;
        }
      }
      const int64_t fewest = (n + kWidth - 1) / kWidth;
      is_in_place = count > 0 && count * (depth + 4) <= fewest * depth + 3 * n + 4;
      if (is_in_place) return;
      for (count = 0; count < fewest; ++count) {
        start[count] = static_cast<int32_t>(to.column(count * kWidth));
        for (int64_t c = 0, j = count * kWidth; c < kWidth; ++c, ++j)
          source[count][c] = j < n ? j : -1;
      }
    }
  };

  template <int kHeight, int kCount, class Visit>
  JAX_SLA_INLINE static void each(const Visit& visit) {
#pragma GCC unroll 8
    for (int r = 0; r < kHeight; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < kCount; ++v) visit(r, v);
    }
  }

  template <int kCount>
  [[gnu::noinline, gnu::flatten]] static void subtract_tile(const T* const* a, const P* b,
                                                            int64_t depth, const Scatter<T>& to,
                                                            int64_t i, int64_t height,
                                                            const Cover& cover, int64_t first) {
    const T* rows[kRows];
    T* targets[kRows];
    for (int r = 0; r < kRows; ++r) {
      rows[r] = a[r],
      targets[r] = to.values + to.row(i + smaller<int64_t>(r, height - 1)) * to.width;
      for (int v = 0; v < kCount; ++v) __builtin_prefetch(targets[r] + cover.start[first + v]);
    }
    P sum[kRows][kCount] = {};
    for (int64_t k = 0; k < depth; ++k, b += kCount) {
      each<kRows, kCount>([&](int r, int v) { sum[r][v] += rows[r][k] * b[v]; });
    }
    if (cover.is_in_place) {
      return each<kRows, kCount>([&](int r, int v) {
        if (r >= height) return;
        P entries;
        std::memcpy(&entries, targets[r] + cover.start[first + v], sizeof(P));
        entries -= sum[r][v];
        std::memcpy(targets[r] + cover.start[first + v], &entries, sizeof(P));
      });
    }
    T spilt[kRows][kCount * kWidth];
    each<kRows, kCount>(
        [&](int r, int v) { std::memcpy(&spilt[r][v * kWidth], &sum[r][v], sizeof(P)); });
    for (int c = 0; c < kCount * kWidth && cover.source[first + c / kWidth][c % kWidth] >= 0; ++c) {
      const int64_t column = to.column(first * kWidth + c);
      for (int r = 0; r < kRows && r < height; ++r) targets[r][column] -= spilt[r][c];
    }
  }

  // On `height` rows from i on, of `width` columns. The next columns lie `ahead` numbers further
  // on.
  template <int kCount>
  JAX_SLA_INLINE static void subtract_columns(T* const* columns, int64_t i, int64_t height,
                                              int64_t width, const P (*a)[kVectors],
                                              const T* const* b, int64_t depth, int64_t ahead) {
    each<kRows, kCount>([&](int r, int v) {
      const auto next =
          reinterpret_cast<uintptr_t>(columns[r] + i + v * kWidth) + ahead * sizeof(T);
      if (v * sizeof(P) % 64 == 0) __builtin_prefetch(reinterpret_cast<const void*>(next));
    });
    P sum[kRows][kCount] = {};
    for (int64_t k = 0; k < depth; ++k) {
      each<kRows, kCount>([&](int r, int v) { sum[r][v] += b[r][k] * a[k][v]; });
    }
    each<kRows, kCount>([&](int r, int v) {
      if (r >= width) return;
      T* const target = columns[r] + i + v * kWidth;
      if (v + 1 < kCount || height == kCount * kWidth) {
        P entries;
        std::memcpy(&entries, target, sizeof(P));
        entries -= sum[r][v];
        std::memcpy(target, &entries, sizeof(P));
      } else {
        const P last = sum[r][v];
#pragma GCC unroll 1
        for (int64_t k = 0; k < height - v * kWidth; ++k) target[k] -= last[k];
      }
    });
  }

  // Finishes kHeight rows of x from row i on, given those before them.
  template <int kHeight, int kCount>
  [[gnu::noinline, gnu::flatten]] static void solve_rows(const View<T> l, const T* inverse,
                                                         int64_t i, P (*x)[kCount]) {
    P sum[kHeight][kCount];
    each<kHeight, kCount>([&](int r, int v) { sum[r][v] = x[i + r][v]; });
    for (int64_t k = 0; k < i; ++k) {
      each<kHeight, kCount>([&](int r, int v) { sum[r][v] -= l(i + r, k) * x[k][v]; });
    }
    each<kHeight, kCount>([&](int r, int v) {
#pragma GCC unroll 8
      for (int k = 0; k < r; ++k) sum[r][v] -= l(i + r, i + k) * sum[k][v];
      x[i + r][v] = sum[r][v] *= inverse[i + r];
    });
  }

  // The first columns of y. Spare lanes repeat the last one.
  static LaneArrays<P> columns_of(const View<T>& y) {
    int64_t columns[kWidth];
    for (int c = 0; c < kWidth; ++c) columns[c] = smaller<int64_t>(c, y.columns - 1);
    return {y.data, y.across, columns};
  }

  template <class Put>
  static void read_columns(const View<T>& y, const Put& put) {
    if (y.down == 1) return columns_of(y).read(y.rows, put);
    for (int64_t i = 0; i < y.rows; ++i) {
      P value{};
      copy_lanes(&value, &y(i, 0), y.columns);
      put(i, value);
    }
  }

  template <class Get>
  static void write_columns(const View<T>& y, const Get& get) {
    if (y.down == 1) return columns_of(y).write(y.rows, get);
    for (int64_t i = 0; i < y.rows; ++i) {
      const P value = get(i);
      copy_lanes(&y(i, 0), &value, y.columns);
    }
  }

  JAX_SLA_INLINE static void copy_lanes(void* to, const void* from, int64_t count) {
    count >= kWidth ? std::memcpy(to, from, sizeof(P)) : std::memcpy(to, from, count * sizeof(T));
  }
};

template <class T>
inline constexpr PanelKernels<T> kPanelKernels = {&VectorKernels<T>::subtract_scattered,
                                                  &VectorKernels<T>::subtract_product,
                                                  &VectorKernels<T>::substitute};

}  // namespace jax_sla::inline JAX_SLA_TARGET
