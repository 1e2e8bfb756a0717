#pragma once

#include <cstdint>

namespace jax_sla {

// The values of `jax_sla.Status`, and one that never leaves a kernel.
enum class Status : int32_t {
  kNeedsPivoting = -1,
  kSuccess = 0,
  kPrecisionLimit = 1,
  kMaxIterations = 2,
  kBreakdown = 3,
  kSingular = 4,
  kNotPositiveDefinite = 5,
  kNotSymmetric = 6,
  kNonFinite = 7,
  kInvalidIndex = 8,
};

}  // namespace jax_sla
