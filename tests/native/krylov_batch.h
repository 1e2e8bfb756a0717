// A batch of random systems for the Krylov tests.
#pragma once

#include <memory>
#include <random>

#include "cpu/krylov/job.h"
#include "dtypes.h"

// Banded matrices with scattered extra entries and duplicates, in buffers of exact size. Square
// ones are Hermitian positive definite, which suits every method.
template <class T>
struct KrylovBatch {
  using R = PartOf<T>;
  static constexpr double kTolerance = 100 * std::numeric_limits<R>::epsilon();

  KrylovBatch(int m, int n, int64_t members)
      : m(m),
        n(n),
        members(members),
        status(members),
        iterations(members),
        residual(members),
        error(members),
        pivoted(new bool[members]) {
    for (int i = 0; i < std::max(m, n); ++i) {
      for (int j : {i, i + 1, i + 5, static_cast<int>(random() % std::max(m, n))}) {
        if (std::max(i, j) >= std::max(m, n) || std::min(i, j) >= std::min(m, n)) continue;
        const int low = std::min(i, j), high = std::max(i, j);
        row.insert(row.end(), {m >= n ? high : low, m > n ? high : low});
        column.insert(column.end(), {m >= n ? low : high, m > n ? low : high});
      }
    }
    for (size_t k = 0; k < members * row.size(); k += 2) {
      const T value = row[k % row.size()] == column[k % row.size()] ? R(8) : draw<T>(random);
      values.insert(values.end(), {value, conjugated(value)});
    }
    values.shrink_to_fit();
    words = jax_sla::compress_rows(row, column, m, n, false);
  }

  // A job with new right-hand sides.
  jax_sla::KrylovJob job(jax_sla::Recurrence recurrence, jax_sla::PreconditionerKind kind,
                         bool transpose = false) {
    const int64_t shape[] = {members};
    jax_sla::KrylovJob made{jax_sla::RowPlan(words),
                            {recurrence, {kind, 3}, kTolerance, 0, 500, 7, 0},
                            dtype_of<T>(),
                            {shape, shape, 0},
                            values.data()};
    made.transpose = transposed = transpose;
    b = std::vector<T>(members * made.rows());
    x = std::vector<T>(members * made.columns());
    for (T& entry : b) entry = draw<T>(random);
    made.b = b.data();
    made.solutions = {x.data(),        status.data(), iterations.data(),
                      residual.data(), pivoted.get(), error.data()};
    return made;
  }

  // The largest entry of A^H (b - A x) over all members, by the plainest means.
  double worst_normal_residual() const {
    const int64_t rows = transposed ? n : m, columns = transposed ? m : n;
    const auto &i = transposed ? column : row, &j = transposed ? row : column;
    double worst = 0;
    for (int64_t member = 0; member < members; ++member) {
      std::vector<T> r(b.begin() + member * rows, b.begin() + (member + 1) * rows), g(columns);
      const T* a = values.data() + member * row.size();
      for (size_t k = 0; k < row.size(); ++k) r[i[k]] -= a[k] * x[member * columns + j[k]];
      for (size_t k = 0; k < row.size(); ++k) g[j[k]] += conjugated(a[k]) * r[i[k]];
      for (T entry : g) worst = std::abs(entry) <= worst ? worst : std::abs(entry);
      if (std::isnan(worst)) break;
    }
    return worst;
  }

  // |A| is under 30, and |b| under the square root of twice its length.
  bool is_solved() const {
    return std::ranges::all_of(status, [](auto s) { return s == jax_sla::Status::kSuccess; }) &&
           worst_normal_residual() <= kTolerance * 30 * std::sqrt(2.0 * std::max(m, n));
  }

  int m, n;
  int64_t members;
  bool transposed = false;
  std::mt19937 random{1};
  std::vector<int32_t> row, column, words;
  std::vector<T> values, b, x;
  std::vector<jax_sla::Status> status;
  std::vector<int32_t> iterations;
  std::vector<R> residual, error;
  std::unique_ptr<bool[]> pivoted;
};
