// The factor of one sparse matrix, with its verdict: made, recalled, or made again with pivoting.
#pragma once

#include <optional>

#include "core/checks/verdict.h"
#include "core/direct/left_looking_ldu.h"
#include "cpu/direct/blas/factor.h"
#include "cpu/direct/job.h"
#include "cpu/direct/pivoting/memo.h"
#include "cpu/direct/pivoting/multifrontal.h"
#include "cpu/direct/single/singularity.h"
#include "cpu/direct/single/views.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T>
class SingleFactor {
  using X = Real<T>;
  using Matrix = MatrixView<T>;
  using V = typename Matrix::V;

 public:
  SingleFactor(const DirectJob& job, const Threads& threads, int workers, Arena& arena)
      : job_(job),
        plan_(job.plan),
        threads_(threads),
        workers_(workers),
        arena_(arena),
        size_(factor_size(plan_, job.structure)),
        rows_(plan_, job.structure, arena, threads, workers) {}

  const ScaledRows<T>& rows() const { return rows_; }
  const FactorAt<T>& factor() const { return factor_; }
  const Verdict<X>& verdict() const { return verdict_; }

  // Loads and scales the member whose values have this row.
  void load(int64_t row) {
    rows_.load(values(row));
    findings_ = rows_.equilibrate();
  }

  // Factors what was loaded. It also solves for x in place, if that is given and `takes_rider`.
  void make(T* x = nullptr) {
    if (!own_) own_ = arena_.take<T>(size_);
    make_in(own_, job_.transpose, x);
    if (is_singular()) verdict_.status = status_code<X>(Status::kSingular);
  }
  bool takes_rider() const { return !plan_.is_blocked() && !job_.transpose; }

  // These load the member themselves.

  void make_and_store(int64_t row) {
    const StoredFactors& to = job_.factor_to_store;
    T* const numbers = static_cast<T*>(to.numbers) + row * to.stride;
    load(row);
    make_in(numbers, true, nullptr);
    // A rejected factor may hold NaN, which would trip jax_debug_nans on a healthy system.
    if (verdict_.status != 0) std::fill_n(numbers, size_, T{});
    for (int k : {0, 1}) numbers[size_ + k] = from_real<T>(verdict_.stored_condition(k));
    rows_.store_scales(numbers + size_ + StoredFactors::kEstimates);
    std::fill(numbers + stored_size(plan_, job_.structure), numbers + to.stride, T{});
    to.tags[row] = {layout_for(plan_), static_cast<Status>(static_cast<int>(verdict_.status))};
  }

  void recall(int64_t row) {
    const StoredFactors& from = job_.stored_factor;
    const T* numbers = static_cast<const T*>(from.numbers) + row * from.stride;
    const Status claimed = from.tags[row].status;
    factor_ = {&plan_, job_.structure, numbers};
    Findings<T> findings{true, true};
    if (claimed != Status::kNeedsPivoting) {
      rows_.load(values(row));
      const T* scales = numbers + size_ + StoredFactors::kEstimates;
      if (claimed != Status::kSuccess || !rows_.recall_scales(scales))
        findings = rows_.equilibrate();
    }
    verdict_ = recalled_verdict(job_.structure, findings, status_code<X>(claimed),
                                [&](int k) { return numbers[size_ + k]; });
  }

  // On the plan's order, with delayed pivots. It stays kNeedsPivoting if that is not enough.
  void make_with_pivoting(int64_t row, double memory) {
    rows_.load(values(row));
    bool is_scaled = false;
    pivoted_ = remembered<Pivoted>(job_, values(row), plan_.value_count(), Memo::kOwnOrder, [&] {
      is_scaled = true;
      return factor_with_pivoting(memory);
    });
    if (!is_scaled && !rows_.recall_scales(pivoted_->scales.data())) rows_.equilibrate();
    verdict_ = pivoted_->verdict;
    factor_ = pivoted_->factor ? at(*pivoted_->factor) : FactorAt<T>{};
  }

 private:
  struct Pivoted {
    std::unique_ptr<const MultifrontalFactor<T>> factor;
    Verdict<X> verdict;
    std::vector<T> scales;

    double bytes() const { return (factor ? factor->bytes() : 0) + sizeof(T) * scales.size(); }
  };

  const T* values(int64_t row) const {
    return static_cast<const T*>(job_.values) + row * plan_.value_count();
  }

  static FactorAt<T> at(const MultifrontalFactor<T>& made) {
    return {&made.plan(), Structure::kGeneral, made.numbers()};
  }

  T* room(int k) {
    return rooms_[k] ? rooms_[k] : rooms_[k] = arena_.take<T>(with_slack<T>(plan_.size()));
  }
  Matrix matrix() { return {rows_, room(0)}; }
  FactorView<T> view() { return {matrix(), factor_, threads_, workers_}; }

  // Writes the sizes of the probe's right-hand side.
  void prepare_probe() {
    if (!probe_) probe_.emplace(rows_.packs(), arena_);
    probe_->set_sizes(matrix());
  }

  // Elimination down a dominant diagonal is stable, and the dominance proves what a probe
  // estimates.
  bool is_dominant() const {
    return rows_.dominance() >= kLeastDominance<X> &&
           (plan_.bandwidth() > 0 || std::ranges::equal(plan_.row_position, plan_.column_position));
  }

  T* slots() {
    if (!slots_) slots_ = arena_.take<T>(plan_.slot_count());
    rows_.write_slots(slots_);
    return slots_;
  }

  // The probe's p and z, and a right-hand side. The first two may be null, or else the last.
  struct Riders {
    T *p, *z, *x;
  };

  Riders riders(bool probes, T* x) {
    if (!probes) return {nullptr, nullptr, x};
    prepare_probe();
    return {Matrix::by_rows(probe_->p), Matrix::by_rows(probe_->z), x};
  }

  // Calls solve(riders) in the order of the pivots. It gives p its signs.
  template <class Solve>
  void in_pivot_order(Riders given, const Solve& solve) {
    const Plan& plan = *factor_.plan;
    const Riders ordered{given.p ? room(1) : nullptr, given.z ? room(2) : nullptr,
                         given.x ? room(0) : nullptr};
    if (given.p) FactorView<T>::to_pivot_order(given.p, plan.row_position, ordered.p);
    if (given.z) std::fill_n(ordered.z, plan.size(), T{});
    if (given.x) FactorView<T>::to_pivot_order(given.x, plan.row_position, ordered.x);
    solve(ordered);
    if (given.p) view().from_pivot_order(ordered.p, plan.row_position, given.p);
    if (given.z) view().from_pivot_order(ordered.z, plan.column_position, given.z);
    if (given.x) view().from_pivot_order(ordered.x, plan.column_position, given.x);
  }

  void probe_blocked() {
    in_pivot_order(riders(true, nullptr), [&](Riders ordered) {
      Sweeps<T, T>(*factor_.plan, factor_.structure, factor_.numbers, threads_, workers_)
          .solve(ordered.z, false, ordered.p);
    });
  }

  PatternShape shape() const { return plan_.summary[0].shape; }

  PivotExtremes<X> substitute(Riders given) const {
    if (given.z) {
      std::fill_n(given.z, plan_.size(), T{});
      const auto push = [p = given.p](int64_t i, T value) { return push_further(p[i], value); };
      substitute_along_lines<false>(rows_, shape(), given.z, push);
    }
    return substitute_along_lines<false>(rows_, shape(), given.x, kUnadjusted);
  }

  [[gnu::noinline]] void make_in(T* numbers, bool may_transpose, T* x) {
    factor_ = {&plan_, job_.structure, numbers};
    const bool probes = !x || !is_dominant();
    PivotExtremes<X> pivots;
    if (x && job_.structure == Structure::kGeneral && shape() != PatternShape::kOther) {
      factor_.numbers = nullptr;
      pivots = substitute(riders(probes, x));
    } else if (plan_.is_blocked()) {
      if (!tree_) tree_.emplace(plan_, threads_, workers_);
      const auto [least, smallest] =
          BlockedFactor<T>{plan_, job_.structure, *tree_, numbers}.factorise(slots());
      pivots = {static_cast<X>(least), static_cast<X>(smallest)};
      probe_blocked();
    } else if (plan_.bandwidth() > 0) {
      const Band<T> band(plan_, job_.structure, numbers);
      rows_.for_each_entry([=](int64_t i) { band.clear_row(i); },
                           [=](int64_t i, int64_t j, T a, int64_t) { band.set(i, j, a); });
      const Riders given = riders(probes, x);
      pivots = band.factorise(given.p, given.z, x);
      for (T* solved : {given.z, x}) {
        conjugate_if<T>(solved && is_self_adjoint(job_.structure), {solved, plan_.size(), 1, 1, 1});
      }
    } else {
      if (!row_offset_) row_offset_ = arena_.take<int32_t>(plan_.size());
      in_pivot_order(riders(probes, x), [&](Riders ordered) {
        pivots = factor_and_probe<T>(plan_, job_.structure, slots(), numbers, row_offset_,
                                     ordered.p, ordered.z, ordered.x);
      });
    }
    if (probes) return judge(pivots, may_transpose);
    verdict_ = one_sided_verdict(job_.structure, plan_.size(),
                                 first_status<T>(job_.structure, findings_, pivots),
                                 kConditionMargin<X> / rows_.dominance());
  }

  [[gnu::noinline]] void judge(PivotExtremes<X> pivots, bool may_transpose) {
    using Lanes = Real<V>;
    matrix().clear_spare_lanes(Matrix::by_rows(probe_->z));
    const auto in_lanes = [](bool holds) { return splat<Lanes>(holds) > 0; };
    const Verdict<Lanes> found = probed_verdict<V>(
        job_.structure, {in_lanes(findings_.finite), in_lanes(findings_.has_structure)},
        {splat<Lanes>(pivots.least), splat<Lanes>(pivots.smallest)}, *probe_, matrix(), view(),
        may_transpose);
    verdict_ = {lane(found.status, 0), lane(found.condition, 0),
                lane(found.transposed_condition, 0)};
  }

  bool is_singular() {
    return verdict_.status == status_code<X>(Status::kNeedsPivoting) &&
           is_singular_in_any_scaling(*probe_, matrix(), view());
  }

  Pivoted factor_with_pivoting(double memory) {
    findings_ = rows_.equilibrate();
    Pivoted made{nullptr,
                 {first_status<T>(job_.structure, findings_, {}), 0, 0},
                 std::vector<T>(2 * plan_.size())};
    rows_.store_scales(made.scales.data());
    if (made.verdict.status != 0) return made;
    made.factor =
        MultifrontalFactor<T>::make(plan_, slots(), {.memory = memory}, threads_, workers_);
    made.verdict.status = status_code<X>(Status::kNeedsPivoting);
    if (!made.factor) return made;
    factor_ = at(*made.factor);
    probe_blocked();
    judge({1, static_cast<X>(made.factor->smallest_pivot())}, true);
    if (is_singular()) verdict_.status = status_code<X>(Status::kSingular);
    made.verdict = verdict_;
    if (verdict_.status == status_code<X>(Status::kNeedsPivoting)) made.factor = nullptr;
    return made;
  }

  const DirectJob& job_;
  const Plan& plan_;
  const Threads& threads_;
  int workers_;
  Arena& arena_;
  int64_t size_;
  ScaledRows<T> rows_;
  FactorAt<T> factor_{};
  Findings<T> findings_{};
  Verdict<X> verdict_{};
  std::shared_ptr<const Pivoted> pivoted_;

  // What only a factorisation needs is allocated on first use.
  std::optional<Probe<V>> probe_;
  std::optional<PanelTree> tree_;
  T *own_ = nullptr, *slots_ = nullptr, *rooms_[3] = {};
  int32_t* row_offset_ = nullptr;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
