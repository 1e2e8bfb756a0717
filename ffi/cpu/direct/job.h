#pragma once

#include "core/direct/structure.h"
#include "core/dtype.h"
#include "core/solutions.h"
#include "cpu/batch_layout.h"
#include "cpu/dense/lapack_threads.h"

namespace jax_sla {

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
  LapackTurn::Kind lapack = LapackTurn::kNone;
  int panel_workers = 1;  // for each member worker, if the plan is blocked
};

}  // namespace jax_sla
