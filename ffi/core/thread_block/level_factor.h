// A factor with the layout of `SupernodalFactor`, made and used by a thread block.
//
// Each level of the tree takes one pass in which its entries gather their updates from earlier
// levels, and then a pass for each further column of its panels. Only one thread ever writes an
// entry in a pass, so the result does not depend on the number of threads.
#pragma once

#include "core/checks/probe.h"
#include "core/thread_block/matrix.h"

namespace jax_sla::inline JAX_SLA_TARGET {

JAX_SLA_INLINE int count_bits(uint32_t bits) {
#if defined(__CUDA_ARCH__)
  return __popc(bits);
#else
  return __builtin_popcount(bits);
#endif
}

template <class T, class Team>
class LevelFactor {
 public:
  using X = Real<T>;
  using Matrix = ThreadBlockMatrix<T, Team>;
  static constexpr bool kIsLastResort = false;

  // A solve waits at a barrier after each of its many passes, so it works on copies in near memory.
  JAX_SLA_ANYWHERE LevelFactor(Team team, const ThreadBlockJob& job, Interleaved& memory)
      : team_(team),
        plan_(job.plan),
        is_general_(job.structure == Structure::kGeneral),
        conjugated_(kIsComplex<T> && is_self_adjoint(job.structure)),
        work_(memory.take<T>(2 * job.plan.size())),
        values_(memory.take<T>(job.factor_size())) {}

  JAX_SLA_INLINE Strided<T> values() const { return values_; }

  JAX_SLA_ANYWHERE PivotExtremes<X> factorise(const Matrix& matrix) const {
    return is_general_ ? eliminate<true>(matrix) : eliminate<false>(matrix);
  }

  // x <- A^-1 x, or A^-T x.
  JAX_SLA_ANYWHERE void solve(Strided<T> x, bool transpose) const {
    sweep({x, transpose, nullptr, {}});
  }

  // The same, unless x is null, along with the probe's first solve.
  JAX_SLA_ANYWHERE void solve(Strided<T> x, bool transpose, const Probe<T, Strided>& probe,
                              const Matrix& matrix) const {
    sweep({x, transpose, &probe, matrix.rows().weight});
  }

 private:
  // L, or U^T.
  struct Triangle {
    Strided<T> values;
    int64_t first;
    bool conjugated;

    JAX_SLA_INLINE T operator[](int32_t k) const {
      const T value = values[first + k];
      return conjugated ? conjugate(value) : value;
    }
  };

  struct Request {
    Strided<T> x;
    bool transpose;
    const Probe<T, Strided>* probe;
    Strided<X> weight;
  };

  JAX_SLA_INLINE Triangle triangle(bool upper) const {
    return {values_, upper && is_general_ ? plan_.triangle_size() : 0, upper && conjugated_};
  }

  JAX_SLA_INLINE static int32_t diagonal(int32_t panel_start, int32_t k) {
    return panel_start + k * (k + 3) / 2;
  }

  // Where a row below the diagonal block of a feed's panel starts.
  JAX_SLA_INLINE static int32_t below(Feed feed, int32_t row) {
    const int32_t width = feed.width;
    return feed.panel_start + width * (width + 1) / 2 + row * width;
  }

  // Entry (i, j) of L and of U^T, while its updates are being subtracted.
  template <bool kGeneral>
  struct Pair {
    const LevelFactor& factor;
    T lower, upper;

    // Subtracts l_ik u_kj / d_k over the first columns of a panel, given rows i and j of it.
    JAX_SLA_INLINE void subtract(int32_t panel_start, int32_t i, int32_t j, int32_t depth) {
      const Triangle l = factor.triangle(false), u = factor.triangle(true);
      for (int32_t k = 0; k < depth; ++k, panel_start += k + 1) {
        const T inverse = l[panel_start];
        lower = minus_product(lower, l[i + k], u[j + k] * inverse);
        if constexpr (kGeneral) upper = minus_product(upper, u[i + k], l[j + k] * inverse);
      }
    }

    JAX_SLA_INLINE void store(int32_t at, bool is_pivot, PivotExtremes<X>& pivots) {
      if (is_pivot) lower = upper = reciprocal(pivots.admit(lower, factor.conjugated_));
      factor.values_[at] = lower;
      if constexpr (kGeneral) factor.values_[factor.plan_.triangle_size() + at] = upper;
    }
  };

  template <bool kGeneral>
  JAX_SLA_INLINE PivotExtremes<X> eliminate(const Matrix& matrix) const {
    const Line* lines = plan_.lines.data();
    PivotExtremes<X> pivots;
    for (const Level* level = plan_.levels.data(); level != &plan_.levels.back(); ++level) {
      const FactorEntry* entries = plan_.entries.data() + level->first_entry;
      team_.for_each(level[1].first_entry - level->first_entry,
                     [&](int64_t k) { gather<kGeneral>(matrix, entries[k], pivots); });
      for (int32_t c = 1; c <= level[1].first_step - level->first_step; ++c) {
        team_.for_each(plan_.steps[level->first_step + c - 1].lines, [&](int64_t k) {
          const Line line = lines[level->first_line + k];
          if (line.row < c) return;
          const int32_t at = line.first_value + c;
          Pair<kGeneral> pair{*this, triangle(false)[at], kGeneral ? triangle(true)[at] : T{}};
          pair.subtract(line.panel_start, line.first_value, diagonal(line.panel_start, c) - c, c);
          pair.store(at, line.row == c, pivots);
        });
      }
    }
    return team_.merge(pivots);
  }

  template <bool kGeneral>
  JAX_SLA_INLINE void gather(const Matrix& matrix, FactorEntry entry,
                             PivotExtremes<X>& pivots) const {
    const Line line = plan_.lines[entry.line];
    Pair<kGeneral> pair{*this, {}, {}};
    if (entry.source >= 0) {
      pair.lower = matrix.entry(entry.source);
      if constexpr (kGeneral) pair.upper = matrix.entry(entry.source, true);
    }
    const uint32_t bit = 1u << entry.column;
    for_each_feed(entry.line, [&](Feed feed) {
      if (!(feed.columns & bit)) return;
      const int32_t other = feed.top + count_bits(feed.columns & (bit - 1));
      pair.subtract(feed.panel_start, below(feed, feed.own), below(feed, other), feed.width);
    });
    pair.store(line.first_value + entry.column, line.row == 0, pivots);
  }

  template <class Visit>
  JAX_SLA_INLINE void for_each_feed(int32_t line, const Visit& visit) const {
    const Feed *feeds = plan_.feeds.data(), *end = feeds + plan_.lines[line + 1].first_feed;
    for (feeds += plan_.lines[line].first_feed; feeds < end; ++feeds) visit(*feeds);
  }

  JAX_SLA_ANYWHERE void sweep(Request request) const {
    const int64_t n = plan_.size();
    team_.for_each(n, [&](int64_t i) {
      work_[i] = request.x.first ? request.x[i] : T{};
      work_[n + i] = T{};
    });
    const Level* const end = &plan_.levels.back();
    for (const Level* level = plan_.levels.data(); level != end; ++level) forward(level, request);
    for (const Level* level = end; level != plan_.levels.data();) backward(--level, request);
    team_.for_each(n, [&](int64_t i) {
      if (request.x.first) request.x[i] = work_[i];
      if (request.probe) request.probe->z[i] = work_[n + i];
    });
  }

  // Calls visit(pivot, line, vector, is_probe) for the first pivots of a level, and each vector.
  template <class Visit>
  JAX_SLA_INLINE void for_each_pivot(const Level* level, int32_t count, const Request& request,
                                     const Visit& visit) const {
    const PanelPivot* pivots = plan_.pivots.data() + level->first_pivot;
    const int both = request.x.first && request.probe;
    team_.for_each(int64_t{count} << both, [&](int64_t k) {
      const bool is_probe = both ? k & 1 : request.probe != nullptr;
      const PanelPivot pivot = pivots[k >> both];
      const Strided<T> x{&work_[is_probe ? plan_.size() : 0], work_.lane_bits};
      visit(pivot, plan_.lines[pivot.line], x, is_probe);
    });
  }

  // The level's part of x <- D L^-1 x.
  JAX_SLA_INLINE void forward(const Level* level, const Request& request) const {
    for (int32_t c = 0; c <= level[1].first_step - level->first_step; ++c) {
      const int32_t count = c ? plan_.steps[level->first_step + c - 1].pivots
                              : level[1].first_pivot - level->first_pivot;
      for_each_pivot(level, count, request,
                     [&](PanelPivot pivot, Line line, Strided<T> x, bool is_probe) {
                       if (line.row < c) return;
                       const Triangle l = triangle(request.transpose && !is_probe);
                       T sum = x[pivot.column];
                       if (c == 0) {
                         for_each_feed(pivot.line, [&](Feed feed) {
                           const int32_t row = below(feed, feed.own), first = feed.first_column,
                                         width = feed.width;
                           for (int32_t k = 0; k < width; ++k)
                             sum = minus_product(sum, x[first + k], l[row + k]);
                         });
                       } else {
                         sum = minus_product(sum, x[pivot.column - line.row + c - 1],
                                             l[line.first_value + c - 1]);
                       }
                       if (line.row == c) {
                         if (is_probe)
                           sum = request.probe->push_further(pivot.column, sum, request.weight);
                         sum = sum * l[line.first_value + c];
                       }
                       x[pivot.column] = sum;
                     });
    }
  }

  // The level's part of x <- U^-1 D x.
  JAX_SLA_INLINE void backward(const Level* level, const Request& request) const {
    const int32_t width = level[1].first_step - level->first_step + 1;
    for (int32_t c = width; c > 0; --c) {
      const int32_t count = c < width ? plan_.steps[level->first_step + c - 1].pivots
                                      : level[1].first_pivot - level->first_pivot;
      for_each_pivot(
          level, count, request, [&](PanelPivot pivot, Line line, Strided<T> x, bool is_probe) {
            if (line.row >= c) return;
            const Triangle u = triangle(!request.transpose || is_probe);
            T sum{};
            if (c == width) {
              const int32_t* rows = plan_.panel_rows.data() + pivot.first_row;
              int32_t at = diagonal(line.panel_start, pivot.width - 1) + 1 + line.row;
              for (int32_t i = 0; i < pivot.height; ++i, at += pivot.width) {
                sum = plus_product(sum, x[rows[i]], u[at]);
              }
            } else {
              sum =
                  x[pivot.column - line.row + c] * u[diagonal(line.panel_start, c) - c + line.row];
            }
            x[pivot.column] = minus_product(x[pivot.column], sum, u[line.first_value + line.row]);
          });
    }
  }

  Team team_;
  const ThreadBlockPlan& plan_;
  bool is_general_, conjugated_;
  Strided<T> work_, values_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
