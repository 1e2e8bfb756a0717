// One call of the CPU's direct kernels, and how it is spread over lanes and threads.
#pragma once

#include <optional>

#include "core/batch_layout.h"
#include "core/checks/tolerances.h"
#include "core/dense/view.h"
#include "core/direct/structure.h"
#include "core/dtype.h"
#include "core/solutions.h"
#include "cpu/dense/lapack_threads.h"
#include "cpu/instruction_sets.h"
#include "cpu/threads.h"

namespace jax_sla {

// For each member. A singular one gets 0 and minus infinity, and other failures NaN.
struct Determinants {
  void *sign = nullptr, *log_size = nullptr;
  Status* status = nullptr;
  bool* pivoted = nullptr;
  void* error = nullptr;      // of the determinant or its gradient, whichever is worse
  void* gradient = nullptr;   // of log det, for each value; null if it is not wanted
  bool is_order_odd = false;  // whether the plan's permutations change the sign
  bool needs_review = true;   // false for the runs that `review_determinants` makes itself
};

// One call: factor and store; or solve, or find determinants, with a stored factor or a new one.
struct DirectJob {
  Plan plan;
  Structure structure;
  DType dtype;
  BatchLayout layout;
  const void* values;
  StoredFactors stored_factor = {}, factor_to_store = {};
  const void* b = nullptr;
  Solutions solutions = {};
  bool transpose = false;
  FailureFill failure_fill = FailureFill::kNan;
  Determinants determinants = {};
  // In b and x, so many systems in a row are the columns of one row-major matrix.
  int64_t side_by_side = 1;
  // A dense solve may have only one triangle of its values as the matrix.
  std::optional<Triangle> triangle = {};

  bool is_large() const { return !plan.is_dense() && plan.size() >= kLeastLargeOrder; }
};

// The last is for dense matrices: members while they are factored, and columns in the solves.
enum class LanesHold { kNothing, kMembers, kColumns, kMembersThenColumns };

struct DirectSchedule {
  LanesHold lanes_hold;
  int member_workers;
  int column_workers;  // for each member worker
  LapackTurn::Kind lapack = LapackTurn::kNone;
  int panel_workers = 1;  // for each member worker that takes one sparse matrix at a time
  double bytes = 0;       // of all workspaces
  // If there are any, only these members are taken, with pivoting, and `bytes` is their limit.
  std::span<const int64_t> to_pivot = {};
};

// x <- A^-1 x or A^-T x, unchecked, for one sparse factor and a vector in the order of its pivots.
struct OneSolve {
  const Plan& plan;
  Structure structure;
  DType dtype;
  const void* factor;
  void* x;
  bool transpose;
};

// Finds the quickest schedule within `memory` bytes of workspace. It throws TooLarge if even
// one lane on one thread does not fit.
Scheduled<DirectSchedule> choose_schedule(const DirectJob& job, const Threads& threads,
                                          double memory);

// Runs the job to its end within `memory` bytes of workspace: first on static pivots, then with
// pivoting for the systems that need it, and last the `FailureFill` of those that failed.
void run_direct(const DirectJob& job, const Threads& threads, double memory);

}  // namespace jax_sla
