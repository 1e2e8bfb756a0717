// Reads the operands of a solve whose indices are known only at run time.
#pragma once

#include "calls/solve_call.h"
#include "cpu/traced_indices.h"

namespace jax_sla {

inline TracedJob traced_job(const SolveCall& call, const Input& indices) {
  const int64_t count = length_of(call.values);
  TracedJob job{
      call.layout(),
      static_cast<int32_t*>(checked("indices", indices, call.values, 2 * count, ffi::S32)),
      count,
      ranged<int32_t>(call.attributes, "rows", 0, INT32_MAX),
      ranged<int32_t>(call.attributes, "columns", 0, INT32_MAX),
      dtype_of(call.values)};
  call.fill(job, job.rows, job.columns);
  return job;
}

}  // namespace jax_sla
