// Stored LU factors with one right-hand side each, as in the two passes of a derivative.
//
// Such a solve has little arithmetic, so its time would go to copying and scaling a group that
// exceeds the L1 cache. Here the scales and weights are kept after the factor. A solve then needs
// the matrix only for its residual, and streams it through that cache, a few rows at a time.
//
// It has the digits and the checks of `GroupSolver`, which takes any group that needs more: one
// with a failure, with refinement, or with sizes that are not moderate.
#pragma once

#include <optional>

#include "cpu/dense/dense_scheme.h"
#include "cpu/dense/moderate_scale.h"
#include "cpu/dense/vector_transfer.h"
#include "cpu/direct/group_solver.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// The scales and the weights of a matrix's rows and columns. They are all that the checks need.
template <class P>
class KeptScaling {
 public:
  using X = Real<P>;
  static constexpr int kArrays = 4;

  KeptScaling(int64_t n, Arena& arena) : n_(n), all_(arena.take<X>(kArrays * n)) {}

  Alone team() const { return {}; }
  int64_t size() const { return n_; }
  Axis<X> rows(bool transpose = false) const {
    X* const scale = all_ + (transpose ? 2 * n_ : 0);
    return {nullptr, scale, scale + n_};
  }
  Axis<X> columns(bool transpose = false) const { return rows(!transpose); }

  // A complex factor holds two of them in each number, and leaves half of the room unused.
  static void store(const DenseMatrix<P>& matrix, const LaneArrays<X>& to) {
    const Axis<X> rows = matrix.rows(), columns = matrix.columns();
    int64_t at = 0;
    for (const X* array : {rows.scale, rows.weight, columns.scale, columns.weight}) {
      write_packs(array, matrix.size(), to.from(matrix.size() * at++));
    }
  }
  void load(const LaneArrays<X>& from) const { read_packs(from, kArrays * n_, all_); }

 private:
  int64_t n_;
  X* all_;
};

inline bool is_streamed(const DirectJob& job, const DirectSchedule& schedule) {
  const StoredFactors& stored = job.factor_to_store ? job.factor_to_store : job.stored_factor;
  const int64_t scaling = KeptScaling<float>::kArrays * job.plan.size();
  return stored && schedule.lanes_hold == LanesHold::kMembers && job.layout.columns() == 1 &&
         job.plan.storage() == Storage::kDense && job.structure == Structure::kGeneral &&
         stored.stride >= stored_size(job.plan, job.structure) + scaling;
}

template <class P>
class StreamingSolver {
  using X = Real<P>;

 public:
  static constexpr int kMembers = kLanes<P>;

  StreamingSolver(const DirectJob& job, int)
      : job_(job),
        n_(job.plan.size()),
        scaling_(n_, arena_),
        factor_(job.b ? n_ : 0, false, arena_),
        strip_(arena_.take<P>(kRowsAtOnce<P> * n_)),
        v_(n_, arena_) {}

  void run(int64_t group, const Threads& threads) {
    int64_t rows[kMembers], systems[kMembers];
    for (int i = 0; i < kMembers; ++i) {
      const int64_t member = smaller(group * kMembers + i, job_.layout.members() - 1);
      rows[i] = job_.layout.matrix(member), systems[i] = job_.layout.system(member, 0);
    }
    if (job_.b && solve(rows, systems)) return;
    if (!general_) general_.emplace(job_, 1);
    general_->run(group, threads);
    if (job_.factor_to_store)
      KeptScaling<P>::store(general_->matrix(), scaling_in(job_.factor_to_store, rows));
  }

 private:
  LaneArrays<X> scaling_in(const StoredFactors& stored, const int64_t* rows) const {
    constexpr int64_t kParts = kIsComplex<P> ? 2 : 1;
    return LaneArrays<X>(stored.numbers, stored.stride * kParts, rows)
        .from(stored_size(job_.plan, job_.structure) * kParts);
  }

  // Returns false, with nothing reported, unless every lane passes at once.
  [[gnu::noinline]] bool solve(const int64_t* rows, const int64_t* systems) {
    const StoredFactors& kept = job_.stored_factor;
    const bool transpose = job_.transpose;
    for (int i = 0; i < kMembers; ++i) {
      if (kept.tags[rows[i]].status != Status::kSuccess) return false;
    }
    const LaneArrays<P> stored(kept.numbers, kept.stride, rows);
    const X condition = real_part(stored.get(factor_size(job_.plan, job_.structure) + transpose));
    // Even the least backward error, eps / 2, would not meet the target with a larger condition.
    if (any_lane(!((condition > 0) & (condition * Limits<P>::epsilon() <= 2 * kTargetError<P>)))) {
      return false;
    }
    // A factor that another kernel made has zeros here, which are not moderate.
    scaling_.load(scaling_in(kept, rows));
    if (!has_moderate_scales(scaling_)) return false;
    read_vectors(job_, systems, v_.b);
    const ModerateScale scale(scaling_, transpose, v_);
    if (!scale.holds()) return false;

    factor_.recall(stored);
    factor_.solve(v_.x, transpose);
    find_streamed_residual({job_.values, n_ * n_, rows});
    const ResidualErrors<X> found =
        ResidualCheck<KeptScaling<P>, X>{scaling_, transpose, condition}(v_);
    if (any_lane(!((found.excess == 0) & (found.forward <= kTargetError<P>)))) return false;

    const X residual = scale.unscale();
    write_vectors(job_, systems, v_.x);
    const X error = larger(found.forward, splat<X>(Limits<P>::epsilon()));
    report(job_.solutions, systems, SolveReport<X>{{}, {}, residual, error});
    return true;
  }

  // `find_residual` for the scaled matrix. The scales go to the vectors instead, which is exact.
  [[gnu::noinline, gnu::flatten]] void find_streamed_residual(const LaneArrays<P>& values) const {
    const bool transpose = job_.transpose;
    const X *by_row = scaling_.rows(transpose).scale,
            *by_column = scaling_.columns(transpose).scale;
    const int64_t n = n_;
    const View<P> strip{strip_, kRowsAtOnce<P>, n, n, 1};
    P *const x = v_.spare, *const r = v_.r;
    X* const size = v_.size;
    for (int64_t i = 0; i < n; ++i) {
      x[i] = v_.x[i] * by_column[i];
      r[i] = v_.b[i] * invert_power(by_row[i]), size[i] = magnitude(r[i]);
    }
    in_pieces<kRowsAtOnce<P>>(n, [&](int64_t i, auto height) {
      read_packs(values.from(i * n), height * n, strip.data);
      transpose ? subtract_rows<height>(strip, x + i, 0, n, r, size)
                : subtract_row_products<height>(strip, x, 0, n, r + i, size + i);
    });
    for (int64_t i = 0; i < n; ++i) r[i] = r[i] * by_row[i], size[i] *= by_row[i];
  }

  const DirectJob& job_;
  int64_t n_;
  Arena arena_;
  KeptScaling<P> scaling_;
  DenseFactor<P> factor_;
  P* strip_;  // a few rows of the matrices
  SolveVectors<P> v_;
  std::optional<GroupSolver<DenseScheme, P, P>> general_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
