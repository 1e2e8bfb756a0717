// The matrices of a group. A solve on kept factors needs them only for its residual, so that reads
// the caller's values in place, with the stored scales. They are loaded if refinement follows.
#pragma once

#include "core/direct/stored_scales.h"
#include "cpu/direct/sparse_scheme.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class M>
class GroupMatrix : public ScaledMatrix<M> {
  using Loaded = ScaledMatrix<M>;

 public:
  using X = Real<M>;

  GroupMatrix(const Plan& plan, Structure structure, Arena& arena)
      : Loaded(plan, structure, arena),
        axes_(structure == Structure::kGeneral ? 2 : 1),
        arena_(arena) {}

  // Takes the place of loading and scaling. The `sound` lanes are those whose factor succeeded.
  // The others need findings, but do not change how their neighbours' residuals are summed.
  Findings<M> recall(const void* values, const int64_t* rows, const LaneArrays<M>& scales,
                     Mask<M> sound) {
    values_ = values, std::copy_n(rows, kLanes<M>, rows_);
    is_in_place_ = !this->plan().has_duplicates() && !any_lane(sound & !recall_scales(scales));
    if (is_in_place_ && !places_) find_places();
    is_loaded_ = !is_in_place_ || any_lane(!sound);
    return is_loaded_ ? load_and_scale(values, rows, *this) : Findings<M>{sound, sound};
  }

  friend void find_residual(const GroupMatrix& matrix, bool transpose, const M* b, const M* x, M* r,
                            X* size) {
    matrix.is_in_place_ ? matrix.residual_in_place(transpose, b, x, r, size)
                        : find_residual(matrix.loaded(), transpose, b, x, r, size);
  }
  friend void find_residual(const GroupMatrix& matrix, bool transpose, const M* b, const M* x,
                            M* r) {
    find_residual(matrix.loaded(), transpose, b, x, r);
  }
  friend void find_residual_precisely(const GroupMatrix& matrix, bool transpose, const M* b,
                                      const M* x, M* r, X* size, M* low) {
    find_residual_precisely(matrix.loaded(), transpose, b, x, r, size, low);
  }

 private:
  const Loaded& loaded() const {
    if (!is_loaded_) load_matrices(values_, rows_, *this), this->scale(), is_loaded_ = true;
    return *this;
  }

  // Returns the lanes in which they all make sense.
  [[gnu::noinline]] Mask<M> recall_scales(const LaneArrays<M>& stored) {
    const int64_t n = this->size();
    Mask<M> fails{};
    for (int axis = 0; axis < axes_; ++axis) {
      stored.from(axis * n).read(n, [&fails, lines = this->rows(axis)](int64_t i, M number) {
        const auto found = StoredScale<X>::unpacked(real_part(number));
        const int32_t at = lines.position[i];
        lines.scale[at] = found.scale, lines.weight[at] = found.weight;
        fails = fails | !found.is_packed_as(real_part(number));
      });
    }
    return !fails;
  }

  void find_places() {
    const Plan& plan = this->plan();
    places_ = arena_.take<Coupling>(plan.value_count());
    for (int64_t k = 0; k < plan.value_count(); ++k) places_[k] = place_of(plan, plan.slots[k]);
  }

  static Coupling place_of(const Plan& plan, int32_t slot) {
    if (slot < plan.size()) return {slot, slot};
    if (slot >= plan.first_outer_slot()) return plan.outer[slot - plan.first_outer_slot()];
    const auto [i, j] = plan.couplings[(slot - plan.size()) / 2];
    return (slot - plan.size()) % 2 == 0 ? Coupling{i, j} : Coupling{j, i};
  }

  [[gnu::noinline]] void residual_in_place(bool transpose, const M* b, const M* x, M* r,
                                           X* size) const {
    for (int64_t i = 0, n = this->size(); i < n; ++i) size[i] = magnitude(b[i]), r[i] = b[i];
    const auto line = transpose ? &Coupling::column : &Coupling::row,
               across = transpose ? &Coupling::row : &Coupling::column;
    const X *own = this->rows(transpose).scale, *other = this->columns(transpose).scale;
    const int64_t count = this->plan().value_count();
    LaneArrays<M>(values_, count, rows_).read(count, [=, places = places_](int64_t k, M value) {
      const int64_t i = places[k].*line, j = places[k].*across;
      const M entry = value * (own[i] * other[j]), known = x[j];
      r[i] = minus_product(r[i], known, entry), size[i] += magnitude(known) * magnitude(entry);
    });
  }

  int axes_;
  Arena& arena_;
  const void* values_ = nullptr;
  int64_t rows_[kLanes<M>] = {};
  Coupling* places_ = nullptr;  // of each value, in the order of the pivots
  bool is_in_place_ = false;
  mutable bool is_loaded_ = true;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
