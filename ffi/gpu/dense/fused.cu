// A call that waits for the team never follows `&&`, or stands in a branch that depends on data.
#include "gpu/dense/fused.h"
#include "gpu/dense/small_factors.h"

namespace jax_sla::gpu {
namespace {

template <class T>
JAX_SLA_ON_DEVICE void store(Report<T> report, const Team<T>& team, int64_t system, int steps,
                             RealOf<T> residual) {
  if (team.is_spare || team.lane != 0) return;
  report.steps[system] = steps;
  report.residual[system] = residual;
}

template <class T>
struct Solve {
  using R = RealOf<T>;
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
      int steps = 0;
      bool is_accurate;
      while (true) {
        r = a.residual(b, x);
        is_accurate = a.is_accurate(size, modulus(x), modulus(r));
        const bool goes_on = is_wanted && !is_accurate && steps < kMostSteps;
        if (!team.any_in_block(goes_on)) break;
        const T correction = inverse.solve(r);
        if (goes_on) x = x + correction;
        steps += goes_on;
      }
      const R residual = a.relative(modulus(r) / a.row_scale, given);
      if (!team.is_spare) entry = x * a.column_scale;
      store(report, team, team.member * vectors.columns + column,
            is_wanted && is_accurate ? steps : kDeclined, residual);
    }
  }
};

template <class T>
struct Invert {
  using R = RealOf<T>;

  Piece<const T> matrices;
  Piece<T> inverses;
  Report<T> report;

  __device__ void operator()(Team<T>& team) const {
    SmallMatrix<T> a(team, matrices[team.member]);
    a.equilibrate();
    const SmallInverse<T> inverse(a);
    const auto probe = a.probe(inverse);
    const bool is_accurate = a.is_accurate(probe.p, inverse.bound(probe.p), probe.r);
    store(report, team, team.member, probe.is_clear && is_accurate ? 0 : kDeclined,
          a.relative(probe.r, probe.p));

    const R* scales = team.share(a.column_scale);
    if (team.is_spare) return;
    for (int i = 0; i < a.n; ++i) {
      inverses[team.member][i * a.n + a.lane] = inverse.in_column(i) * (scales[i] * a.row_scale);
    }
  }
};

template <class T>
struct Cholesky {
  using R = RealOf<T>;

  bool lower;
  Piece<const T> matrices;
  Piece<T> factors;
  Report<T> report;

  __device__ void operator()(Team<T>& team) const {
    SmallMatrix<T> a(team, matrices[team.member]);
    a.scale_symmetrically();
    T* own = a.row(a.lane);
    bool is_hermitian = true;
    for (int j = 0; j <= a.lane; ++j) {
      const T mirrored = conjugated(a.row(j)[a.lane]);
      is_hermitian = is_hermitian && modulus(own[j] - mirrored) <= 128 * kEpsilon<R>;
      if (!lower) own[j] = mirrored;
    }
    is_hermitian = team.all(is_hermitian);
    const auto probe = a.probe(SmallCholesky<T>(a));
    store(report, team, team.member, is_hermitian && probe.is_clear ? 0 : kDeclined,
          a.relative(probe.r, probe.p));

    const R* scales = team.share(1 / a.row_scale);
    if (team.is_spare) return;
    for (int i = 0; i < a.n; ++i) {
      factors[team.member][i * a.n + a.lane] =
          lower ? a.row(i)[a.lane] * scales[i] : conjugated(own[i]) * scales[a.lane];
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

JAX_SLA_FOR_EACH_DTYPE(Fused);

}  // namespace jax_sla::gpu
