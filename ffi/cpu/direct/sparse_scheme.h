// What the sparse schemes of a `CheckedFactor` share: the scaled matrix, and the factor's storage.
#pragma once

#include "core/checks/probe.h"
#include "core/direct/scaled_matrix.h"
#include "core/direct/stored_scales.h"
#include "cpu/interleave.h"
#include "cpu/memory.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class M>
void load_matrices(const void* buffer, const int64_t* rows, const ScaledMatrix<M>& matrix) {
  const int64_t count = matrix.plan().value_count();
  const LaneArrays<M> values(buffer, count, rows);
  matrix.load([&](const auto& put) { values.read(count, put); });
}

template <class M>
Findings<M> load_and_scale(const void* buffer, const int64_t* rows, ScaledMatrix<M>& matrix) {
  load_matrices(buffer, rows, matrix);
  matrix.choose_scales();
  return matrix.scale();
}

template <class M, class Scaled = ScaledMatrix<M>>
class SparseScheme {
 public:
  using Matrix = Scaled;

  SparseScheme(const Plan& plan, Structure structure, Arena& arena)
      : plan_(plan),
        structure_(structure),
        size_(factor_size(plan, structure)),
        arena_(arena),
        matrix_(plan, structure, arena) {}

  const Matrix& matrix() const { return matrix_; }

  Findings<M> load(const void* values, const int64_t* rows, bool /*will_factor*/) {
    return load_and_scale(values, rows, matrix_);
  }

  // A single lane has the stored layout already, and is used in place.
  void adopt(const LaneArrays<M>& stored) {
    if constexpr (kLanes<M> == 1) factor_ = stored.only_array();
  }

  void store(const LaneArrays<M>& stored, Mask<M> sound) const {
    stored.write(size_, [=, factor = factor_](int64_t k) { return select(sound, factor[k], M{}); });
  }

  // In the caller's order. Returns how many numbers they take.
  int64_t store_scales(const LaneArrays<M>& stored) const {
    const int64_t n = plan_.size(), axes = structure_ == Structure::kGeneral ? 2 : 1;
    for (int axis = 0; axis < axes; ++axis) {
      stored.from(axis * n).write(n, [lines = matrix_.rows(axis)](int64_t i) {
        const int32_t at = lines.position[i];
        return from_real<M>(StoredScale<Real<M>>{lines.scale[at], lines.weight[at]}.packed());
      });
    }
    return axes * n;
  }

  void recall(const LaneArrays<M>& stored) {
    if constexpr (kLanes<M> > 1) {
      stored.read(size_, [factor = storage()](int64_t k, M value) { factor[k] = value; });
    }
  }

 protected:
  M* storage() { return factor_ ? factor_ : factor_ = arena_.take<M>(size_); }

  const Plan& plan_;
  Structure structure_;
  int64_t size_;
  Arena& arena_;
  Matrix matrix_;
  M* factor_ = nullptr;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
