// A team is the set of threads that solve one pack of systems together: one thread with SIMD
// lanes on a CPU, or a thread block on a GPU. Code written over a team may be run by all of its
// threads at once. Each then has its own copy of every scalar, and arrays change only inside these
// calls, which all end in a barrier:
//
//   team.for_each(n, body)   body(i) for each i below n, in any order and on any thread
//   team.sum(n, term)        the sum of term(i), likewise; every thread gets the same result
//   team.single(body)        body(), on one thread
//
// A sum may be of any type that has a `+`, and a zero that `{}` makes. The checks of a direct solve
// use two more:
//
//   tally<T>(team, n, body)  the sum of totals that start as T{}, and that body(total, i) adds to
//   team.any(mask)           whether it holds in any lane, so that all take a branch together
#pragma once

#include "core/across_lanes.h"
#include "core/totals.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// One thread, and plain loops.
struct Alone {
  template <class Body>
  JAX_SLA_INLINE void for_each(int64_t n, const Body& body) const {
    for (int64_t i = 0; i < n; ++i) body(i);
  }
  template <class Body>
  JAX_SLA_INLINE void for_own(int64_t n, const Body& body) const {
    for_each(n, body);
  }
  template <class Term>
  JAX_SLA_INLINE auto sum(int64_t n, const Term& term) const {
    decltype(term(0)) total{};
    for (int64_t i = 0; i < n; ++i) total = total + term(i);
    return total;
  }
  template <class Body>
  JAX_SLA_INLINE void single(const Body& body) const {
    body();
  }
  template <class T>
  JAX_SLA_INLINE T merge(T own) const {
    return own;
  }
  template <class M>
  JAX_SLA_INLINE bool any(M mask) const {
    return any_lane(mask);
  }
};

// `for_own` visits this thread's share with no barrier, and `merge` adds up what all threads give.
template <class T, class Team, class Body>
JAX_SLA_INLINE T tally(const Team& team, int64_t n, const Body& body) {
  T total{};
  team.for_own(n, [&](int64_t i) { body(total, i); });
  return team.merge(total);
}

// The largest magnitude in an array, or NaN if it holds anything that is not finite.
template <class Team, class Array>
JAX_SLA_ANYWHERE auto peak_of(const Team& team, int64_t n, Array values) {
  return team.sum(n, [=](int64_t i) { return peak_at(values[i]); }).value();
}

template <class Team, class P>
JAX_SLA_ANYWHERE Real<P> norm_of(const Team& team, int64_t n, const P* values) {
  return square_root(team.sum(n, [=](int64_t i) { return squared_modulus(values[i]); }));
}

template <class Team, class Array>
JAX_SLA_ANYWHERE void set_to_zero(const Team& team, int64_t n, Array values) {
  team.for_each(n, [=](int64_t i) { values[i] = std::remove_reference_t<decltype(values[i])>{}; });
}

template <class Team, class From, class To>
JAX_SLA_ANYWHERE void copy_each(const Team& team, int64_t n, From from, To to) {
  team.for_each(n, [=](int64_t i) { to[i] = from[i]; });
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
