// Reads the operands of a solve whose indices are known only at run time.
#pragma once

#include "calls/solve_call.h"
#include "cpu/traced_indices.h"

namespace jax_sla {

inline TracedJob traced_job(const Call& call, const Input& values, const Input& indices) {
  const int64_t count = length_of(values);
  TracedJob job{call.layout(call.operand(0), values),
                static_cast<int32_t*>(checked("indices", indices, values, 2 * count, ffi::S32)),
                count,
                call.ranged<int32_t>("rows"),
                call.ranged<int32_t>("columns"),
                dtype_of(values)};
  read_solve(call, values, job.rows, job.columns, job);
  return job;
}

}  // namespace jax_sla
