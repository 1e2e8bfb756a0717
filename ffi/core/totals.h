// The totals that a pass over an array gathers. Each has a `+` and a zero, so a team can sum it.
#pragma once

#include "core/number.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Two sums from one pass.
template <class A, class B>
struct Both {
  A first;
  B second;

  Both() = default;
  JAX_SLA_INLINE Both(A a, B b) : first(a), second(b) {}

  JAX_SLA_INLINE Both operator+(Both other) const {
    return {first + other.first, second + other.second};
  }
};

// The largest of sizes that are not NaN.
template <class X>
struct Largest {
  X value{};

  JAX_SLA_INLINE void add(X size) { value = larger(value, size); }
  JAX_SLA_INLINE Largest operator+(Largest other) const { return {larger(value, other.value)}; }
};

// The largest magnitude seen, or NaN once anything was not finite.
template <class P>
class Peak {
 public:
  JAX_SLA_INLINE void add(P value) {
    largest_ = larger(largest_, magnitude(value));
    taint_ += taint(value);
  }
  JAX_SLA_INLINE Peak operator+(Peak other) const {
    other.largest_ = larger(largest_, other.largest_);
    other.taint_ += taint_;
    return other;
  }
  JAX_SLA_ANYWHERE Real<P> value() const { return largest_ + taint_; }

 private:
  Real<P> largest_{}, taint_{};
};

template <class P>
JAX_SLA_INLINE Peak<P> peak_at(P value) {
  Peak<P> peak;
  peak.add(value);
  return peak;
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
