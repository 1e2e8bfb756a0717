// Left-looking sparse LU with threshold pivoting (Gilbert and Peierls), for one matrix. It needs
// no analysis: each column's structure is found by a search of the columns before it.
#pragma once

#include <utility>

#include "core/analysis/lists.h"
#include "core/interrupt.h"
#include "core/number.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T>
class PivotedLu {
  struct Entry {
    int32_t index;  // a step; in L, an original row until the last step is done
    T value;
  };

 public:
  enum class Outcome { kDone, kNoPivot, kTooFull };
  static constexpr double kBytesPerEntry = 2 * sizeof(Entry);  // with room to grow

  // Eliminates the columns in `order`. Column j pivots on `preferred_row[j]` if that entry is at
  // least `threshold` times the largest.
  Outcome factor(const Lists& columns, std::span<const T> values, const Indices& order,
                 Indices preferred_row, Real<T> threshold, double max_entries) {
    const int32_t n = columns.size();
    reset(order);
    Indices column_preferring = inverse_order(preferred_row);
    for (int32_t k = 0; k < n; ++k) {
      Interruptible::check();
      const int32_t column = order[k];
      find_reach(columns[column], k);
      if (entries() > max_entries) return Outcome::kTooFull;

      for (int64_t at = columns.start[column]; at < columns.start[column + 1]; ++at) {
        work_[columns.items[at]] = values[at];
      }
      subtract_earlier_columns();
      const int32_t preferred = preferred_row[column], row = choose_pivot(preferred, threshold);
      if (row == kNone) return Outcome::kNoPivot;
      // The column that loses its row gets the one that this column leaves.
      preferred_row[column_preferring[row]] = preferred;
      column_preferring[preferred] = column_preferring[row];
      store_column(k, row);
      prune(k, row);
    }
    for (Entry& entry : lower_) entry.index = step_of_row_[entry.index];
    return Outcome::kDone;
  }

  // So far, with those of the column in hand.
  double entries() const { return lower_.size() + upper_.size() + reach_.size(); }

  // x <- A^-1 x, or A^-T x, with scratch space for n numbers.
  void solve(T* x, bool transpose, T* y) const {
    const auto n = static_cast<int32_t>(order_.size());
    const auto scatter = [y](std::span<const Entry> entries, T known) {
      for (const auto [i, value] : entries) y[i] = minus_product(y[i], value, known);
    };
    const auto gather = [y](std::span<const Entry> entries, T sum) {
      for (const auto [i, value] : entries) sum = minus_product(sum, value, y[i]);
      return sum;
    };
    if (transpose) {
      for (int32_t k = 0; k < n; ++k) y[k] = gather(upper(k), x[order_[k]]) * inverse_pivot_[k];
      for (int32_t k = n - 1; k >= 0; --k) y[k] = gather(lower(k), y[k]);
      for (int32_t i = 0; i < n; ++i) x[i] = y[step_of_row_[i]];
    } else {
      for (int32_t i = 0; i < n; ++i) y[step_of_row_[i]] = x[i];
      for (int32_t k = 0; k < n; ++k) scatter(lower(k), y[k]);
      for (int32_t k = n - 1; k >= 0; --k)
        scatter(upper(k), x[order_[k]] = y[k] * inverse_pivot_[k]);
    }
  }

  const Indices& order() const { return order_; }
  const Indices& step_of_row() const { return step_of_row_; }
  std::span<const T> inverse_pivots() const { return inverse_pivot_; }

  // The gradient of log det in each entry of `columns`, by the factorisation's steps in reverse.
  void find_gradient(const Lists& columns, std::span<T> gradient) const {
    std::vector<T> of_lower(lower_.size()), of_work(order_.size());
    for (auto k = static_cast<int32_t>(order_.size()) - 1; k >= 0; --k) {
      Interruptible::check();
      T of_pivot = from_real<T>(1);
      for (int64_t at = lower_start_[k]; at < lower_start_[k + 1]; ++at) {
        of_work[lower_[at].index] = of_lower[at] * inverse_pivot_[k];
        of_pivot = minus_product(of_pivot, of_lower[at], lower_[at].value);
      }
      of_work[k] = of_pivot * inverse_pivot_[k];
      for (int64_t above = upper_start_[k + 1] - 1; above >= upper_start_[k]; --above) {
        const auto [step, known] = upper_[above];
        T sum{};
        for (int64_t at = lower_start_[step]; at < lower_start_[step + 1]; ++at) {
          sum = minus_product(sum, lower_[at].value, of_work[lower_[at].index]);
          of_lower[at] = minus_product(of_lower[at], of_work[lower_[at].index], known);
        }
        of_work[step] = sum;
      }
      for (int64_t at = columns.start[order_[k]]; at < columns.start[order_[k] + 1]; ++at) {
        gradient[at] = of_work[step_of_row_[columns.items[at]]];
      }
    }
  }

 private:
  std::span<const Entry> lower(int32_t k) const {
    return {lower_.data() + lower_start_[k], lower_.data() + lower_start_[k + 1]};
  }
  std::span<const Entry> upper(int32_t k) const {
    return {upper_.data() + upper_start_[k], upper_.data() + upper_start_[k + 1]};
  }

  void reset(const Indices& order) {
    *this = {};
    order_ = order;
    step_of_row_.assign(order.size(), kNone);
    visited_at_.assign(order.size(), kNone);
    pruned_.assign(order.size(), false);
    work_.assign(order.size(), T{});
  }

  // The rows that column k fills, each after all those that it updates.
  void find_reach(std::span<const int32_t> rows, int32_t k) {
    reach_.clear();
    const auto enter = [&](int32_t row) {
      if (std::exchange(visited_at_[row], k) == k) return;
      const int32_t step = step_of_row_[row];
      step == kNone ? reach_.push_back(row) : path_.push_back({row, lower_start_[step]});
    };
    for (int32_t root : rows) {
      for (enter(root); !path_.empty();) {
        auto& [row, next] = path_.back();
        if (next < search_end_[step_of_row_[row]]) {
          enter(lower_[next++].index);
        } else {
          reach_.push_back(row);
          path_.pop_back();
        }
      }
    }
  }

  void subtract_earlier_columns() {
    T* work = work_.data();
    for (auto row = reach_.rbegin(); row != reach_.rend(); ++row) {
      const int32_t step = step_of_row_[*row];
      if (step == kNone) continue;
      const T known = std::exchange(work[*row], T{});
      upper_.push_back({step, known});
      for (const auto [i, value] : lower(step)) work[i] = minus_product(work[i], value, known);
    }
    upper_start_.push_back(std::ssize(upper_));
  }

  // Rows that are already pivots hold zero by now, so they are never chosen.
  int32_t choose_pivot(int32_t preferred, Real<T> threshold) const {
    int32_t best = kNone;
    Real<T> largest = 0;
    for (int32_t row : reach_) {
      if (magnitude(work_[row]) > largest) largest = magnitude(work_[best = row]);
    }
    return magnitude(work_[preferred]) > threshold * largest ? preferred : best;
  }

  void store_column(int32_t k, int32_t pivot_row) {
    step_of_row_[pivot_row] = k;
    inverse_pivot_.push_back(reciprocal(std::exchange(work_[pivot_row], T{})));
    for (int32_t row : reach_) {
      if (step_of_row_[row] != kNone) continue;
      lower_.push_back({row, std::exchange(work_[row], T{}) * inverse_pivot_[k]});
    }
    lower_start_.push_back(std::ssize(lower_));
    search_end_.push_back(std::ssize(lower_));
  }

  // If column j updated column k and holds its pivot row, a search reaches j's later rows through
  // k, and need not look at them in j (Eisenstat and Liu).
  void prune(int32_t k, int32_t pivot_row) {
    for (const Entry& above : upper(k)) {
      const int32_t j = above.index;
      const auto begin = lower_.begin() + lower_start_[j], end = lower_.begin() + search_end_[j];
      const auto is_new_pivot = [&](const Entry& e) { return e.index == pivot_row; };
      if (pruned_[j] || std::none_of(begin, end, is_new_pivot)) continue;
      const auto is_pivot = [&](const Entry& e) { return step_of_row_[e.index] != kNone; };
      search_end_[j] = std::partition(begin, end, is_pivot) - lower_.begin();
      pruned_[j] = true;
    }
  }

  Indices order_, step_of_row_;
  std::vector<Entry> lower_, upper_;  // by columns, without diagonals; L has a unit one
  std::vector<int64_t> lower_start_{0}, upper_start_{0};
  std::vector<T> inverse_pivot_;

  // Used only while factoring.
  std::vector<T> work_;
  Indices reach_, visited_at_;
  std::vector<std::pair<int32_t, int64_t>> path_;  // rows, and how far each one's search has come
  std::vector<int64_t> search_end_;
  std::vector<bool> pruned_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
