// Solves whose indices are known only at run time. They are checked and analysed in each call,
// once for each run of neighbouring members that have the same ones.
#pragma once

#include <functional>

#include "core/batch_layout.h"
#include "core/dtype.h"
#include "core/solutions.h"
#include "cpu/threads.h"

namespace jax_sla {

struct TracedJob {
  BatchLayout layout;
  const int32_t* indices;  // for each matrix, all rows and then all columns
  int64_t value_count;
  int32_t rows, columns;
  DType dtype;
  const void* b = nullptr;
  Solutions solutions = {};
  bool transpose = false;
  FailureFill failure_fill = FailureFill::kNan;
};

// Gives the job of one run the right-hand sides and results of the whole call.
template <class Job>
void copy_request(const TracedJob& from, Job& to) {
  to.b = from.b;
  to.solutions = from.solutions;
  to.transpose = from.transpose;
  to.failure_fill = from.failure_fill;
}

// Members with one valid pattern, and the bytes of workspace that they may use.
struct PatternRun {
  BatchLayout layout;
  std::span<const int32_t> row, column;
  double memory;
};

// Calls `solve` for each run. Members with an index outside the shape get Status::kInvalidIndex.
void for_each_pattern(const TracedJob& job, const Threads& threads, double memory,
                      const std::function<void(const PatternRun&)>& solve);

}  // namespace jax_sla
