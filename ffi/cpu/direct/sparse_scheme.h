// What the sparse schemes of a `CheckedFactor` share: the scaled matrix, and the factor's storage.
#pragma once

#include "core/checks/probe.h"
#include "core/direct/scaled_matrix.h"
#include "cpu/interleave.h"
#include "cpu/memory.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class M>
void load_matrices(const void* buffer, const int64_t* rows, ScaledMatrix<M>& matrix) {
  const int64_t count = matrix.plan().value_count();
  const LaneArrays<M> values(buffer, count, rows);
  matrix.load([&](const auto& put) { values.read(count, put); });
}

template <class M>
class SparseScheme {
 public:
  using Matrix = ScaledMatrix<M>;

  SparseScheme(const Plan& plan, Structure structure, Arena& arena)
      : plan_(plan),
        structure_(structure),
        size_(factor_size(plan, structure)),
        arena_(arena),
        matrix_(plan, structure, arena) {}

  const Matrix& matrix() const { return matrix_; }

  Findings<M> load(const void* values, const int64_t* rows, bool /*will_factor*/) {
    load_matrices(values, rows, matrix_);
    matrix_.choose_scales();
    return matrix_.scale();
  }

  // A single lane has the stored layout already, and is used in place.
  void adopt(const LaneArrays<M>& stored) {
    if constexpr (kLanes<M> == 1) factor_ = stored.only_array();
  }

  void store(const LaneArrays<M>& stored, Mask<M> sound) const {
    if (kLanes<M> == 1 && any_lane(sound)) return;
    stored.write(size_, [=, factor = factor_](int64_t k) { return select(sound, factor[k], M{}); });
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
