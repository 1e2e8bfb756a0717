// The operands and results that the CPU's and the GPU's solve handlers share.
#pragma once

#include <utility>

#include "calls/buffers.h"
#include "core/direct/structure.h"
#include "core/solutions.h"

namespace jax_sla {

// A result of this length for each member of `model`'s batch, and the report on it.
inline Solutions solutions_of(const ffi::RemainingRets& results, const Input& model, int64_t length,
                              ffi::DataType dtype) {
  const auto result = [&](size_t k, int64_t count, ffi::DataType type) {
    return checked("a result", *required(results.get<Input>(k)), model, count, type);
  };
  return {result(0, length, dtype),
          static_cast<Status*>(result(1, 1, ffi::S32)),
          static_cast<int32_t*>(result(2, 1, ffi::S32)),
          result(3, 1, ffi::ToReal(dtype)),
          static_cast<bool*>(result(4, 1, ffi::PRED)),
          result(5, 1, ffi::ToReal(dtype))};
}

// For each member of `values`, a tag and room for a factor of this size.
inline StoredFactors factors_of(const Input& numbers, const Input& tags, const Input& values,
                                int64_t size) {
  const int64_t stride = std::max(length_of(numbers), size + StoredFactors::kEstimates);
  return {checked("the factor", numbers, values, stride),
          static_cast<FactorTag*>(checked("the factor's tag", tags, values, 2, ffi::S32)), stride};
}

inline FailureFill failure_fill_of(const ffi::Dictionary& attributes) {
  return ranged(attributes, "failure_fill", FailureFill::kNan, FailureFill::kNanUnlessZero);
}

// What every solve handler is given.
struct SolveCall {
  Input b, values;
  ffi::RemainingRets results;
  ffi::Dictionary attributes;

  bool transpose() const { return flag(attributes, "transpose"); }
  BatchLayout layout() const { return layout_of(b, values, attributes); }

  // Sets the fields that all solve jobs have, for a matrix of this shape before any transposition.
  template <class Job>
  void fill(Job& job, int64_t rows, int64_t columns) const {
    if (transpose()) std::swap(rows, columns);
    const ffi::DataType dtype = values.element_type();
    job.b = checked("b", b, b, rows, dtype);
    job.solutions = solutions_of(results, b, columns, dtype);
    job.transpose = transpose();
    job.failure_fill = failure_fill_of(attributes);
  }
};

}  // namespace jax_sla
