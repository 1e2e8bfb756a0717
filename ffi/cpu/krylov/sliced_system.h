// One real system with neighbouring rows in the lanes. That vectorises a batch of one, and keeps
// only one system in the cache. The recurrences see an ordinary system of packs, whose sums happen
// to be the same in every lane.
#pragma once

#include <cstring>

#include "core/krylov/system.h"
#include "cpu/krylov/slices.h"
#include "cpu/memory.h"
#include "cpu/team.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// A team whose sums also run across the lanes.
class SliceTeam : public CpuTeam {
 public:
  explicit SliceTeam(const CpuTeam& team) : CpuTeam(team) {}

  template <class Term>
  auto sum(int64_t n, const Term& term) const {
    return fold(CpuTeam::sum(n, term));
  }

 private:
  template <class X>
  static X fold(X parts) {
    Float<X> total = 0;
    for (int i = 0; i < kLanes<X>; ++i) total += parts[i];
    return splat<X>(total);
  }
  template <class A, class B>
  static Both<A, B> fold(Both<A, B> parts) {
    return {fold(parts.first), fold(parts.second)};
  }
  template <class X>
  static Peak<X> fold(Peak<X> parts) {
    Peak<X> total;
    for (int i = 0; i < kLanes<X>; ++i) total.add(splat<X>(parts.value()[i]));
    return total;
  }
};

template <class X>
class SlicedMatrix {
  using F = Float<X>;

 public:
  int64_t rows;  // in packs

  SlicedMatrix(const Slices& pattern, bool has_duplicates, Arena& arena)
      : rows(pattern.size()),
        pattern_(&pattern),
        slices_(pattern.slices.data()),
        columns_(pattern.columns.data()),
        values_(arena.take<X>(pattern.slot_count())),
        lost_(has_duplicates ? arena.take<X>(pattern.slot_count()) : nullptr) {
    for (X* packs : {values_, lost_}) std::fill_n(packs, packs ? pattern.slot_count() : 0, X{});
  }

  void load(const RowMatrix<F>& plain) const {
    const auto place = [&](const F* entries, X* packs) {
      for (const int64_t at : pattern_->position) reinterpret_cast<F*>(packs)[at] = *entries++;
    };
    place(plain.values, values_);
    if (lost_) place(plain.lost, lost_);
  }

  JAX_SLA_INLINE X row_times(int64_t i, const X* x) const {
    return sum_slots<X>(i, x,
                        [=, this](X sum, int64_t k, X known) { return sum + values_[k] * known; });
  }
  JAX_SLA_INLINE PreciseSum<X> row_residual(int64_t i, const X* x, X b) const {
    auto rest = sum_slots<PreciseSum<X>>(i, x, [=, this](PreciseSum<X> sum, int64_t k, X known) {
      sum.subtract_product(values_[k], known);
      if (lost_) sum.low -= lost_[k] * known;
      return sum;
    });
    rest.add(b);
    return rest;
  }
  JAX_SLA_INLINE X row_bound(int64_t i, const X* x) const {
    return sum_slots<X>(
        i, x, [=, this](X sum, int64_t k, X known) { return sum + magnitude(values_[k] * known); });
  }

 private:
  // Applies total = add_term(total, slot, the unknowns that it multiplies).
  template <class Total, class AddTerm>
  JAX_SLA_INLINE Total sum_slots(int64_t i, const X* packs, const AddTerm& add_term) const {
    const F* x = reinterpret_cast<const F*>(packs);
    const int32_t* column = columns_ + slices_[i].first_column;
    int64_t slot = slices_[i].first_slot;
    const int64_t diagonals = slices_[i].first_gathered_slot - slot;
    Total total = sum_of_terms<Total>(diagonals, [&](int64_t k, Total sum) {
      X unknowns;
      std::memcpy(&unknowns, x + column[k], sizeof(X));
      return add_term(sum, slot + k, unknowns);
    });
    slot += diagonals, column += diagonals;
    for (const int64_t end = slices_[i + 1].first_slot; slot < end; ++slot, column += kLanes<X>) {
      total = add_term(total, slot, gather(x, column, std::make_index_sequence<kLanes<X>>{}));
    }
    return total;
  }

  template <size_t... kLane>
  JAX_SLA_INLINE static X gather(const F* x, const int32_t* column, std::index_sequence<kLane...>) {
    return X{x[column[kLane]]...};
  }

  const Slices* pattern_;
  const Slices::Slice* slices_;
  const int32_t* columns_;
  X *values_, *lost_;
};

// Fills the packs of a vector with `count` numbers, and then with zeros.
template <class X>
void fill_packs(const Float<X>* numbers, int64_t count, X* packs) {
  if (count % kLanes<X>) packs[count / kLanes<X>] = X{};
  std::copy_n(numbers, count, reinterpret_cast<Float<X>*>(packs));
}

// The packs lie in memory as a plain vector does, so the one-lane preconditioner serves them.
template <class X>
class SlicedPreconditioner {
  using F = Float<X>;

 public:
  SlicedPreconditioner(const Preconditioner<F>& plain, int64_t packs, Arena& arena)
      : plain_(plain),
        packs_(packs),
        diagonal_(plain.pointwise().diagonal ? arena.take<X>(packs) : nullptr) {}

  void load() const {
    if (diagonal_) fill_packs(plain_.state(), plain_.state_size(), diagonal_);
  }

  bool is_pointwise() const { return plain_.is_pointwise(); }
  Pointwise<X> pointwise() const { return {diagonal_}; }

  void complete(const CpuTeam& team, const X* in, X* out) const {
    plain_.complete(team, reinterpret_cast<const F*>(in), reinterpret_cast<F*>(out));
  }
  void apply(const CpuTeam& team, const X* in, X* out) const {
    team.for_each(packs_, [=, scale = pointwise()](int64_t i) { out[i] = scale(i, in[i]); });
    complete(team, in, out);
  }

 private:
  const Preconditioner<F>& plain_;
  int64_t packs_;
  X* diagonal_;
};

template <class X>
struct SlicedSystem {
  SlicedMatrix<X> matrix, adjoint;
  SlicedPreconditioner<X> preconditioner;
  Scales<X> scales;
  MatrixFacts<X> facts;

  JAX_SLA_INLINE static X probe(int64_t i) {
    X pack;
    for (int k = 0; k < kLanes<X>; ++k) pack[k] = System<Float<X>>::probe(i * kLanes<X> + k);
    return pack;
  }

  // The scales lie in memory as plain vectors do, so they are shared, and only padded here.
  void load(const System<Float<X>>& plain, int64_t weights) {
    matrix.load(plain.matrix);
    adjoint.load(plain.adjoint);
    preconditioner.load();
    const auto padded = [](Float<X>* numbers, int64_t count, Float<X> padding) {
      for (int64_t i = count; i % kLanes<X>; ++i) numbers[i] = padding;
      return reinterpret_cast<X*>(numbers);
    };
    const MatrixFacts<Float<X>>& known = plain.facts;
    scales = {padded(plain.scales.row, plain.matrix.rows, known.least_row_scale),
              padded(plain.scales.column, plain.adjoint.rows, known.largest_column_scale),
              padded(plain.scales.weight, weights, 0)};
    const auto everywhere = [](bool holds) { return splat<X>(holds) != 0; };
    facts = {.taint = splat<X>(known.taint),
             .order = splat<X>(known.order),
             .least_row_scale = splat<X>(known.least_row_scale),
             .least_column_scale = splat<X>(known.least_column_scale),
             .largest_column_scale = splat<X>(known.largest_column_scale),
             .spread = splat<X>(known.spread),
             .inverse_norm = splat<X>(known.inverse_norm),
             .has_scaled_rows = everywhere(known.has_scaled_rows),
             .is_diffusive = everywhere(known.is_diffusive),
             .is_floating = everywhere(known.is_floating),
             .has_empty_lines = everywhere(known.has_empty_lines)};
  }
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
