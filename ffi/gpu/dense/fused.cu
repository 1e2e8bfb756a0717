// The fused kernels for small matrices. Every thread must reach each barrier, so a call that waits
// for the team never follows `&&`, or stands in a branch that depends on data.
#include "gpu/dense/fused.h"
#include "gpu/dense/small_factors.h"

namespace jax_sla::gpu {
namespace {

template <class T>
__device__ void store(Report<T> report, const Team<T>& team, int64_t system, int steps,
                      Real<T> residual, Real<T> error) {
  if (team.is_spare || team.lane != 0) return;
  report.steps[system] = steps;
  report.residual[system] = residual;
  report.error[system] = error;
}

template <class T>
struct Solve {
  using R = Real<T>;
  static constexpr int kMostSteps = 3;

  Piece<const T> matrices;
  Piece<T> vectors;
  Report<T> report;

  __device__ void operator()(Team<T>& team) const {
    SmallMatrix<T> a(team, matrices[team.member]);
    a.equilibrate();
    const SmallInverse<T> inverse(a);
    const bool is_clear = a.probe(inverse).is_clear;

    for (int column = 0; column < vectors.columns; ++column) {
      T& entry = vectors[team.member][column * a.n + a.lane];
      const R given = modulus(entry), size = given * a.row_scale;
      const T b = entry * a.row_scale;
      // Entries that are far smaller could underflow in the checks.
      const bool is_in_range = size >= 1 / kModerate<R> / kModerate<R> && size <= kModerate<R>;
      const bool is_wanted = team.all(is_clear && (given == 0 || is_in_range));

      T x = inverse.solve(b), r;
      R terms;
      int steps = 0;
      bool is_stable;
      while (true) {
        r = a.residual(b, x);
        terms = a.terms(size, modulus(x));
        is_stable = a.is_backward_stable(size, modulus(x), modulus(r), terms);
        const bool goes_on = is_wanted && !is_stable && steps < kMostSteps;
        if (!team.any_in_thread_block(goes_on)) break;
        const T correction = inverse.solve(r);
        if (goes_on) x = x + correction;
        steps += goes_on;
      }
      const R residual = a.relative(modulus(r) / a.row_scale, given);
      // The error is A^-1 r, where r is known only to within its own rounding.
      const R error = a.relative_error(inverse.bound(modulus(r) + kEpsilon<R> * terms), modulus(x));
      const bool is_done = is_wanted && is_stable && error <= kTargetError<R>;
      if (!team.is_spare) entry = x * a.column_scale;
      store(report, team, team.member * vectors.columns + column, is_done ? steps : kDeclined,
            residual, error);
    }
  }
};

template <class T>
struct Invert {
  using R = Real<T>;

  Piece<const T> matrices;
  Piece<T> inverses;
  Report<T> report;

  __device__ void operator()(Team<T>& team) const {
    SmallMatrix<T> a(team, matrices[team.member]);
    a.equilibrate();
    const SmallInverse<T> inverse(a);
    const auto probe = a.probe(inverse);
    // Rounding the inverse X moves z by up to eps |X| |p|, so that stands for the size of z.
    const R z = inverse.bound(probe.p);
    const bool is_stable = a.is_backward_stable(probe.p, z, probe.r, a.terms(probe.p, z));

    const R* scales = team.share(a.column_scale);
    R scaled_peak = 0, peak = 0;
    for (int i = 0; i < a.n; ++i) {
      const T entry = inverse.in_column(i) * (scales[i] * a.row_scale);
      scaled_peak = larger(modulus(inverse.in_column(i)), scaled_peak);
      peak = larger(modulus(entry), peak);
      if (!team.is_spare) inverses[team.member][i * a.n + a.lane] = entry;
    }
    // An error as large as any other may fall on the entry that has the largest scales.
    const R largest_scale = team.peak(a.column_scale) * team.peak(a.row_scale);
    const R error = probe.score * team.peak(scaled_peak) * largest_scale / team.peak(peak);
    const bool is_done = probe.is_clear && is_stable && error <= kTargetError<R>;
    store(report, team, team.member, is_done ? 0 : kDeclined, a.relative(probe.r, probe.p), error);
  }
};

template <class T>
struct Cholesky {
  using R = Real<T>;

  bool lower;
  Piece<const T> matrices;
  Piece<T> factors;
  Report<T> report;

  __device__ void operator()(Team<T>& team) const {
    SmallMatrix<T> a(team, matrices[team.member]);
    a.scale_symmetrically();
    const bool is_hermitian = a.keep_hermitian_part();
    const T p = from_real<T>(a.irregular() / 2), image = a.times(p);
    const SmallCholesky<T> factor(a);
    const R miss = modulus(image - factor.times(p)) / a.row_sum(), error = team.peak(miss);
    const T* own = a.row(a.lane);
    const bool is_done = team.all(is_hermitian && a.is_in_range() && real_part(own[a.lane]) > 0 &&
                                  miss <= kFactorTolerance<R>);
    store(report, team, team.member, is_done ? 0 : kDeclined, error, error);

    const R* scales = team.share(1 / a.row_scale);
    if (team.is_spare) return;
    for (int i = 0; i < a.n; ++i) {
      factors[team.member][i * a.n + a.lane] =
          lower ? a.row(i)[a.lane] * scales[i] : conjugate(own[i]) * scales[a.lane];
    }
  }
};

template <class T, class Body>
void for_each_matrix(Device& device, Piece<const T> a, Body body) {
  for_each_team<T>(device.stream(), a.count, a.rows, small_matrix_memory(a.rows), body);
}

}  // namespace

template <class T>
void Fused<T>::solve(Device& device, Piece<const T> a, Piece<T> b, Report<T> report) {
  for_each_matrix(device, a, Solve<T>{a, b, report});
}

template <class T>
void Fused<T>::inv(Device& device, Piece<const T> a, Piece<T> inverse, Report<T> report) {
  for_each_matrix(device, a, Invert<T>{a, inverse, report});
}

template <class T>
void Fused<T>::cholesky(Device& device, bool lower, Piece<const T> a, Piece<T> c,
                        Report<T> report) {
  for_each_matrix(device, a, Cholesky<T>{lower, a, c, report});
}

#define JAX_SLA_INSTANTIATE(T) template struct Fused<Aligned<T>>;
JAX_SLA_FOR_EACH_DTYPE(JAX_SLA_INSTANTIATE)

}  // namespace jax_sla::gpu
