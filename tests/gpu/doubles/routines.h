// What the test doubles of both vendors' libraries do: check every argument, and call LAPACK.
// Where a vendor promises less than LAPACK, they do the worst that is allowed.
#pragma once

#include <algorithm>
#include <climits>
#include <cmath>
#include <complex>
#include <vector>

#include "machine.h"

namespace doubles {

template <class T>
inline constexpr bool kIsReal = std::is_floating_point_v<T>;

// Fortran takes every argument by address.
template <class T>
auto* by_address(T& argument) {
  if constexpr (std::is_pointer_v<T>) {
    return argument;
  } else {
    return &argument;
  }
}

template <class T, class... Arguments>
void lapack(const std::string& name, Arguments... arguments) {
  const char letter = kIsReal<T> ? (sizeof(T) == 4 ? 's' : 'd') : (sizeof(T) == 8 ? 'c' : 'z');
  reinterpret_cast<void (*)(decltype(by_address(arguments))...)>(host_routine(letter + name))(
      by_address(arguments)...);
}

// Where the members of a batch are: at a stride, or in a device array of pointers.
template <class T>
struct Batch {
  T* first = nullptr;
  int leading = 0;
  int64_t stride = 0;
  T* const* pointers = nullptr;

  // Checks the place of a member with this shape.
  T* member(int i, int rows, int columns, Access access) const {
    if (pointers && !expect_on_device(pointers + i, 1, Access::kRead, "a pointer array")) return {};
    T* data = pointers ? pointers[i] : first + i * stride;
    const int64_t extent = columns == 0 ? 0 : int64_t{leading} * (columns - 1) + rows;
    const bool is_sound =
        expect(rows >= 0 && columns >= 0, "a size is negative") &&
        expect(leading >= std::max(rows, 1), "a leading dimension is too small") &&
        expect(i * stride + extent <= INT_MAX, "an offset passes 32 bits") &&
        expect(i == 0 || access == Access::kRead ||
                   (pointers ? data - pointers[i - 1] : stride) >= extent,
               "members overlap") &&
        expect_on_device(data, extent, access, "an array");
    return is_sound ? data : nullptr;
  }
};

template <class T>
Batch<T> strided(const T* first, int leading, int64_t stride = 0) {
  return {const_cast<T*>(first), leading, stride};
}
template <class T>
Batch<T> vectors(const T* first, int64_t stride = 0) {
  return strided(first, INT_MAX, stride);
}
template <class T>
Batch<T> listed(const T* const* pointers, int leading = INT_MAX) {
  return {nullptr, leading, 0, const_cast<T* const*>(pointers)};
}

// The queued work of one library call.
using Work = std::function<void()>;

// `body(i, wanted)` checks member i, and computes it if that is wanted.
template <class Body>
Work for_members(int count, int right_hand_sides, Body body) {
  expect(count <= 65535, "a batch passes the limit of a grid");
  expect(right_hand_sides <= (count > 1 ? 1024 : 65535), "there are too many right-hand sides");
  return [=] {
    for (int i = 0; i < count; ++i) body(i, computes(i, count));
  };
}

inline bool are_valid(const int* pivots, int n) {
  return expect(std::all_of(pivots, pivots + n, [=](int row) { return row >= 1 && row <= n; }),
                "a pivot lies outside the matrix");
}

template <class T>
bool is_nan(T value) {
  return value != value;
}

#if defined(JAX_SLA_ROCM)
inline bool has_races() { return has_faults(); }
inline bool loses_nan() { return false; }
#else
inline bool has_races() { return false; }
inline bool loses_nan() { return has_faults(); }
#endif

template <class T>
Work getrf(int m, int n, Batch<T> a, Batch<int> pivots, int* info, int count) {
  return for_members(count, 0, [=](int i, bool wanted) {
    T* lu = a.member(i, m, n, Access::kWrite);
    int* rows = pivots.member(i, std::min(m, n), 1, Access::kWrite);
    int* verdict = vectors(info, 1).member(i, 1, 1, Access::kWrite);
    if (!lu || !rows || !verdict || !wanted) return;
    for (int j = 0; loses_nan() && j < n; ++j) {
      std::replace_if(lu + j * a.leading, lu + j * a.leading + m, is_nan<T>, T{1});
    }
    lapack<T>("getrf", m, n, lu, a.leading, rows, verdict);
    if (has_races()) lu[m / 2] *= T(1.025f);
    // A search for the largest of some NaNs may end anywhere.
    for (int k = 0; k < std::min(m, n); ++k) {
      if (is_nan(lu[k + k * a.leading])) rows[k] = k % 2 ? m + 1 : 0;
    }
  });
}

template <class T>
Work getrs(char operation, int n, int width, Batch<T> a, Batch<int> pivots, Batch<T> b, int count) {
  return for_members(count, width, [=](int i, bool wanted) {
    T *lu = a.member(i, n, n, Access::kRead), *x = b.member(i, n, width, Access::kWrite);
    int *rows = pivots.member(i, n, 1, Access::kRead), info;
    if (!lu || !x || !rows || !are_valid(rows, n) || !wanted) return;
    lapack<T>("getrs", operation, n, width, lu, a.leading, rows, x, b.leading, &info);
  });
}

template <class T>
Work getri(int n, Batch<T> a, Batch<int> pivots, Batch<T> inverse, int* info, int count) {
  return for_members(count, 0, [=](int i, bool wanted) {
    T *lu = a.member(i, n, n, Access::kRead), *x = inverse.member(i, n, n, Access::kWrite);
    int* rows = pivots.member(i, n, 1, Access::kRead);
    int* verdict = vectors(info, 1).member(i, 1, 1, Access::kWrite);
    if (!lu || !x || !rows || !verdict || !are_valid(rows, n) || !wanted) return;
    expect(lu != x, "getri cannot work in place");
    for (int j = 0; j < n; ++j) std::copy_n(lu + j * a.leading, n, x + j * inverse.leading);
    lapack<T>("getri", n, x, inverse.leading, rows, std::vector<T>(n).data(), n, verdict);
    if (has_races()) x[n / 2] *= T(1.025f);
  });
}

template <class T>
Work potrf(char triangle, int n, Batch<T> a, int* info, int count) {
  return for_members(count, 0, [=](int i, bool wanted) {
    T* c = a.member(i, n, n, Access::kWrite);
    int* verdict = vectors(info, 1).member(i, 1, 1, Access::kWrite);
    if (!c || !verdict || !wanted) return;
    lapack<T>("potrf", triangle, n, c, a.leading, verdict);
    if (has_races() || (corrupts_factors() && i % 2 == 0)) c[n / 2 * (a.leading + 1)] *= T(1.025f);
    // A NaN pivot goes unreported, a failed one may hold anything, and so may the other triangle.
    if (*verdict > 0) {
      T& pivot = c[(*verdict - 1) * (a.leading + 1)];
      is_nan(pivot) ? void(*verdict = 0) : void(pivot = 1);
    }
    for (int j = 0; j < n; ++j) {
      T* column = c + j * a.leading;
      triangle == 'L' ? fill_with_nan(column, j) : fill_with_nan(column + j + 1, n - j - 1);
    }
  });
}

template <class T>
Work potrs(char triangle, int n, int width, Batch<T> a, Batch<T> b, int count) {
  return for_members(count, width, [=](int i, bool wanted) {
    T *c = a.member(i, n, n, Access::kRead), *x = b.member(i, n, width, Access::kWrite);
    int info;
    if (c && x && wanted) lapack<T>("potrs", triangle, n, width, c, a.leading, x, b.leading, &info);
  });
}

template <class T>
Work trsm(char side, char triangle, char operation, char diagonal, int m, int n, const T* alpha,
          Batch<T> a, Batch<T> b, int count) {
  expect(!is_on_device(alpha, sizeof(T), Access::kRead), "alpha must be on the host");
  const int order = side == 'L' ? m : n;
  return for_members(count, m + n - order, [=, factor = *alpha](int i, bool wanted) {
    T *t = a.member(i, order, order, Access::kRead), *x = b.member(i, m, n, Access::kWrite);
    if (!t || !x || !wanted) return;
    lapack<T>("trsm", side, triangle, operation, diagonal, m, n, factor, t, a.leading, x,
              b.leading);
  });
}

// "geqrf" or "gerqf", as if norms were plain sums of squares.
template <class T>
Work factor_by_reflectors(const char* name, int m, int n, Batch<T> a, Batch<T> taus, int count) {
  return for_members(count, 0, [=](int i, bool wanted) {
    T* stored = a.member(i, m, n, Access::kWrite);
    T* tau = taus.member(i, std::min(m, n), 1, Access::kWrite);
    if (!stored || !tau || !wanted) return;
    decltype(std::abs(T{})) peak = 0;
    for (int j = 0; j < n; ++j) {
      for (int k = 0; k < m; ++k) peak = std::max(peak, std::abs(stored[k + j * a.leading]));
    }
    int info;
    lapack<T>(name, m, n, stored, a.leading, tau, std::vector<T>(m + n).data(), m + n, &info);
    if (peak > 0 && !std::isnormal(peak * peak)) fill_with_nan(tau, std::min(m, n));
  });
}

// rocSOLVER changes tau and the reflectors while it works, so they must not be XLA's operands.
template <class T>
Work orgqr(int m, int n, int k, Batch<T> a, const T* taus) {
  expect(m >= n && n >= k, "orgqr needs m >= n >= k");
  return for_members(1, 0, [=](int, bool) {
    T *q = a.member(0, m, n, Access::kWrite), *tau = vectors(taus).member(0, k, 1, Access::kWrite);
    int info;
    if (!q || !tau) return;
    lapack<T>(kIsReal<T> ? "orgqr" : "ungqr", m, n, k, q, a.leading, tau, std::vector<T>(n).data(),
              n, &info);
  });
}

template <class T>
Work ormqr(char side, char operation, int m, int n, int k, Batch<T> a, const T* taus, Batch<T> c) {
  const int order = side == 'L' ? m : n;
  expect(operation != (kIsReal<T> ? 'C' : 'T'), "ormqr does not take this operation");
  expect(k <= order, "ormqr has too many reflectors");
  return for_members(1, m + n - order, [=](int, bool) {
    T *v = a.member(0, order, k, Access::kWrite), *x = c.member(0, m, n, Access::kWrite);
    T* tau = vectors(taus).member(0, k, 1, Access::kWrite);
    int info;
    if (!v || !x || !tau) return;
    lapack<T>(kIsReal<T> ? "ormqr" : "unmqr", side, operation, m, n, k, v, a.leading, tau, x,
              c.leading, std::vector<T>(m + n).data(), m + n, &info);
  });
}

// Any size will do that depends on the problem.
inline int workspace_for(int m, int n) { return 3 * m + n + 7; }

// `work`, which first overwrites its workspace.
template <class T>
Work using_workspace(T* workspace, int64_t given, int64_t needed, Work work) {
  expect(given >= needed, "the workspace is smaller than was asked for");
  expect_on_device(workspace, given, Access::kScratch, "the workspace");
  return [=] {
    fill_with_nan(workspace, given);
    work();
  };
}

}  // namespace doubles
