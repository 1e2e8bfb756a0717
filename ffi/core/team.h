// A team is the set of threads that solve one pack of systems together: one thread with SIMD
// lanes on a CPU, or a thread block on a GPU. Code written over a team may be run by all of its
// threads at once. Each then has its own copy of every scalar, and arrays change only inside these
// calls, which all end in a barrier:
//
//   team.for_each(n, body)   body(i) for each i below n, in any order and on any thread
//   team.sum(n, term)        the sum of term(i), likewise; every thread gets the same result
//   team.single(body)        body(), on one thread
//
// A sum may be of any type that has a `+`, and a zero that `{}` makes.
#pragma once

#include "core/number.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// Two sums from one pass.
template <class A, class B>
struct Both {
  A first;
  B second;

  JAX_SLA_INLINE Both operator+(Both other) const {
    return {first + other.first, second + other.second};
  }
};
template <class A, class B>
Both(A, B) -> Both<A, B>;

// The largest magnitude in an array, or NaN if it holds anything that is not finite.
template <class Team, class P>
Real<P> peak_of(const Team& team, int64_t n, const P* values) {
  return team
      .sum(n,
           [=](int64_t i) {
             Peak<P> peak;
             peak.add(values[i]);
             return peak;
           })
      .value();
}

template <class Team, class P>
Real<P> norm_of(const Team& team, int64_t n, const P* values) {
  return square_root(team.sum(n, [=](int64_t i) { return squared_modulus(values[i]); }));
}

template <class Team, class P>
void set_to_zero(const Team& team, int64_t n, P* values) {
  team.for_each(n, [=](int64_t i) { values[i] = P{}; });
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
