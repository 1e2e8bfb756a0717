// The few operations that mix the lanes of a pack.
#pragma once

#include <utility>

#include "core/number.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Picks lanes of a followed by b.
template <int... kPick, class X>
#if JAX_SLA_ON_GPU  // which has no vectors
JAX_SLA_INLINE X shuffle(X a, X b);
#else
JAX_SLA_INLINE X shuffle(X a, X b) {
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(a, b, kPick...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){kPick...});
#endif
}
#endif

template <int kDistance, class X, int... kLane>
JAX_SLA_INLINE X partners(X x, std::integer_sequence<int, kLane...>) {
  return shuffle<(kLane ^ kDistance)...>(x, x);
}

// Combines all lanes of a real or integer pack, in pairs.
template <int kDistance = 1, class X, class Combine>
JAX_SLA_INLINE auto fold(X x, const Combine& combine) {
  if constexpr (kDistance < kLanes<X>) {
    const X other = partners<kDistance>(x, std::make_integer_sequence<int, kLanes<X>>{});
    return fold<2 * kDistance>(combine(x, other), combine);
  } else {
    return lane(x, 0);
  }
}

template <class M>
JAX_SLA_INLINE bool any_lane(M mask) {
  return fold(mask, [](M a, M b) { return a | b; }) != 0;
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
