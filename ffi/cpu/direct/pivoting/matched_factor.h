// The sparse factor of last resort, for one matrix that has been scaled by its matching.
#pragma once

#include <optional>

#include "core/analysis/analyse.h"
#include "core/direct/last_resort.h"
#include "core/direct/scaled_matrix.h"
#include "cpu/direct/blas/panel.h"
#include "cpu/direct/pivoting/memo.h"
#include "cpu/direct/pivoting/multifrontal.h"

namespace jax_sla {

template <class T>
class MatchedFactor {
 public:
  using Matrix = ScaledMatrix<T>;
  static constexpr bool kIsLastResort = true;

  MatchedFactor(const DirectJob& job, const Matrix& matrix, const Indices& matched_row,
                const Threads& threads, int workers, double memory)
      : job_(job),
        matrix_(matrix),
        matched_row_(matched_row),
        threads_(threads),
        workers_(workers),
        memory_(memory) {}

  // Searches for pivots along columns, or along rows if the attempt `escapes_growth`. A solve can
  // refine growth away, so its first attempt has a low threshold, which keeps the fill low.
  bool factor(const Attempt& attempt) {
    const bool is_strict = attempt.escapes_growth || attempt.rebalanced || !job_.b;
    const int kind = Memo::kAttempt + attempt.escapes_growth + 2 * attempt.rebalanced;
    made_ = nullptr;
    made_ = remembered<Made>(job_, matrix_.slots(), job_.plan.slot_count(), kind, [&] {
      return make({memory_, is_strict ? 0.3 : 0.01, attempt.escapes_growth});
    });
    return made_->factor->smallest_pivot() != 0;
  }

  void solve(T* x, bool transpose) const {
    const Indices &before = made_->step_of[transpose], &after = made_->step_of[!transpose];
    std::vector<T> y(before.size());
    for (size_t i = 0; i < y.size(); ++i) y[before[i]] = x[i];
    usable_kernels().back()->solve_one(
        {plan(), Structure::kGeneral, job_.dtype, made_->factor->numbers(), y.data(), transpose},
        threads_, workers_);
    for (size_t i = 0; i < y.size(); ++i) x[i] = y[after[i]];
  }

  template <class Visit>
  void for_each_pivot(Visit& visit) const {
    for (int64_t p = 0; p < plan().panel_count(); ++p) {
      const PanelShape panel(plan(), p);
      const T* square = made_->factor->numbers() + panel.first_value;
      for (int64_t j = 0; j < panel.width; ++j) visit(square[j * (panel.width + 1)]);
    }
    if (is_odd(made_->step_of[0]) != is_odd(made_->step_of[1])) visit(from_real<T>(-1));
  }

  void find_gradient(T* slots, auto& /*memory*/) const {
    std::vector<Coupling> places;
    matrix_.for_each_entry([&](int32_t i, int32_t j, T) {
      places.push_back({made_->step_of[0][i], made_->step_of[1][j]});
    });
    places.resize(job_.plan.first_outer_slot());  // the determinant does not depend on the rest
    std::fill_n(slots, job_.plan.slot_count(), T{});
    made_->factor->find_gradient(places, slots);
  }

 private:
  struct Made {
    std::unique_ptr<const MultifrontalFactor<T>> factor;
    Indices step_of[2];  // each row, and each column, of the scaled matrix

    double bytes() const { return factor->bytes() + 8.0 * step_of[0].size(); }
  };

  // The matrix with its matching on the diagonal, analysed as a pattern of its own.
  struct Reordered {
    std::vector<int32_t> words;
    std::vector<T> slots;
  };

  const Plan& plan() const { return made_->factor->plan(); }

  Reordered reorder() const {
    const Indices node_of_row = inverse_order(matched_row_);
    Indices row, column;
    std::vector<T> values;
    matrix_.for_each_entry([&](int32_t i, int32_t j, T a) {
      if (magnitude(a) == 0 && !job_.determinants.gradient) return;  // which has entries there too
      row.push_back(node_of_row[i]), column.push_back(j), values.push_back(a);
    });
    const auto most = static_cast<int64_t>(memory_ / (4 * sizeof(T)));
    Reordered made{
        sparse_plan(row, column,
                    analyse(row, column, length(matched_row_), Freedom::kBlockTriangular), false,
                    most),
        {}};
    const Plan own(made.words);
    made.slots.resize(own.slot_count());
    for (size_t k = 0; k < values.size(); ++k) made.slots[own.slots[k]] = values[k];
    return made;
  }

  // The job's order suits a symmetric pattern best, unless its pivots are delayed too far. In the
  // matching's order they seldom are. If they are even there, the threshold has to give way.
  Made make(PivotingOptions options) {
    const Plan& given = job_.plan;
    const auto run = [&](const Plan& plan, const T* slots) {
      return MultifrontalFactor<T>::make(plan, slots, options, threads_, workers_);
    };
    Made made;
    if (given.by_columns.start.empty() || std::ranges::is_sorted(matched_row_)) {
      made.factor = run(given, matrix_.slots());
    }
    if (made.factor) {
      const auto order = [](TableView<int32_t> position) {
        return inverse_order({position.begin(), position.end()});
      };
      made.step_of[0] = pick(made.factor->plan().row_position, order(given.row_position));
      made.step_of[1] = pick(made.factor->plan().column_position, order(given.column_position));
      return made;
    }
    const Reordered reordered = reorder();
    for (options.most_fill *= 2;
         !(made.factor = run(Plan(reordered.words), reordered.slots.data()));) {
      options.threshold /= 8, options.most_fill *= 2;
    }
    const Plan& found = made.factor->plan();
    made.step_of[0] = pick(found.row_position, inverse_order(matched_row_));
    made.step_of[1].assign(found.column_position.begin(), found.column_position.end());
    return made;
  }

  const DirectJob& job_;
  const Matrix& matrix_;
  const Indices& matched_row_;
  const Threads& threads_;
  int workers_;
  double memory_;
  std::shared_ptr<const Made> made_;
};

}  // namespace jax_sla
