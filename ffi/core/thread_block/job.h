// One call on a GPU. It travels as a kernel's argument, and every pointer is to device memory.
#pragma once

#include "core/checks/extra_precision.h"
#include "core/direct/structure.h"
#include "core/dtype.h"
#include "core/krylov/options.h"
#include "core/solutions.h"
#include "core/thread_block/plan.h"

namespace jax_sla {

// From an index along some of the batch axes to a row of a buffer.
struct Strides {
  static constexpr int kMostAxes = 4;
  struct {
    int64_t extent = 1, stride = 0;
  } axes[kMostAxes];  // innermost first

  constexpr int64_t operator()(int64_t index) const {
    int64_t offset = 0;
    for (const auto& axis : axes) {
      if (index < axis.extent) return offset + index * axis.stride;
      offset += index % axis.extent * axis.stride;
      index /= axis.extent;
    }
    return offset;
  }
};

// As in `BatchLayout`: each member has a matrix, and each of its columns is a system.
struct ThreadBlockLayout {
  int64_t members = 1, columns = 1;
  Strides matrix, member_offset, column_offset;

  constexpr int64_t systems() const { return members * columns; }
  constexpr int64_t system(int64_t member, int64_t column) const {
    return member_offset(member) + column_offset(column);
  }
};

// Makes a factor or a preconditioner's set-up and stores it, solves with a stored one, or does
// both.
struct ThreadBlockJob {
  ThreadBlockPlan plan;
  DType dtype;
  ThreadBlockLayout layout;
  Structure structure = Structure::kGeneral;
  KrylovOptions options = {};
  bool transpose = false;
  FailureFill failure_fill = FailureFill::kNan;
  const void *values = nullptr, *b = nullptr, *first_guess = nullptr;
  const void* stored = nullptr;  // a preconditioner's set-up
  void* to_store = nullptr;
  StoredFactors factors = {};  // which a solve reads, and any other job writes
  Solutions solutions = {};

  // An empty b may be null.
  constexpr bool solves() const { return solutions.status != nullptr; }

  constexpr int64_t factor_size() const {
    return plan.triangle_size() * (structure == Structure::kGeneral ? 2 : 1);
  }
};

inline namespace JAX_SLA_TARGET {

// The sum of the input values of entry k, with its rounding error.
template <class T>
JAX_SLA_INLINE PreciseSum<T> sum_of_duplicates(const ThreadBlockPlan& plan, const T* values,
                                               int64_t k) {
  int32_t at = plan.source_start[k];
  const int32_t end = plan.source_start[k + 1];
  PreciseSum<T> sum{at < end ? values[plan.sources[at]] : T{}};
  while (++at < end) add_duplicate(sum.high, sum.low, values[plan.sources[at]]);
  return sum;
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
