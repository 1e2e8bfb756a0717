// One call of the CPU's Krylov kernel, and how it is spread over lanes and threads.
#pragma once

#include "core/batch_layout.h"
#include "core/dtype.h"
#include "core/krylov/options.h"
#include "core/solutions.h"
#include "cpu/instruction_sets.h"
#include "cpu/krylov/slices.h"
#include "cpu/threads.h"

namespace jax_sla {

// One call: set a preconditioner up and store it, solve with a stored one, or do both.
struct KrylovJob {
  RowPlan plan;
  KrylovOptions options;
  DType dtype;
  BatchLayout layout;
  const void* values;
  const void* stored_state = nullptr;
  void* state_to_store = nullptr;
  const void* b = nullptr;
  const void* first_guess = nullptr;
  Solutions solutions = {};
  bool transpose = false;
  FailureFill failure_fill = FailureFill::kNan;

  // The lengths of b and x.
  int64_t rows() const { return plan.rows(transpose).size(); }
  int64_t columns() const { return plan.rows(!transpose).size(); }

  // Whether `FoldedCg` may suit its matrices.
  bool can_fold() const {
    return b && options.recurrence == Recurrence::kCg && options.preconditioner.is_diagonal() &&
           plan.plain.column.data() == plan.transposed.column.data();
  }
};

// What the SIMD lanes hold.
enum class KrylovLanes { kNothing, kSystems, kRows };

struct KrylovSchedule {
  KrylovLanes lanes_hold;
  int workers;
  int team_size;                  // for each worker
  Slices slices, adjoint_slices;  // if the lanes hold rows
  double bytes = 0;               // of all workspaces
};

// Finds the quickest schedule within `memory` bytes of workspace. It throws TooLarge if even
// one lane on one thread does not fit.
Scheduled<KrylovSchedule> choose_schedule(const KrylovJob& job, const Threads& threads,
                                          double memory);

// Runs the job to its end within `memory` bytes of workspace, or throws TooLarge.
void run_krylov(const KrylovJob& job, const Threads& threads, double memory);

}  // namespace jax_sla
