// Solves for many columns of each of many small matrices. A group is factored with a member in each
// lane. Then the lanes take the columns of one member at a time: its matrix fits the L1 cache, and
// all its columns exchange the same rows.
#pragma once

#include "cpu/dense/dense_scheme.h"
#include "cpu/dense/moderate_scale.h"
#include "cpu/dense/vector_transfer.h"
#include "cpu/direct/group_solver.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T>
class ColumnSolver {
  using V = ColumnPack<T>;
  using X = Real<V>;

 public:
  static constexpr int kMembers = kLanes<Wide<T>>;

  ColumnSolver(const DirectJob& job, int)
      : job_(job), checked_(job.plan, job.structure, arena_), vectors_(job.plan.size(), arena_) {
    members_.reserve(kMembers);
    for (int i = 0; i < kMembers; ++i) members_.emplace_back(job.plan, job.structure, arena_);
  }

  void run(int64_t group, const Threads&) {
    const int64_t first = group * kMembers, last = job_.layout.members() - 1;
    int64_t rows[kMembers];
    for (int i = 0; i < kMembers; ++i) rows[i] = job_.layout.matrix(smaller(first + i, last));
    checked_.load(job_.values, rows, !job_.stored_factor);
    job_.stored_factor ? checked_.recall(job_.stored_factor, rows) : checked_.make(job_.transpose);
    deal_out();
    for (int i = 0; i < kMembers && first + i <= last; ++i) {
      look_ahead(smaller(first + i + 1, last), smaller(first + i + kMembers, last));
      solve_columns(first + i, i);
    }
  }

 private:
  using Member = DenseScheme<T>;

  // To the vectors of the next member, and to a matrix of the next group.
  void look_ahead(int64_t next, int64_t in_next_group) const {
    const int64_t vector = job_.plan.size() * sizeof(T),
                  values = job_.plan.value_count() * sizeof(T);
    Lookahead& lookahead = Lookahead::of_this_thread();
    lookahead.clear();
    for (const void* vectors : {job_.b, static_cast<const void*>(job_.solutions.x)}) {
      lookahead.expect(vectors, job_.layout.system(next, 0) * vector,
                       job_.layout.columns() * vector);
    }
    lookahead.expect(job_.values, job_.layout.matrix(in_next_group) * values, values);
  }

  // Copies each lane's scaled matrix and factor to its own member.
  void deal_out() {
    const int64_t n = job_.plan.size();
    const auto deal = [&](auto array_of) {
      const auto to = [&](int i) { return array_of(members_[i]); };
      write_packs(array_of(checked_), n, {to});
    };
    for (int64_t i = 0; i < n; ++i) {
      deal([=](const auto& each) { return &each.matrix().entries()(i, 0); });
      deal([=](const auto& each) { return &each.factor().entries()(i, 0); });
    }
    for (const bool transpose : {false, true}) {
      deal([=](const auto& each) { return each.matrix().rows(transpose).scale; });
      deal([=](const auto& each) { return each.matrix().rows(transpose).weight; });
    }
    for (int i = 0; i < kMembers; ++i) {
      const DenseFactor<T>& factor = members_[i].factor();
      for (int64_t k = 0; k < n; ++k) factor.pivots()[k] = checked_.factor().pivots()[k][i];
      factor.invert_diagonal();
    }
  }

  void solve_columns(int64_t member, int own) {
    const DenseMatrix<T>& matrix = members_[own].matrix();
    const DenseFactor<T>& factor = members_[own].factor();
    const X condition = splat<X>(checked_.verdict().condition_of(job_.transpose)[own]);
    const ResidualCheck<DenseMatrix<T>, X> check{matrix, job_.transpose, condition};
    const int64_t columns = job_.layout.columns(), origin = job_.layout.system(member, 0);
    const Real<T> status = checked_.verdict().status[own];
    const bool may_be_moderate = status == 0 && has_moderate_scales(matrix);
    for (int64_t first = 0; first < columns; first += kLanes<V>) {
      int64_t systems[kLanes<V>];
      for (int i = 0; i < kLanes<V>; ++i) {
        systems[i] = origin + job_.layout.column_offset(smaller(first + i, columns - 1));
      }
      if (may_be_moderate && solve_if_moderate(members_[own], systems, check)) continue;
      CheckedSolve<DenseMatrix<T>, V> solve(job_, matrix, vectors_, systems);
      factor.solve(vectors_.x, job_.transpose);
      solve.finish(factor, status, check);
    }
  }

  // The same solve and checks, with cheaper scaling. Returns false if a column is not moderate.
  [[gnu::noinline]] bool solve_if_moderate(const Member& member, const int64_t* systems,
                                           const ResidualCheck<DenseMatrix<T>, X>& check) const {
    read_vectors(job_, systems, vectors_.b);
    const ModerateScale scale(member.matrix(), job_.transpose, vectors_);
    if (!scale.holds()) return false;
    member.factor().solve(vectors_.x, job_.transpose);
    const auto refined =
        refine(member.matrix(), member.factor(), job_.transpose, vectors_, X{} == 0, check);
    const X residual = scale.unscale();
    write_vectors(job_, systems, vectors_.x);
    report(job_.solutions, systems,
           SolveReport<X>{refined.status(), refined.steps, residual, refined.estimate()});
    return true;
  }

  const DirectJob& job_;
  Arena arena_;
  CheckedFactor<Wide<T>, DenseScheme> checked_;
  std::vector<Member> members_;
  SolveVectors<V> vectors_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
