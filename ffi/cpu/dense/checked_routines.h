// The Cholesky factor and the inverse, with a status. A probe checks each in O(n^2).
#pragma once

#include <memory>

#include "core/checks/residual_check.h"
#include "core/dense/triangular.h"
#include "cpu/dense/dense_scheme.h"
#include "cpu/dense/group.h"
#include "cpu/direct/checked_factor.h"
#include "cpu/direct/checked_solve.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P>
void report_probe(const DenseJob& job, const Group<P>& group, Real<P> status, Real<P> error,
                  const P* probe, const P* residual) {
  Real<P> miss{}, size{};
  for (int64_t i = 0; i < job.rows; ++i) {
    miss += squared_modulus(residual[i]);
    size += squared_modulus(probe[i]);
  }
  const Real<P> relative = square_root(miss / (size + Limits<P>::min()));
  report(job.report, group.matrices, SolveReport<Real<P>>{status, {}, relative, error});
}

// The backward error of A = C C^H, found by products alone. It serves a matrix so ill conditioned
// that the probe's solve overflows.
template <class P>
[[gnu::noinline]] Real<P> backward_error_by_products(const DenseMatrix<P>& matrix, const View<P> c,
                                                     const Probe<P>& probe) {
  const int64_t n = matrix.size();
  P* const y = probe.residual;
  for (int64_t j = 0; j < n; ++j) {
    probe.z[j] = from_real<P>(splat<Real<P>>(2 * irregular<P>(j) - 1));
    y[j] = probe.p[j] = P{};
    for (int64_t k = 0; k <= j; ++k) y[k] = y[k] + inner(c(j, k), probe.z[j]);
  }
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t k = 0; k <= i; ++k) probe.p[i] = plus_product(probe.p[i], c(i, k), y[k]);
  }
  return probe.measure(matrix).miss;
}

// Factors the Hermitian part. With positive pivots the factor is backward stable, whatever the
// condition, and the probe only confirms that.
template <class P>
Task<P> cholesky(const DenseJob& job, const Plan& plan, Arena& arena) {
  using X = Real<P>;
  auto scheme = std::make_shared<DenseScheme<P>>(plan, Structure::kPositiveDefinite, arena);
  const Probe<P> probe(with_slack<P>(job.rows), arena);
  return [=, &job](const Group<P>& group) {
    Findings<P> findings = scheme->load(job.a, group.matrices, true);
    const DenseMatrix<P>& matrix = scheme->matrix();
    const View<P> c = scheme->factor().entries();
    findings.has_structure = matrix.keep_hermitian_part(c.data);
    std::fill_n(probe.z, job.rows, P{});
    X status = first_status(Structure::kPositiveDefinite, findings, scheme->factorise(probe, {}));
    X error = probe.measure(matrix).backward_error();
    if (const Mask<P> again = (status == 0) & !(error <= kFactorTolerance<P>); any_lane(again)) {
      error = select(again, backward_error_by_products(matrix, c, probe), error);
    }
    status = select((status != 0) | (error <= kFactorTolerance<P>), status,
                    status_code<X>(Status::kBreakdown));

    const X* scale = matrix.rows().scale;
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
    report_probe(job, group, status, error, probe.p, probe.residual);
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
    checked_.make(false);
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

    Sizes sizes{};
    for (int64_t first = 0; first < n_; first += strip_.columns) {
      const View<P> x = strip_.strip(0, std::min(strip_.columns, n_ - first));
      invert_strip(checked_.factor().entries().transposed(), Triangle::kLower, first, x);
      finish_strip(group, x, first, sizes);
    }

    // An error of a few eps in each column leaves a residual of a few eps times |B| |B^-1| |b|.
    find_residual(matrix, true, v_.b, v_.x, v_.r, v_.size);
    for (int64_t i = 0; i < n_; ++i) v_.x[i] = from_real<P>(bound_[i]);
    const ResidualErrors<X> found = ResidualCheck<DenseMatrix<P>, X>{matrix, true, X{}}(v_);
    // The largest bound is about the condition number of B.
    const X at_worst = sizes.half_unscaled.value * peak_of(Alone{}, n_, matrix.rows().scale);
    const X error = peak_of(Alone{}, n_, bound_) * found.backward *
                    magnification_by_units(at_worst, sizes.unscaled.value, 2);
    const Mask<P> is_accurate = (found.excess + sizes.tainted == 0) & (error <= kTargetError<P>);
    const X verdict = checked_.verdict().status;
    const X status =
        select((verdict == 0) & !is_accurate, status_code<X>(Status::kNeedsPivoting), verdict);
    report_probe(job_, group, status, error, v_.b, v_.r);
  }

 private:
  enum { kIndex, kScale, kMinusB };

  // The largest entries of the inverse, with only its rows unscaled, and with its columns too.
  struct Sizes {
    Largest<X> half_unscaled, unscaled;
    X tainted;
  };

  [[gnu::noinline, gnu::flatten]] void finish_strip(const Group<P>& group, const View<P> x,
                                                    int64_t first, Sizes& sizes) const {
    const X* by_row = checked_.matrix().rows().scale;
    const int64_t n = n_;
    in_pieces<kRowsAtOnce<P>>(x.columns, [&](int64_t c, auto count) {
      subtract_rows<count>(x.transposed().from(c, 0), &per_row_(first + c, kMinusB), 0, n, v_.x,
                           bound_);
    });
    for (int64_t c = 0; c < x.columns; ++c) {
      P* const row = &x(0, c);
      const X row_scale = real_part(per_row_(first + c, kScale));
      Largest<Wide<X>> scaled, unscaled;
      Wide<X> tainted{};
      sweep<P>(0, n, [&, scale = spread(row_scale)](auto at) {
        const Wide<P> found = at(row), entry = found * (at(by_row) * scale);
        at.set(row, entry);
        scaled.add(magnitude(found)), unscaled.add(magnitude(entry)), tainted += taint(entry);
      });
      sizes.half_unscaled.add(greatest<X>(scaled.value) * row_scale);
      sizes.unscaled.add(greatest<X>(unscaled.value));
      sizes.tainted += total<X>(tainted);
      const auto index = convert<Pivot<P>>(real_part(per_row_(first + c, kIndex)));
      int64_t rows[kLanes<P>];
      for (int i = 0; i < kLanes<P>; ++i) rows[i] = group.matrices[i] * n + lane(index, i);
      LaneArrays<P>(job_.result, n, rows).write(n, [=](int64_t i) { return row[i]; });
    }
  }

  const DenseJob& job_;
  int64_t n_;
  CheckedFactor<P, DenseScheme> checked_;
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

}  // namespace jax_sla::inline JAX_SLA_TARGET
