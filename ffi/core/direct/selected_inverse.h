// The entries of Z = A^-1 on the pattern of the factor (Takahashi, Fagan and Chin), from the last
// panel to the first. If S is a panel's square, and C and R the column below it and the row beside
// it when its turn came, then
//
//   Z21 = -Z22 (C S^-1)      Z12 = -(S^-1 R) Z22      Z11 = S^-1 - (S^-1 R) Z21
//
// and every entry of Z22 that this needs lies in a later panel. Z is stored like the factor: one
// side has its lower triangle, and the other, unless that mirrors it, the transposed upper one.
#pragma once

#include <vector>

#include "core/dense/view.h"
#include "core/direct/structure.h"
#include "core/tiles.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// `Panels` is a kind of factor. It has `row_offset`, `reduce_rows`, `invert_square` and `subtract`.
template <class P, class Panels>
class SelectedInverse {
 public:
  // `values` holds `factor_size` numbers.
  SelectedInverse(const Plan& plan, Structure structure, Panels panels, P* values, int workers)
      : plan_(plan),
        panels_(panels),
        sides_(structure == Structure::kGeneral ? 2 : 1),
        conjugates_(kIsComplex<P> && is_self_adjoint(structure)),
        z_{values, values + (sides_ - 1) * plan.triangle_size()},
        panel_of_(plan.size()),
        workers_(workers) {
    for (int32_t p = 0; p < plan.panel_count(); ++p) {
      std::fill(panel_of_.begin() + plan.panels[p].first_column,
                panel_of_.begin() + plan.panels[p + 1].first_column, p);
    }
  }

  // Call it for a panel after its ancestors. `share(count, task)` calls task(worker, k) for each k.
  template <class Share>
  void invert(int owner, int64_t index, const Share& share) {
    const PanelShape panel(plan_, index);
    const int64_t w = panel.width, h = panel.height;
    Worker& own = workers_[owner];
    find_runs(panel, own);
    P* room = grown(own.reduced, (2 * h + w) * w);
    // C S^-1, and the transpose of S^-1 R.
    const View<P> reduced[2] = {{room, h, w, w, 1},
                                {room + (sides_ > 1 || conjugates_) * h * w, h, w, w, 1}};
    const auto below = [&](int side) {
      return View<P>{z_[side] + panel.first_value + Panels::row_offset(w, w), h, w, w, 1};
    };
    const auto rows_of = [&](const View<P>& all, int64_t run) {
      return all.block(own.runs[run].first, 0, own.runs[run].end - own.runs[run].first, w);
    };
    share(std::ssize(own.runs), [&](int, int64_t run) {
      for (int side = 0; side < sides_; ++side) {
        panels_.reduce_rows(index, side, own.runs[run].first, rows_of(reduced[side], run));
      }
      if (!conjugates_) return;
      const View<P> from = rows_of(reduced[0], run);
      for_each_entry(rows_of(reduced[1], run),
                     [&](int64_t i, int64_t j, P& entry) { entry = conjugate(from(i, j)); });
    });
    if (w <= kNarrow) {
      with_constant<kNarrow>(w, [&](auto width) {
        for (int side = 0; side < sides_; ++side)
          multiply_in_place<width>(panel, own, side, reduced[side].data, below(side).data);
      });
    } else {
      share(std::ssize(own.runs), [&](int worker, int64_t run) {
        for (int side = 0; side < sides_; ++side) {
          const View<P> result = rows_of(below(side), run);
          std::fill_n(result.data, result.rows * w, P{});
          Panels::subtract(result, gather(panel, own, run, side, workers_[worker].strip),
                           reduced[side]);
        }
      });
    }
    const View<P> square{room + 2 * h * w, w, w, w, 1};
    panels_.invert_square(index, square);
    if (w == 1) {
      for (int64_t i = 0; i < h; ++i)
        *square.data = minus_product(*square.data, reduced[1].data[i], below(0).data[i]);
    } else if (h > 0) {
      Panels::subtract(square, reduced[1].transposed(), below(0));
    }
    for (int side = 0; side < sides_; ++side) {
      for (int64_t i = 0; i < w; ++i) {
        P* row = z_[side] + panel.first_value + Panels::row_offset(i, w);
        for (int64_t j = 0; j <= i; ++j) row[j] = side ? square(j, i) : square(i, j);
      }
    }
  }

  // The gradient of log det A is Z^T. This puts it in the order of the matrix's slots. Z is block
  // triangular like A, so the outer entries get 0.
  void read_gradient(P* slots) const {
    std::fill(slots + plan_.first_outer_slot(), slots + plan_.slot_count(), P{});
    P* couplings = slots + plan_.size();
    for (int64_t p = 0; p < plan_.panel_count(); ++p) {
      const PanelShape panel(plan_, p);
      const P* lower = z_[0] + panel.first_value;
      for (int64_t j = 0; j < panel.width; ++j) {
        slots[panel.first_column + j] = lower[Panels::row_offset(j, panel.width) + j];
      }
    }
    for (const int32_t at : plan_.coupling_targets) {
      *couplings++ = mirror(z_[1][at]);
      *couplings++ = z_[0][at];
    }
  }

 private:
  static constexpr int kNarrow = 4;

  // Rows of a panel that are columns of one later panel.
  struct Run {
    int64_t first, end;
    int64_t places;  // from here on `Worker::places` has one for each row from `first` on
  };

  struct alignas(64) Worker {
    std::vector<Run> runs;
    std::vector<int32_t> places;  // where column 0 of a row would be, in a side of Z
    std::vector<P> reduced, strip;
  };

  static P* grown(std::vector<P>& room, int64_t size) {
    if (std::ssize(room) < size) room.resize(size);
    return room.data();
  }

  JAX_SLA_INLINE P mirror(P value) const { return conjugates_ ? conjugate(value) : value; }

  void find_runs(const PanelShape& panel, Worker& own) const {
    own.runs.clear(), own.places.clear();
    for (int64_t first = 0; first < panel.height; first = own.runs.back().end) {
      const PanelShape later(plan_, panel_of_[panel.rows[first]]);
      const auto place = [&](int64_t row) {
        own.places.push_back(static_cast<int32_t>(
            later.first_value + Panels::row_offset(row, later.width) - later.first_column));
      };
      const int64_t places = std::ssize(own.places);
      int64_t i = first;
      for (; i < panel.height && panel.rows[i] < later.first_column + later.width; ++i) {
        place(panel.rows[i] - later.first_column);
      }
      own.runs.push_back({first, i, places});
      for (int64_t k = 0; i < panel.height; ++i) {
        while (later.rows[k] != panel.rows[i]) ++k;
        place(later.width + k);
      }
    }
  }

  // Sets result = -Z22 x, or for side 1 uses its transpose. With so few columns, gathering Z22
  // first would cost more than it saves.
  template <int kWidth>
  [[gnu::noinline]] void multiply_in_place(const PanelShape& panel, const Worker& own, int side,
                                           const P* __restrict x, P* __restrict result) const {
    const int32_t* rows = panel.rows;
    const P *near = z_[side], *far = z_[1 - side];
    std::fill_n(result, panel.height * kWidth, P{});
    for (const Run run : own.runs) {
      for (int64_t i = run.first; i < panel.height; ++i) {
        const int64_t place = own.places[run.places + i - run.first];
        P sum[kWidth];
        for (int c = 0; c < kWidth; ++c) sum[c] = result[i * kWidth + c];
        for (int64_t j = run.first; j < std::min(run.end, i + 1); ++j) {
          const P entry = near[place + rows[j]], across = mirror(far[place + rows[j]]);
          for (int c = 0; c < kWidth; ++c) {
            sum[c] = minus_product(sum[c], entry, x[j * kWidth + c]);
            result[j * kWidth + c] =
                minus_product(result[j * kWidth + c], across, x[i * kWidth + c]);
          }
        }
        // This replaces the diagonal's second term.
        for (int c = 0; c < kWidth; ++c) result[i * kWidth + c] = sum[c];
      }
    }
  }

  // One run's rows of Z22, or for side 1 of its transpose.
  View<P> gather(const PanelShape& panel, const Worker& own, int64_t index, int side,
                 std::vector<P>& room) const {
    const Run run = own.runs[index];
    const int64_t h = panel.height;
    const View<P> strip{grown(room, (run.end - run.first) * h), run.end - run.first, h, h, 1};
    const int32_t* rows = panel.rows;
    const P *near = z_[side], *far = z_[1 - side];
    for (int64_t i = run.first; i < run.end; ++i) {
      P* to = &strip(i - run.first, 0);
      for (int64_t k = 0; k <= index; ++k) {
        const Run left = own.runs[k];
        const int64_t place = own.places[left.places + i - left.first];
        for (int64_t j = left.first; j < std::min(left.end, i + 1); ++j)
          to[j] = near[place + rows[j]];
      }
    }
    // The rest is stored by columns. A few at a time fill whole cache lines of the strip.
    const int32_t* places = own.places.data() + run.places;
    for (int64_t first = run.first; first < h; first += 8) {
      const int64_t end = std::min(first + 8, h);
      for (int64_t i = run.first; i < std::min(run.end, end); ++i) {
        for (int64_t j = std::max(first, i + 1); j < end; ++j) {
          strip(i - run.first, j) = mirror(far[places[j - run.first] + rows[i]]);
        }
      }
    }
    return strip;
  }

  const Plan& plan_;
  Panels panels_;
  int sides_;
  bool conjugates_;
  P* z_[2];
  std::vector<int32_t> panel_of_;
  std::vector<Worker> workers_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
