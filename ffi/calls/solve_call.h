// The operands and results that the CPU's and the GPU's solve handlers share.
#pragma once

#include <utility>

#include "calls/buffers.h"
#include "core/direct/structure.h"
#include "core/solutions.h"

namespace jax_sla {

// A result of this length for each member of `model`'s batch, and the report on it.
inline Solutions solutions_of(const Call& call, const Input& model, int64_t length,
                              ffi::DataType dtype) {
  return {call.result(0, model, length, dtype),
          static_cast<Status*>(call.result(1, model, 1, ffi::S32)),
          static_cast<int32_t*>(call.result(2, model, 1, ffi::S32)),
          call.result(3, model, 1, ffi::ToReal(dtype)),
          static_cast<bool*>(call.result(4, model, 1, ffi::PRED)),
          call.result(5, model, 1, ffi::ToReal(dtype))};
}

// For each member of `values`, a tag and room for so many numbers.
inline StoredFactors factors_of(const Input& numbers, const Input& tags, const Input& values,
                                int64_t size) {
  const int64_t stride = std::max(length_of(numbers), size);
  return {checked("the factor", numbers, values, stride),
          static_cast<FactorTag*>(checked("the factor's tag", tags, values, 2, ffi::S32)), stride};
}

inline FailureFill failure_fill_of(const Call& call) {
  return call.ranged("failure_fill", FailureFill::kNan, FailureFill::kNanUnlessZero);
}

// Sets the fields that all solve jobs have, for a matrix of this shape before any transposition.
// The first operand of every solve is b.
template <class Job>
void read_solve(const Call& call, const Input& values, int64_t rows, int64_t columns, Job& job) {
  const Input b = call.operand(0);
  job.transpose = call.flag("transpose");
  if (job.transpose) std::swap(rows, columns);
  job.b = checked("b", b, b, rows, values.element_type());
  job.solutions = solutions_of(call, b, columns, values.element_type());
  job.failure_fill = failure_fill_of(call);
}

}  // namespace jax_sla
