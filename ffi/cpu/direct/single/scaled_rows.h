// One sparse matrix in the caller's order, with the scales of a `ScaledMatrix`. Its residuals run
// along rows, and mostly read the caller's values in place, so a solve need not load the matrix.
#pragma once

#include "core/checks/extra_precision.h"
#include "core/checks/scaling.h"
#include "core/direct/stored_scales.h"
#include "core/direct/structure.h"
#include "cpu/direct/single/row_team.h"
#include "cpu/memory.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// What a step along one system's vector covers. Complex arithmetic is too slow to gain from more.
template <class T>
using RowPack = std::conditional_t<kIsComplex<T>, T, Wide<T>>;

template <class T>
class ScaledRows {
  using X = Real<T>;
  using Packs = Real<RowPack<T>>;
  static constexpr int kWidth = kLanes<Packs>;

 public:
  ScaledRows(const Plan& plan, Structure structure, Arena& arena, const Threads& threads,
             int workers)
      : plan_(plan),
        structure_(structure),
        arena_(arena),
        threads_(threads),
        workers_(workers),
        n_(plan.size()),
        lines_{plan.by_rows, plan.by_columns} {
    if (lines_[1].start.empty())
      lines_[1] = {plan.by_rows.start, plan.by_rows.index, lines_[1].source};
    for (int axis = 0; axis < 2; ++axis) {
      const bool is_own = axis == 0 || is_general();
      scale_[axis] = is_own ? arena.take<X>(packs() * kWidth) : scale_[0];
      weight_[axis] = is_own ? arena.take<X>(packs() * kWidth) : weight_[0];
    }
  }

  int64_t size() const { return n_; }
  int64_t packs() const { return (n_ + kWidth - 1) / kWidth; }
  template <bool kLanesHoldRows = false>
  RowTeam<T, kLanesHoldRows> team() const {
    return {threads_, workers_};
  }
  // Axis 0 is the rows. The arrays fill whole packs.
  const X* scale(int axis) const { return scale_[axis]; }
  const X* weight(int axis) const { return weight_[axis]; }

  void load(const T* values) {
    entries_ = values, pending_[0] = scale_[0], pending_[1] = scale_[1];
    if (plan_.entries.empty()) return;
    T* entries = own_entries();
    const int32_t* entry_of = plan_.entries.data();
    if (plan_.has_duplicates()) {
      if (!lost_) lost_ = arena_.take<T>(entry_count());
      std::fill_n(entries, entry_count(), T{}), std::fill_n(lost_, entry_count(), T{});
      for (int64_t k = 0, count = plan_.value_count(); k < count; ++k) {
        add_duplicate(entries[entry_of[k]], lost_[entry_of[k]], values[k]);
      }
    } else {
      team().for_each(entry_count(), [=](int64_t k) { entries[entry_of[k]] = values[k]; });
    }
    entries_ = entries;
  }

  // Chooses the scales and the weights.
  [[gnu::noinline]] Findings<T> equilibrate() {
    const bool by_diagonal = structure_ == Structure::kPositiveDefinite, general = is_general();
    X *const by_row = scale_[0], *const by_column = scale_[1], *const column_weight = weight_[1];
    const auto wild = [](X scale) -> int { return !StoredScale<X>::is_tame(scale); };
    int untamed = team().sum(n_, [=, rows = reader<false>()](int64_t i) {
      X size = 0;
      rows(i, [&](int64_t j, T a, int64_t) {
        size = larger(size, by_diagonal && j != i ? 0 : magnitude(a));
      });
      return wild(by_row[i] = general ? normaliser(size) : symmetric_scale(size));
    });
    if (general) {
      untamed += team().sum(n_, [=, columns = reader<true>()](int64_t j) {
        X size = 0, sum = 0;
        columns(j, [&](int64_t i, T a, int64_t) {
          size = larger(size, magnitude(a) * by_row[i]), sum += magnitude(a) * by_row[i];
        });
        by_column[j] = normaliser(size), column_weight[j] = normaliser(sum * by_column[j]);
        return wild(by_column[j]);
      });
    }
    const bool was_finite = untamed && apply_scales();
    Findings<T> findings = general ? weigh_rows<true>() : weigh_rows<false>();
    findings.finite |= was_finite;
    fill_last_packs();
    return findings;
  }

  void store_scales(T* to) const {
    for (int axis = 0; axis <= is_general(); ++axis, to += n_) {
      team().for_each(n_, [=, scale = scale_[axis], weight = weight_[axis]](int64_t i) {
        to[i] = from_real<T>(StoredScale<X>{scale[i], weight[i]}.packed());
      });
    }
  }

  // Returns whether they make sense. If not, the matrix must be equilibrated again.
  [[gnu::noinline]] bool recall_scales(const T* from) {
    Mask<Packs> fails{};
    for (int axis = 0; axis <= is_general(); ++axis, from += n_) {
      const auto recall = [&]<class P>(int64_t i, P number) {
        const auto found = StoredScale<P>::unpacked(number);
        std::memcpy(scale_[axis] + i, &found.scale, sizeof(P));
        std::memcpy(weight_[axis] + i, &found.weight, sizeof(P));
        fails = fails | (found.packed() != number) | (number == 0);
      };
      int64_t i = 0;
      for (Packs numbers; kWidth > 1 && i + kWidth <= n_; i += kWidth) {
        std::memcpy(&numbers, static_cast<const void*>(from + i), sizeof numbers);
        recall(i, numbers);
      }
      for (; i < n_; ++i) recall(i, real_part(from[i]));
    }
    fill_last_packs();
    return !any_lane(fails);
  }

  // Calls visit(i, entries) for each row, where entries(put) calls put(j, scaled entry, k).
  template <class Visit>
  void for_each_row(const Visit& visit) const {
    team().for_each(
        n_, [=, rows = reader<false>(), by_row = pending_[0], by_column = pending_[1]](int64_t i) {
          visit(i, [&](const auto& put) {
            rows(i, [&](int64_t j, T a, int64_t k) { put(j, a * (by_row[i] * by_column[j]), k); });
          });
        });
  }

  // Writes the scaled matrix as a `ScaledMatrix` holds it.
  void write_slots(T* slots) const {
    if (plan_.summary[0].has_gaps) std::fill_n(slots, plan_.slot_count(), T{});
    const int32_t* slot_of = (plan_.entries.empty() ? plan_.slots : plan_.entry_slots).data();
    for_each_row([=](int64_t, const auto& entries) {
      entries([=](int64_t, T a, int64_t k) { slots[slot_of[k]] = a; });
    });
  }

  // r = b - A x, and size = |b| + |A| |x| unless that is null.
  template <bool kTranspose, class V>
  [[gnu::noinline]] void residual(const V* b, const V* x, V* r, Real<V>* size) const {
    team().for_each(n_, [=, lines = reader<kTranspose>(), own = pending_[kTranspose],
                         other = pending_[!kTranspose]](int64_t i) {
      V sum{};
      Real<V> sizes{};
      lines(i, [&](int64_t j, T a, int64_t) {
        const T entry = a * other[j];
        const V term = x[j] * entry;
        sum = sum + term;
        sizes += kIsComplex<T> ? magnitude(x[j]) * magnitude(entry) : magnitude(term);
      });
      r[i] = b[i] - sum * own[i];
      if (size) size[i] = magnitude(b[i]) + sizes * own[i];
    });
  }

  // The same in twice the precision, and for the exact sums of duplicates.
  template <bool kTranspose, class V>
  [[gnu::noinline]] void precise_residual(const V* b, const V* x, V* r, Real<V>* size) const {
    team().for_each(n_, [=, lines = reader<kTranspose>(), own = pending_[kTranspose],
                         other = pending_[!kTranspose], lost = lost_](int64_t i) {
      PreciseSum<V> sum{b[i]};
      Real<V> sizes = magnitude(b[i]);
      const bool is_long = lines.start[i + 1] - lines.start[i] > kLongestPlainSum;
      lines(i, [&](int64_t j, T a, int64_t k) {
        const X scale = own[i] * other[j];
        sum.subtract_product(a * scale, x[j]);
        if (lost) sum.low = minus_product(sum.low, x[j], lost[k] * scale);
        if (is_long) sum = sum.normalised();
        sizes += magnitude(x[j]) * magnitude(a * scale);
      });
      r[i] = sum.value(), size[i] = sizes;
    });
  }

 private:
  // The terms that a precise sum takes without being normalised.
  static constexpr int kLongestPlainSum = 32;

  // Calls visit(index, entry, place) along a row, or a column.
  template <bool kTranspose>
  struct Reader {
    const int32_t *start, *index, *source;
    const T* entries;
    uint64_t inner_lines;  // of a tridiagonal matrix, whose indices need not be read; else 0

    template <class Visit>
    JAX_SLA_INLINE void operator()(int64_t line, const Visit& visit) const {
      if (static_cast<uint64_t>(line - 1) < inner_lines) {
        const int64_t k = 3 * line, step = kTranspose ? 2 : 1;
        prefetch_ahead(entries + k);
        visit(line - 1, entries[k - step], k - step), visit(line, entries[k], k);
        return visit(line + 1, entries[k + step], k + step);
      }
      const int64_t first = start[line];
      prefetch_ahead(entries + first), prefetch_ahead(index + first);
      if (kTranspose) prefetch_ahead(source + first);
      for (int64_t k = first, end = start[line + 1]; k < end; ++k) {
        const int64_t place = kTranspose ? source[k] : k;
        visit(index[k], entries[place], place);
      }
    }
  };

  template <bool kTranspose>
  Reader<kTranspose> reader() const {
    const Lines<TableView>& lines = lines_[kTranspose];
    const bool is_tridiagonal = plan_.bandwidth() == 1 && entry_count() == 3 * n_ - 2;
    return {lines.start.data(), lines.index.data(), lines.source.data(), entries_,
            is_tridiagonal ? static_cast<uint64_t>(n_ - 2) : 0};
  }

  bool is_general() const { return structure_ == Structure::kGeneral; }
  int64_t entry_count() const { return std::ssize(plan_.by_rows.index); }
  T* own_entries() { return own_ ? own_ : own_ = arena_.take<T>(entry_count()); }

  // Scales that are not tame could overflow a term, so they go into a copy of the entries. Returns
  // whether those were all finite.
  [[gnu::noinline, gnu::cold]] bool apply_scales() {
    T* scaled = own_entries();
    X taints = 0;
    for (int64_t i = 0; i < n_; ++i) {
      reader<false>()(i, [&](int64_t j, T a, int64_t k) {
        const auto scale = [&](T entry) {
          const X by_row = scale_[0][i], by_column = scale_[1][j];
          return is_general() ? scaled_entry<true>(entry, by_row, by_column)
                              : scaled_entry<false>(entry, by_row, by_column);
        };
        scaled[k] = scale(a), taints += taint(a);
        if (lost_) lost_[k] = scale(lost_[k]);
      });
    }
    if (!ones_) ones_ = arena_.take<X>(n_), std::fill_n(ones_, n_, X{1});
    entries_ = scaled, pending_[0] = pending_[1] = ones_;
    for (int64_t j = 0; j < n_ && is_general(); ++j) {
      X sum = 0;
      reader<true>()(j, [&](int64_t, T a, int64_t) { sum += magnitude(a); });
      weight_[1][j] = normaliser(sum);
    }
    return taints == 0;
  }

  template <bool kGeneral>
  Findings<T> weigh_rows() const {
    const auto rows = reader<false>();
    const int32_t* mirrors = plan_.by_columns.start.empty() ? reader<true>().source : nullptr;
    const auto mirror_of = [=, conjugates = is_self_adjoint(structure_)](int64_t i, int64_t j,
                                                                         int64_t k) {
      if (mirrors) {
        k = mirrors[k];
      } else {
        const int32_t* end = rows.index + rows.start[j + 1];
        const int32_t* found = std::lower_bound(rows.index + rows.start[j], end, i);
        if (found == end || *found != i) return T{};
        k = found - rows.index;
      }
      return conjugates ? conjugate(rows.entries[k]) : rows.entries[k];
    };
    using Total = Both<X, Largest<X>>;
    const auto [taints, asymmetry] =
        tally<Total>(team(), n_,
                     [=, by_row = pending_[0], by_column = pending_[1], weight = weight_[0]](
                         Total& total, int64_t i) {
                       X sum = 0, tainted = 0, gap = 0;
                       rows(i, [&](int64_t j, T a, int64_t k) {
                         sum += magnitude(a) * by_column[j], tainted += taint(a);
                         if (!kGeneral)
                           gap = larger(gap, magnitude(a - mirror_of(i, j, k)) * by_column[j]);
                       });
                       weight[i] = normaliser(sum * by_row[i]);
                       total.first += tainted, total.second.add(gap * by_row[i]);
                     });
    return {taints == 0, asymmetry.value <= kAsymmetryTolerance<T>};
  }

  // A spare lane repeats the last row's scales, which leaves their extremes as they are.
  void fill_last_packs() {
    for (X* array : {scale_[0], scale_[1], weight_[0], weight_[1]}) {
      for (int64_t i = n_; i < packs() * kWidth; ++i) array[i] = array[n_ - 1];
    }
  }

  const Plan& plan_;
  Structure structure_;
  Arena& arena_;
  const Threads& threads_;
  int workers_;
  int64_t n_;
  Lines<TableView> lines_[2];
  const T* entries_ = nullptr;
  T *own_ = nullptr, *lost_ = nullptr;
  X *scale_[2], *weight_[2], *ones_ = nullptr;
  const X* pending_[2] = {};  // the scales that the entries still lack
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
