// The outcome for one system.
#pragma once

#include <cstdint>

namespace jax_sla {

// The values of `jax_sla.Status`, and three that no solve reports.
enum class Status : int32_t {
  kRunning = -3,
  kHasNoFactor = -2,    // not even with pivoting; reported as kSingular
  kNeedsPivoting = -1,  // reported as kBreakdown, if a GPU has no room for that
  kSuccess = 0,
  kPrecisionLimit = 1,
  kMaxIterations = 2,
  kBreakdown = 3,
  kSingular = 4,
  kNotPositiveDefinite = 5,
  kNotSymmetric = 6,
  kNonFinite = 7,
  kInvalidIndex = 8,
  kIllConditioned = 9,
};

}  // namespace jax_sla
