// The Cholesky factor and the inverse, with a status. A probe checks each in O(n^2).
#pragma once

#include <memory>

#include "core/checks/refinement.h"
#include "core/dense/inverse.h"
#include "cpu/dense/dense_scheme.h"
#include "cpu/dense/group.h"
#include "cpu/direct/checked_factor.h"
#include "cpu/direct/checked_solve.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class P>
using CheckedDenseFactor = CheckedFactor<P, DenseScheme>;

template <class P>
void report_probe(const DenseJob& job, const Group<P>& group, Real<P> status, const P* probe,
                  const P* residual) {
  Real<P> miss{}, size{};
  for (int64_t i = 0; i < job.rows; ++i) {
    miss += squared_modulus(residual[i]);
    size += squared_modulus(probe[i]);
  }
  const Real<P> relative = square_root(miss / (size + Limits<P>::min()));
  report(job.report, group.matrices, status, Real<P>{}, relative);
}

template <class P>
Task<P> cholesky(const DenseJob& job, const Plan& plan, Arena& arena) {
  auto checked = std::make_shared<CheckedDenseFactor<P>>(plan, Structure::kPositiveDefinite, arena);
  return [=, &job](const Group<P>& group) {
    checked->load(job.a, group.matrices);
    checked->make();
    const Real<P>* scale = checked->matrix().rows().scale;
    const View<P> c = checked->factor().entries();
    const auto stored = group.in(job.result, job.rows * job.rows);
    if (job.lower) {
      store(c, stored, [=](int64_t i, int64_t j, const P& entry) {
        return j <= i ? entry * invert_power(scale[i]) : P{};
      });
    } else {
      store(c.transposed(), stored, [=](int64_t i, int64_t j, const P& entry) {
        return j >= i ? conjugate(entry) * invert_power(scale[j]) : P{};
      });
    }
    report_probe(job, group, checked->verdict(), checked->probe().p, checked->probe().residual);
  };
}

// The factor is of B = A^T, scaled. Column c of (L U)^-1 is a column of B^-1, and so a row of
// A^-1: the pivots only say which. Meanwhile the columns add up to x = B^-1 b for an irregular b.
template <class P>
class Inverter {
 public:
  using X = Real<P>;

  Inverter(const DenseJob& job, const Plan& plan, Arena& arena)
      : job_(job),
        n_(job.rows),
        checked_(plan, Structure::kGeneral, arena),
        strip_(new_matrix<P>(arena, n_, inverse_strip<P>(n_))),
        per_row_(new_matrix<P>(arena, n_, 3)),
        v_(with_slack<P>(n_), arena),
        bound_(arena.take<X>(with_slack<P>(n_))) {}

  void run(const Group<P>& group) {
    checked_.load(job_.a, group.matrices);
    checked_.make();
    const DenseMatrix<P>& matrix = checked_.matrix();
    const Axis<X> columns = matrix.columns();
    for (int64_t i = 0; i < n_; ++i) {
      const Float<P> mixed = 2 * irregular<P>(i) - 1;
      v_.b[i] =
          from_real<P>(invert_power(columns.weight[i]) * (signed_like(mixed, Float<P>{1}) + mixed));
      v_.x[i] = P{}, bound_[i] = X{};
      per_row_(i, kIndex) = from_real<P>(splat<X>(i));
      per_row_(i, kScale) = from_real<P>(columns.scale[i]);
      per_row_(i, kMinusB) = P{} - v_.b[i];
    }
    exchange_rows(per_row_, checked_.factor().pivots(), 0, n_);

    X tainted{};
    for (int64_t first = 0; first < n_; first += strip_.columns) {
      const View<P> x = strip_.strip(0, std::min(strip_.columns, n_ - first));
      invert_strip(checked_.factor().entries().transposed(), Triangle::kLower, first, x);
      tainted += finish_strip(group, x, first);
    }

    // An error of a few eps in each column leaves a residual of a few eps times |B| |B^-1| |b|.
    find_residual(matrix, true, v_.b, v_.x, v_.r, v_.size);
    for (int64_t i = 0; i < n_; ++i) v_.x[i] = from_real<P>(bound_[i]);
    const Mask<P> accurate = Shortfall<DenseMatrix<P>>{matrix, true}(v_) + tainted == 0;
    const X verdict = checked_.verdict();
    const X status =
        select((verdict == 0) & !accurate, status_code<X>(Status::kNeedsPivoting), verdict);
    report_probe(job_, group, status, v_.b, v_.r);
  }

 private:
  enum { kIndex, kScale, kMinusB };

  // Returns 0 in the lanes whose rows are finite.
  [[gnu::noinline, gnu::flatten]] X finish_strip(const Group<P>& group, const View<P> x,
                                                 int64_t first) const {
    const X* by_row = checked_.matrix().rows().scale;
    const int64_t n = n_;
    in_pieces<kRowsAtOnce<P>>(x.columns, [&](int64_t c, auto count) {
      subtract_rows<count>(x.transposed().from(c, 0), &per_row_(first + c, kMinusB), 0, n, v_.x,
                           bound_);
    });
    Real<Wide<P>> tainted{};
    for (int64_t c = 0; c < x.columns; ++c) {
      P* const row = &x(0, c);
      const auto scale = spread(real_part(per_row_(first + c, kScale)));
      Real<Wide<P>> own{};
      sweep<P>(0, n, [&](auto at) {
        const Wide<P> entry = at(row) * (at(by_row) * scale);
        at.set(row, entry);
        own += taint(entry);
      });
      tainted += own;
      const auto index = convert<Pivot<P>>(real_part(per_row_(first + c, kIndex)));
      int64_t rows[kLanes<P>];
      for (int i = 0; i < kLanes<P>; ++i) rows[i] = group.matrices[i] * n + lane(index, i);
      LaneArrays<P>(job_.result, n, rows).write(n, [=](int64_t i) { return row[i]; });
    }
    return total<X>(tainted);
  }

  const DenseJob& job_;
  int64_t n_;
  CheckedDenseFactor<P> checked_;
  View<P> strip_, per_row_;
  SolveVectors<P> v_;
  X* bound_;  // |B^-1| |b|
};

template <class P>
Task<P> inv(const DenseJob& job, const Plan& plan, Arena& arena) {
  return [inverter = std::make_shared<Inverter<P>>(job, plan, arena)](const Group<P>& group) {
    inverter->run(group);
  };
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
