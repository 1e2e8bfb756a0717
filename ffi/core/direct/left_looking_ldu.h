// Left-looking supernodal factorisation on static pivots: LU, LDL and Cholesky in one algorithm.
//
// With A = L D^-1 U, entry (i, j) of L is a_ij - sum over k of l_ik (u_kj / d_k), and U^T follows
// the same rule with the roles of L and U swapped. Under symmetry that second half is skipped.
// A panel pulls the terms of large panels before it. Those of small ones have been pushed to it.
#pragma once

#include "core/checks/probe.h"
#include "core/direct/scattered_update.h"
#include "core/direct/supernodal_factor.h"
#include "core/tiles.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P>
struct RowPair {
  const P* source;
  P* target;
};

// The register-blocked product that does nearly all the arithmetic of a factorisation:
// target[columns[c]] -= sum over k of source[k] weights[k][c], for kRows rows from `first` on.
// With kTriangular, row r stops at column r.
template <int kRows, int kColumns, bool kTriangular, class P, class Rows>
JAX_SLA_INLINE void update_tile(const Rows& rows, int64_t first, const int64_t* columns,
                                const P* weights, int64_t depth) {
  RowPair<P> row[kRows];
  P sum[kRows][kColumns];
  const auto each = [](auto visit) JAX_SLA_INLINED {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (int c = 0; c < kColumns; ++c) {
        if (!kTriangular || c <= r) visit(r, c);
      }
    }
  };
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) row[r] = rows(first + r);
  each([&](int r, int c) { sum[r][c] = row[r].target[columns[c]]; });
  int64_t k = 0;
  do {
    P weight[kColumns];
#pragma GCC unroll 8
    for (int c = 0; c < kColumns; ++c) weight[c] = kRows > 1 ? in_register(weights[c]) : weights[c];
    each([&](int r, int c) { sum[r][c] = minus_product(sum[r][c], row[r].source[k], weight[c]); });
    weights += kColumns;
  } while (++k < depth);
  each([&](int r, int c) { row[r].target[columns[c]] = sum[r][c]; });
}

// Updates kColumns columns in rows `first` to `end`, of which the top ones hold their diagonal.
// `rows(i)` gives a RowPair, and depth >= 1.
template <int kColumns, class P, class Rows>
JAX_SLA_INLINE void update_strip(const Rows& rows, int64_t first, int64_t end,
                                 const int64_t* columns, const P* weights, int64_t depth) {
  constexpr int kRows = kTileRows<P>;
  update_tile<kColumns, kColumns, true>(rows, first, columns, weights, depth);
  int64_t i = first + kColumns;
  for (; i + kRows <= end; i += kRows) {
    update_tile<kRows, kColumns, false>(rows, i, columns, weights, depth);
  }
  for (; i < end; ++i) update_tile<1, kColumns, false>(rows, i, columns, weights, depth);
}

template <class P, bool kGeneral>
class LeftLookingLdu {
 public:
  using X = Real<P>;

  // `slots` holds the scaled matrix, and `row_offset` is scratch space for n numbers.
  LeftLookingLdu(const Plan& plan, Structure structure, const P* slots, P* factor,
                 int32_t* row_offset)
      : slots_(slots),
        plan_(plan),
        triangle_{factor, kGeneral ? factor + plan_.triangle_size() : factor},
        row_offset_(row_offset),
        conjugated_(is_self_adjoint(structure)) {}

  const PivotExtremes<X>& pivots() const { return pivots_; }

  // Factors a column that is a block by itself, and returns the reciprocal of its pivot.
  JAX_SLA_INLINE P take_lone_pivot(int64_t column, int64_t place) {
    const P pivot = pivots_.admit(slots_[column], !kGeneral && conjugated_);
    return triangle_[0][place] = triangle_[1][place] = reciprocal(pivot);
  }

  // Factors the panels of a stage, and calls `finished(panel)` while each is still in cache.
  template <class Finished>
  void run(int64_t first_panel, int64_t end_panel, const Finished& finished) {
    const Assembly* next =
        &*std::ranges::lower_bound(plan_.assemblies, first_panel, {}, &Assembly::turn);
    for (int64_t p = first_panel; p < end_panel; ++p) {
      for (; next->turn == p; ++next) assemble(next->first_panel, next->end_panel);
      with_panel<P>({plan_, p}, [&](const PanelShape& panel) JAX_SLA_INLINED {
        if (plan_.panels[p].first_update < plan_.panels[p + 1].first_update) apply_updates(p);
        for (int64_t first = 0; first < panel.width; first += kStrip) {
          with_constant<kStrip>(panel.width - first, [&](auto strip) JAX_SLA_INLINED {
            eliminate<strip>(panel, first);
          });
        }
        if (panel.is_small()) {
          const int32_t* targets = plan_.update_targets.data() + plan_.panels[p].first_target;
          with_constant<kMaxScatteredWidth>(panel.width, [&](auto width) JAX_SLA_INLINED {
            scatter<width>(panel.first_value, panel.height, targets);
          });
        }
        finished(panel);
      });
    }
  }

 private:
  static constexpr int kSides = kGeneral ? 2 : 1;
  static constexpr int kStrip = kTileColumns<P>;

  JAX_SLA_INLINE P* values(int side, const PanelShape& panel) const {
    return triangle_[side] + panel.first_value;
  }
  // The entry of the other triangle, from where it is stored.
  JAX_SLA_INLINE P mirror(P value) const {
    return !kGeneral && conjugated_ ? conjugate(value) : value;
  }

  [[gnu::noinline]] void assemble(int64_t first_panel, int64_t end_panel) {
    const Panel first = plan_.panels[first_panel], end = plan_.panels[end_panel];
    const int32_t* const targets = plan_.coupling_targets.data();
    for (int side = 0; side < kSides; ++side) {
      P* const triangle = triangle_[side];
      std::fill(triangle + first.first_value, triangle + end.first_value, P{});
      const P* const entries = slots_ + plan_.size() + side;
      for (int64_t k = first.first_coupling; k < end.first_coupling; ++k) {
        triangle[targets[k]] = entries[2 * k];
      }
    }
    for (int64_t p = first_panel; p < end_panel; ++p) {
      with_panel<P>({plan_, p}, [&](const PanelShape& panel) JAX_SLA_INLINED {
        P* const block = values(0, panel);
        for (int64_t j = 0; j < panel.width; ++j) {
          block[j * (j + 3) / 2] = slots_[panel.first_column + j];
        }
      });
    }
  }

  template <int kWidth>
  [[gnu::noinline]] void scatter(int64_t first_value, int64_t height, const int32_t* targets) {
#pragma GCC unroll 1
    for (int side = 0; side < kSides; ++side) {
      ScatteredUpdate<P, kWidth>(triangle_[side] + first_value, triangle_[1 - side] + first_value,
                                 !kGeneral && conjugated_)
          .subtract(height, targets);
    }
  }

  // weights[k][c] = u_kj / d_k for k < depth, where `row(c)` is row j of the other triangle.
  template <int kColumns, class Row>
  JAX_SLA_INLINE void find_weights(const P* block, const Row& row, int64_t depth, P* weights) {
    for (int64_t k = 0; k < depth; ++k, block += k + 1) {
      for (int c = 0; c < kColumns; ++c) *weights++ = mirror(row(c)[k]) * *block;
    }
  }

  [[gnu::noinline]] void apply_updates(int64_t index) {
    const PanelShape panel(plan_, index);
    panel.map_rows(row_offset_);
    const int64_t end = plan_.panels[index + 1].first_update;
    for (int64_t u = plan_.panels[index].first_update; u < end; ++u) {
      apply(plan_.updates[u], panel);
    }
  }

  JAX_SLA_INLINE void apply(const Update update, const PanelShape& panel) {
    const PanelShape source(plan_, update.source);
    const int64_t depth = source.width;
    const int64_t top = plan_.rows.data() + update.first_row - source.rows;
    const int64_t bottom = top + update.columns, below = depth * (depth + 1) / 2;
    const int32_t *row_offset = row_offset_, *source_rows = source.rows;
    for (int64_t first = top; first < bottom; first += kStrip) {
      with_constant<kStrip>(bottom - first, [&](auto strip) {
        int64_t columns[strip];
        for (int c = 0; c < strip; ++c) columns[c] = source_rows[first + c] - panel.first_column;
#pragma GCC unroll 1
        for (int side = 0; side < kSides; ++side) {
          const P *own = values(side, source) + below, *other = values(1 - side, source);
          P* target = values(side, panel);
          P weights[strip * kMaxPanelWidth];
          const auto other_row = [=](int c) { return other + below + (first + c) * depth; };
          find_weights<strip>(other, other_row, depth, weights);
          const auto rows = [=](int64_t i) {
            return RowPair<P>{own + i * depth, target + row_offset[source_rows[i]]};
          };
          update_strip<strip>(rows, first, source.height, columns, weights, depth);
        }
      });
    }
  }

  // Finishes kColumns columns of a panel that has had all its outside updates.
  template <int kColumns>
  JAX_SLA_INLINE void eliminate(const PanelShape& panel, int64_t first) {
    const int64_t width = panel.width, end = width + panel.height;
    if (first > 0) update_from_earlier_columns<kColumns>(panel, first);

    // weights[side][c][k] carries column k of the strip into column c.
    P weights[kSides][kColumns][kColumns], inverse[kColumns];
    const auto substitute = [&](int side, P* row, int count) JAX_SLA_INLINED {
      for (int c = 1; c < count; ++c) {
        P sum = row[c];
        for (int k = 0; k < c; ++k) sum = minus_product(sum, row[k], weights[side][c][k]);
        row[c] = sum;
      }
    };
#pragma GCC unroll 8
    for (int c = 0; c < kColumns; ++c) {
      const int64_t offset = (first + c) * (first + c + 1) / 2 + first;
      P* row[2] = {values(0, panel) + offset, values(1, panel) + offset};
      for (int side = 0; side < kSides; ++side) substitute(side, row[side], c);
      P pivot = row[0][c];
      for (int k = 0; k < c; ++k) {
        for (int side = 0; side < kSides; ++side) {
          weights[side][c][k] = mirror(row[1 - side][k]) * inverse[k];
        }
        pivot = minus_product(pivot, row[0][k], weights[0][c][k]);
      }
      inverse[c] = reciprocal(pivots_.admit(pivot, !kGeneral && conjugated_));
      for (int side = 0; side < kSides; ++side) row[side][c] = inverse[c];
    }
    if constexpr (kColumns > 1) {
      for (int side = 0; side < kSides; ++side) {
        P* block = values(side, panel) + first;
        for (int64_t i = first + kColumns; i < end; ++i) {
          substitute(side, block + panel_row_offset(i, width), kColumns);
        }
      }
    }
  }

  template <int kColumns>
  void update_from_earlier_columns(const PanelShape& panel, int64_t first) {
    const int64_t width = panel.width;
    int64_t columns[kColumns];
    for (int c = 0; c < kColumns; ++c) columns[c] = first + c;
#pragma GCC unroll 1
    for (int side = 0; side < kSides; ++side) {
      P *own = values(side, panel), *other = values(1 - side, panel);
      P weights[kColumns * kMaxPanelWidth];
      const auto other_row = [=](int c) { return other + panel_row_offset(first + c, width); };
      find_weights<kColumns>(other, other_row, first, weights);
      const auto rows = [=](int64_t i) {
        P* row = own + panel_row_offset(i, width);
        return RowPair<P>{row, row};
      };
      update_strip<kColumns>(rows, first, width + panel.height, columns, weights, first);
    }
  }

  const P* slots_;
  const Plan& plan_;
  P* triangle_[2];
  int32_t* row_offset_;  // of each row of the current panel, among its values
  bool conjugated_;
  PivotExtremes<X> pivots_;
};

// Factors the scaled matrix in `slots`. On the way it solves for the probe z, from zero and the
// sizes in p, and for x. Either may be null. Their forward steps use each panel while it is in the
// cache.
template <class P>
[[gnu::noinline]] PivotExtremes<Real<P>> factor_and_probe(const Plan& plan, Structure structure,
                                                          const P* slots, P* factor,
                                                          int32_t* row_offset, P* p, P* z, P* x) {
  const bool probes = z;
  if (!probes) std::swap(z, x);
  const auto push = [=](int64_t i, P value) { return probes ? push_further(p[i], value) : value; };
  const auto forward = [=](const PanelShape& panel) JAX_SLA_INLINED {
    x ? forward_step(panel, factor, std::array{z, x}, push)
      : forward_step(panel, factor, std::array{z}, push);
  };
  P* const outer = FactorParts(plan, structure, factor).outer;
  std::copy(slots + plan.first_outer_slot(), slots + plan.slot_count(), outer);
  const SupernodalFactor<P> made(plan, structure, factor);
  const auto run = [&](auto ldu) {
    solve_in_stages(plan, outer, {z, x}, false, [&](const BlockStage* stage) {
      const auto divide = [&](int64_t j, int64_t place) {
        const P inverse = ldu.take_lone_pivot(j, place);
        z[j] = push(j, z[j]) * inverse;
        if (x) x[j] = x[j] * inverse;
      };
      if (visit_if_diagonal(plan, stage, divide)) return;
      ldu.run(stage->first_panel, stage[1].first_panel, forward);
      const int64_t first = stage->first_panel, end = stage[1].first_panel;
      x ? made.finish_solve(first, end, std::array{z, x}, false)
        : made.finish_solve(first, end, std::array{z}, false);
    });
    return ldu.pivots();
  };
  return structure == Structure::kGeneral
             ? run(LeftLookingLdu<P, true>(plan, structure, slots, factor, row_offset))
             : run(LeftLookingLdu<P, false>(plan, structure, slots, factor, row_offset));
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
