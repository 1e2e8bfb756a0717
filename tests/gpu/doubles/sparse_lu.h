// What the test doubles of both vendors' sparse libraries do: LU on the diagonal, row by row.
#pragma once

#include <complex>
#include <map>
#include <vector>

#include "machine.h"

namespace doubles {

template <class T>
using SparseRows = std::vector<std::map<int, T>>;

template <class T>
T conjugate(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return value;
  } else {
    return std::conj(value);
  }
}

struct Csr {
  int rows, entries;
  const int *start, *column;

  // Only for queued work, since it reads the device's memory.
  template <class T>
  SparseRows<T> read(const T* values) const {
    SparseRows<T> matrix(rows);
    if (!expect_on_device(start, rows + 1, Access::kRead, "the row offsets") ||
        !expect_on_device(column, entries, Access::kRead, "the column indices") ||
        !expect_on_device(values, entries, Access::kRead, "the values") ||
        !expect(start[0] == 0 && start[rows] == entries, "the offsets do not span the entries")) {
      return matrix;
    }
    for (int i = 0; i < rows; ++i) {
      for (int k = start[i]; k < start[i + 1]; ++k) {
        expect(column[k] > (k > start[i] ? column[k - 1] : -1) && column[k] < rows,
               "a row is not sorted");
        matrix[i][column[k]] = values[k];
      }
    }
    return matrix;
  }
};

// Replaces the upper triangle by the mirror image of the lower one.
template <class T>
void mirror_lower(SparseRows<T>& matrix, bool conjugated) {
  for (int i = 0; i < std::ssize(matrix); ++i) {
    matrix[i].erase(matrix[i].upper_bound(i), matrix[i].end());
    for (const auto& [j, value] : matrix[i]) {
      if (j < i) matrix[j][i] = conjugated ? conjugate(value) : value;
    }
  }
}

// Leaves L - I + U. A pivot that is zero, or with `definite` not positive, spreads NaN.
template <class T>
void factor_rows(SparseRows<T>& matrix, bool definite) {
  for (int i = 0; i < std::ssize(matrix); ++i) {
    T& pivot = matrix[i][i];
    for (auto entry = matrix[i].begin(); entry->first < i; ++entry) {
      const auto& above = matrix[entry->first];
      auto next = above.find(entry->first);
      entry->second /= next->second;
      while (++next != above.end()) matrix[i][next->first] -= entry->second * next->second;
    }
    if (definite && !(std::real(pivot) > 0)) fill_with_nan(&pivot, 1);
  }
}

template <class T>
void solve_rows(const SparseRows<T>& factors, bool transpose, T* x) {
  const int n = static_cast<int>(factors.size());
  const auto substitute = [&](int i, bool upper) {
    const T pivot = upper ? factors[i].at(i) : T{1};
    if (transpose) x[i] /= pivot;
    for (const auto& [j, value] : factors[i]) {
      if (j != i && (j > i) == upper) transpose ? x[j] -= value * x[i] : x[i] -= value * x[j];
    }
    if (!transpose) x[i] /= pivot;
  };
  for (int i = 0; i < n; ++i) substitute(i, transpose);
  for (int i = n - 1; i >= 0; --i) substitute(i, !transpose);
}

}  // namespace doubles
