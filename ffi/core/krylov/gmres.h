// GMRES (Saad and Schultz), preconditioned on the right so that it minimises the true residual.
// Modified Gram-Schmidt makes it backward stable. Each restart is a cycle.
#pragma once

#include "core/krylov/cycle.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P>
class Gmres {
  using X = Real<P>;

 public:
  template <class Memory>
  JAX_SLA_ANYWHERE Gmres(int64_t n, int64_t restart, Memory& memory)
      : restart_(restart),
        stride_(n | 1),  // odd, so that the vectors do not share cache sets
        basis_(memory.template take<P>(restart * stride_)),
        z_(memory.template take<P>(n)),
        triangle_(memory.template take<P>(restart * (restart + 1) / 2)),
        rotations_(memory.template take<Rotation>(restart)),
        weights_(memory.template take<P>(restart)) {}

  template <class Team, class System>
  JAX_SLA_ANYWHERE void run(const Team& team, const System& system, P* r, P* d,
                            Cycle<X>& cycle) const {
    const Pointwise<P> scale = system.preconditioner.pointwise();
    const int64_t n = system.matrix.rows;
    P *z = z_, *w = r;
    X w_norm = cycle.residual_norm, remainder = w_norm, longest{};

    const Mask<X> moves = cycle.active;
    int64_t j = 0;
    for (; j < restart_ && cycle.is_running(); ++j) {
      P *v = basis(j), *column = triangle(j);
      team.for_each(n, [=, active = cycle.active, unit = reciprocal(w_norm)](int64_t i) {
        const P entry = v[i] = select(active, w[i] * unit, P{});
        z[i] = scale(i, entry);
      });
      system.preconditioner.complete(team, v, z);
      const auto [pivot, square] = next_column(team, system.matrix, j, w);
      w_norm = square_root(square.second);

      // The rotation that takes (pivot, |w|) to (length, 0). If that is rounding noise beside the
      // whole column, A M is singular on this Krylov space.
      const X length = square_root(squared_modulus(pivot) + square.second);
      const X noise = Limits<P>::epsilon() * square_root(square.first);
      const X inverse = reciprocal(select(length > noise, length, X{}));
      const Mask<X> stepping = cycle.admit(inverse + taint(length));
      // The triangle's diagonal entries lie between its extreme singular values.
      longest = larger(length, longest);
      cycle.condition = larger(select(stepping, longest * inverse, X{}), cycle.condition);
      const Rotation rotation{pivot * inverse, w_norm * inverse};
      team.single([&] {
        for (int64_t k = 0; k < j; ++k) column[k] = select(stepping, column[k], P{});
        column[j] = from_real<P>(select(stepping, inverse, X{}));
        rotations_[j] = rotation;
        weights_[j] = select(stepping, conjugate(rotation.cosine) * remainder, P{});
      });
      remainder = -rotation.sine * remainder;
      cycle.count(magnitude(remainder), kLeastRestartedGain<P>);
    }
    combine(team, n, j, w);
    system.preconditioner.apply(team, w, z);
    team.for_each(n, [=](int64_t i) { d[i] = select(moves, d[i] + z[i], d[i]); });
  }

 private:
  // (a, b) becomes (conj(cosine) a + sine b, cosine b - sine a).
  struct Rotation {
    P cosine;
    X sine;
  };

  JAX_SLA_ANYWHERE P* basis(int64_t j) const { return basis_ + j * stride_; }
  // Column j of the rotated Hessenberg matrix, with the reciprocal of its diagonal entry.
  JAX_SLA_ANYWHERE P* triangle(int64_t j) const { return triangle_ + j * (j + 1) / 2; }

  // Orthogonalises w = A z, and rotates its coefficients into column j. Returns the diagonal entry,
  // the coefficients' sum of squares and |w|^2. Each pass subtracts one vector and meets the next.
  template <class Team, class Matrix>
  JAX_SLA_ANYWHERE Both<P, Both<X, X>> next_column(const Team& team, const Matrix matrix, int64_t j,
                                                   P* w) const {
    const int64_t n = matrix.rows;
    P coefficient = team.sum(n, [=, z = z_, first = basis(0)](int64_t i) {
      const P product = w[i] = matrix.row_times(i, z);
      return inner(first[i], product);
    });
    P carried = coefficient;
    X square = squared_modulus(coefficient);
    for (int64_t k = 0; k < j; ++k) {
      coefficient = team.sum(n, [=, last = basis(k), next = basis(k + 1)](int64_t i) {
        const P rest = w[i] = minus_product(w[i], last[i], coefficient);
        return inner(next[i], rest);
      });
      square += squared_modulus(coefficient);
      const auto [cosine, sine] = rotations_[k];
      const P settled = inner(cosine, carried) + coefficient * sine;
      team.single([&] { triangle(j)[k] = settled; });
      carried = cosine * coefficient - carried * sine;
    }
    const X w_square = team.sum(n, [=, last = basis(j)](int64_t i) {
      return squared_modulus(w[i] = minus_product(w[i], last[i], coefficient));
    });
    return {carried, {square, w_square}};
  }

  // Solves the triangle for the weights, and sums the basis with them.
  template <class Team>
  JAX_SLA_ANYWHERE void combine(const Team& team, int64_t n, int64_t count, P* total) const {
    P* weights = weights_;
    team.single([&] {
      for (int64_t j = count; j-- > 0;) {
        const P* column = triangle(j);
        weights[j] = weights[j] * column[j];
        for (int64_t k = 0; k < j; ++k)
          weights[k] = minus_product(weights[k], column[k], weights[j]);
      }
    });
    team.for_each(n, [=, basis = basis_, stride = stride_](int64_t i) {
      P sum{};
      for (int64_t j = 0; j < count; ++j)
        sum = plus_product(sum, basis[j * stride + i], weights[j]);
      total[i] = sum;
    });
  }

  int64_t restart_, stride_;
  P *basis_, *z_, *triangle_;
  Rotation* rotations_;
  P* weights_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
