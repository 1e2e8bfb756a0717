// One call of a dense routine on the CPU, and how it is spread over lanes and threads.
#pragma once

#include "core/batch_layout.h"
#include "core/dtype.h"
#include "core/solutions.h"
#include "cpu/dense/lapack_threads.h"
#include "cpu/instruction_sets.h"
#include "cpu/threads.h"

namespace jax_sla {

// `_dense/routines.py` says what each does. RQ routines are QR routines with `is_rq`.
// clang-format off
enum class DenseRoutine {
  kGetrf, kGetrs, kGetri, kPotrf, kPotrs, kTrtrs, kGeqrf, kOrgqr, kOrmqr, kHetrf, kHetrs,
  kQr, kInv, kCholesky,
};
// clang-format on

inline constexpr int32_t kInvalidPivots = -2;

// One call. Matrices are row-major, and each routine reads only the fields that concern it.
struct DenseJob {
  DenseRoutine routine;
  DType dtype;
  BatchLayout layout;
  int64_t rows, columns;
  const void* a;
  const int32_t* pivots = nullptr;
  const void* tau = nullptr;
  int64_t reflectors = 0;
  int64_t width = 0;  // of Q

  const void* b = nullptr;
  int64_t b_length = 0, b_count = 0;  // each system has so many vectors: its columns, or rows
  bool on_the_right = false;          // then they are rows

  bool is_rq = false, lower = false, unit_diagonal = false;
  bool transpose = false, conjugate = false, adjoint = false;

  void* result = nullptr;
  void* second_result = nullptr;  // tau, or the right factor
  int32_t* new_pivots = nullptr;
  int32_t* info = nullptr;
  Solutions report = {};  // its `x` is `result`
  FailureFill failure_fill = FailureFill::kNan;
};

// A task is one group of matrices, with up to `systems_per_task` right-hand sides for each.
struct DenseSchedule {
  bool uses_lanes;
  int workers;
  int64_t systems_per_task;
  LapackTurn::Kind lapack = LapackTurn::kNone;
};

// Finds the quickest schedule within `memory` bytes of workspace. It throws TooLarge if even
// one matrix on one thread does not fit.
Scheduled<DenseSchedule> choose_schedule(const DenseJob& job, const Threads& threads,
                                         double memory);

// Runs the job to its end, in at most `memory` bytes of workspace.
void run_dense(const DenseJob& job, const Threads& threads, double memory);

}  // namespace jax_sla
