// A fixed pseudo-random sequence in [0, 1), for probes. A regular one could be cancelled exactly by
// a matrix with small integer entries.
#pragma once

#include "core/number.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P>
JAX_SLA_INLINE Float<P> irregular(int64_t i) {
  const uint32_t mixed = static_cast<uint32_t>(i + 1) * 0x9e3779b9u;
  return static_cast<Float<P>>((mixed ^ mixed >> 15) * 0x2c1b3c6du >> 8) * Float<P>{0x1p-24};
}

// For item i of a team's arrays. A team whose lanes hold the rows of one system has its own.
template <class P, class Team>
JAX_SLA_INLINE Real<P> irregular(const Team&, int64_t i) {
  return splat<Real<P>>(irregular<P>(i));
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
