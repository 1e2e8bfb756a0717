// A sparse L D L^H with Bunch and Kaufman's pivots. It is the last resort for an inertia, which the
// pivoting LU cannot give. It is right-looking, on lists of entries, and follows the plan's order
// wherever the pivot there is large enough.
#pragma once

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "core/direct/scaled_matrix.h"
#include "core/interrupt.h"
#include "core/too_large.h"

namespace jax_sla {

template <class T>
class BunchKaufman {
 public:
  // Factors the Hermitian part of the matrix, within so many bytes.
  BunchKaufman(const ScaledMatrix<T>& matrix, double memory)
      : rows_(matrix.size()),
        diagonal_(matrix.size()),
        place_(matrix.size(), -1),
        is_done_(matrix.size()),
        memory_(memory) {
    const T* entry = matrix.slots();
    for (double& each : diagonal_) each = real_part(*entry++);
    for (const auto [i, j] : matrix.plan().couplings) {
      const T lower = (entry[0] + conjugate(entry[1])) * 0.5;
      rows_[i].push_back({j, lower}), rows_[j].push_back({i, conjugate(lower)});
      entry += 2;
    }
    for (int32_t k = 0; k < matrix.size(); ++k) {
      while (!is_done_[k]) eliminate(choose_pivot(k));
    }
  }

  // A block of two has a negative determinant, and so one eigenvalue of each sign.
  int32_t negative() const {
    return static_cast<int32_t>(std::ranges::count_if(steps_, [](const Step& step) {
      return step.is_block() || real_part(step.inverse[0][0]) < 0;
    }));
  }

  // x <- A^-1 x
  void solve(T* x) const {
    for (const Step& step : steps_) {
      const Two own = {x[step.pivots[0]], step.is_block() ? x[step.pivots[1]] : T{}};
      for (const auto& [i, l] : step.multipliers) x[i] = x[i] - dot(l, own);
      for (int k : {1, 0}) x[step.pivots[k]] = dot(step.inverse[k], own);
    }
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      for (int k = 0; k <= step->is_block(); ++k) {
        T& own = x[step->pivots[k]];
        for (const auto& [i, l] : step->multipliers) own = own - conjugate(l[k]) * x[i];
      }
    }
  }

 private:
  // Lower than the usual 0.64, which would stray from the order far more often. The caller checks.
  static constexpr double kThreshold = 0.1;

  using Two = std::array<T, 2>;
  using Pivots = std::array<int32_t, 2>;  // the same one twice, unless they are a block

  template <class Value>
  struct Entry {
    int32_t index;
    Value value;
  };

  struct Step {
    Pivots pivots;
    std::array<Two, 2> inverse;  // of D's block
    std::vector<Entry<Two>> multipliers;

    bool is_block() const { return pivots[0] != pivots[1]; }
  };

  static T dot(const Two& a, const Two& b) { return a[0] * b[0] + a[1] * b[1]; }
  static double modulus(T value) { return std::sqrt(squared_modulus(value)); }

  Entry<double> largest_in_row(int32_t i) const {
    Entry<double> largest{i, 0};
    for (const auto& [j, value] : rows_[i]) {
      if (modulus(value) > largest.value) largest = {j, modulus(value)};
    }
    return largest;
  }

  Pivots choose_pivot(int32_t k) const {
    const auto [r, coupling] = largest_in_row(k);
    const double own = std::abs(diagonal_[k]);
    if (!(own < kThreshold * coupling)) return {k, k};
    const double other = largest_in_row(r).value;
    if (own * other >= kThreshold * coupling * coupling) return {k, k};
    return {std::abs(diagonal_[r]) >= kThreshold * other ? r : k, r};
  }

  // Takes the pivots' rows out of the matrix. Returns the step, with those rows as its multipliers.
  Step take_rows(Pivots pivots) {
    Step step{pivots, {}, {}};
    T coupling{};
    for (int k = 0; k <= step.is_block(); ++k) {
      for (const auto& [j, value] : std::exchange(rows_[pivots[k]], {})) {
        if (j == pivots[1]) coupling = value;
        if (j == pivots[0] || j == pivots[1]) continue;
        if (place_[j] < 0) {
          place_[j] = static_cast<int32_t>(step.multipliers.size());
          step.multipliers.push_back({j, {}});
        }
        step.multipliers[place_[j]].value[k] = value;
      }
      is_done_[pivots[k]] = true;
    }
    for (const auto& entry : step.multipliers) place_[entry.index] = -1;
    const double first = diagonal_[pivots[0]], second = step.is_block() ? diagonal_[pivots[1]] : 1;
    const double scale = 1 / (first * second - squared_modulus(coupling));
    step.inverse = {Two{from_real<T>(second * scale), coupling * -scale},
                    Two{conjugate(coupling) * -scale, from_real<T>(first * scale)}};
    return step;
  }

  void eliminate(Pivots pivots) {
    Interruptible::check();
    Step& step = steps_.emplace_back(take_rows(pivots));
    const std::vector<Entry<Two>> upper = step.multipliers;
    for (auto& [i, l] : step.multipliers) {
      l = {conjugate(dot(step.inverse[0], l)), conjugate(dot(step.inverse[1], l))};
      std::vector<Entry<T>>& row = rows_[i];
      bytes_ -= 1.0 * sizeof(Entry<T>) * row.size();
      std::erase_if(row, [&](const Entry<T>& entry) { return is_done_[entry.index]; });
      for (int32_t k = 0; k < std::ssize(row); ++k) place_[row[k].index] = k;
      for (const auto& [j, u] : upper) {
        if (j == i) {
          diagonal_[i] -= real_part(dot(l, u));
        } else if (place_[j] < 0) {
          row.push_back({j, T{} - dot(l, u)});
        } else {
          row[place_[j]].value = row[place_[j]].value - dot(l, u);
        }
      }
      for (const auto& entry : row) place_[entry.index] = -1;
      bytes_ += 1.0 * sizeof(Entry<T>) * row.size() + sizeof(Entry<Two>);
      // A vector may hold twice what it uses.
      if (2 * bytes_ > memory_) throw TooLarge("a pivoted factor", 2 * bytes_, memory_, "bytes");
    }
  }

  std::vector<std::vector<Entry<T>>> rows_;  // of what is left to factor, without the diagonal
  std::vector<double> diagonal_;
  std::vector<int32_t> place_;  // of each column in the row at hand, or -1
  std::vector<bool> is_done_;
  std::vector<Step> steps_;
  double memory_, bytes_ = 0;
};

}  // namespace jax_sla
