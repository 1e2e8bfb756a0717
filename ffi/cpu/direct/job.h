#pragma once

#include "core/direct/structure.h"
#include "core/status.h"
#include "cpu/batch_layout.h"
#include "cpu/dtype.h"

namespace jax_sla {

// What a failed system's x holds. The values are shared with `_sparse/failure.py`.
enum class FailureFill : int32_t {
  kNan = 0,
  kLastIterate = 1,
  kNanUnlessZero = 2,  // for derivatives: a zero right-hand side gives zero whatever A is
};

// Buffers for each system of a batch; x has rows of n numbers, and `residual` is real.
struct Solutions {
  void* x;
  Status* status;
  int32_t* iterations;
  void* residual;
  bool* pivoted;
};

// One call: factor and store, solve with a stored factor, or factor and solve.
struct DirectJob {
  Plan plan;
  Structure structure;
  DType dtype;
  BatchLayout layout;
  const void* values;
  const void* stored_factor = nullptr;
  void* factor_to_store = nullptr;
  const void* b = nullptr;
  Solutions solutions = {};
  bool transpose = false;
  FailureFill failure_fill = FailureFill::kNan;
};

// A stored factor is followed by one number, its Status.
inline int64_t stored_factor_size(const Plan& plan, Structure structure) {
  return factor_size(plan, structure) + 1;
}

enum class LanesHold { kNothing, kMembers, kColumns };

struct DirectSchedule {
  LanesHold lanes_hold;
  int member_workers;
  int column_workers;  // for each member worker
};

}  // namespace jax_sla
