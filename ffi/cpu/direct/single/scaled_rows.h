// One sparse matrix in the caller's order, with the scales of a `ScaledMatrix`. Its residuals run
// along rows, and mostly read the caller's values in place, so a solve need not load the matrix.
#pragma once

#include "core/checks/extra_precision.h"
#include "core/checks/scaling.h"
#include "core/direct/stored_scales.h"
#include "core/direct/structure.h"
#include "cpu/direct/single/line_reader.h"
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
  // The least lead of a real matrix's diagonal over the rest of its row, with or without the row's
  // weight. If that is positive, no pivot is smaller, and its reciprocal bounds the condition
  // number (Varah). `equilibrate` finds it.
  X dominance() const { return dominance_; }

  // The scales that a reader's entries still lack.
  const X* pending(int axis) const { return pending_[axis]; }
  template <bool kTranspose>
  LineReader<T, kTranspose> reader() const {
    const Lines<TableView>& lines = lines_[kTranspose];
    const auto groups = kTranspose ? plan_.column_groups : plan_.row_groups;
    return {lines.start.data(), lines.index.data(), lines.source.data(),
            groups.data(),      entries_,           n_};
  }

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
    const bool general = is_general();
    X *const by_row = scale_[0], *const by_column = scale_[1], *const column_weight = weight_[1];
    const auto set = []<class P>(auto lines, X* scales, P scale) JAX_SLA_INLINED {
      lines.set(scales, scale);
      return any_lane(!StoredScale<P>::is_tame(scale));
    };
    const auto rows = reader<false>();
    const auto columns = reader<true>();
    int untamed = 0;
    if (structure_ == Structure::kPositiveDefinite) {
      untamed = along<int, 1>(rows, [=](int& total, Run<1> i) {
        X size = 0;
        rows(i, [&](auto at) { size = at.across[0] == i[0] ? magnitude(at(rows.entries)) : size; });
        total += set(i, by_row, symmetric_scale(size));
      });
    } else {
      untamed = along<int>(rows, [=](int& total, auto i) JAX_SLA_INLINED {
        decltype(i(by_row)) size{};
        rows(i, [&](auto at) { size = larger(size, magnitude(at(rows.entries))); });
        total += set(i, by_row, general ? normaliser(size) : symmetric_scale(size));
      });
    }
    if (general) {
      untamed += along<int>(columns, [=](int& total, auto j) JAX_SLA_INLINED {
        decltype(j(by_column)) size{}, sum{};
        columns(j, [&](auto at) {
          const auto scaled = magnitude(at(columns.entries)) * at.across(by_row);
          size = larger(size, scaled), sum += scaled;
        });
        j.set(column_weight, normaliser(sum * normaliser(size)));
        total += set(j, by_column, normaliser(size));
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
    int failures = 0;
    for (int axis = 0; axis <= is_general(); ++axis, from += n_) {
      const auto recall = [scale = scale_[axis], weight = weight_[axis]](auto i, auto number) {
        const auto found = StoredScale<decltype(number)>::unpacked(number);
        i.set(scale, found.scale), i.set(weight, found.weight);
        return any_lane(!found.is_packed_as(number));
      };
      const int64_t whole = n_ / kWidth;
      failures += team_for<kWidth>().sum(whole, [=](int64_t run) -> int {
        const Run<kWidth> i{run * kWidth};
        return recall(i, real_part(i(from)));
      });
      for (int64_t i = whole * kWidth; i < n_; ++i)
        failures += recall(Run<1>{i}, real_part(from[i]));
    }
    fill_last_packs();
    return failures == 0;
  }

  // Calls begin(i) for each row, and after that put(i, j, scaled entry, place) for its entries.
  template <class Begin, class Put>
  void for_each_entry(const Begin& begin, const Put& put) const {
    const auto rows = reader<false>();
    const X *by_row = pending_[0], *by_column = pending_[1];
    along<kLinesAtOnce<T>>(rows, [=]<int kCount>(Run<kCount> i) JAX_SLA_INLINED {
      for (int l = 0; l < kCount; ++l) begin(i[l]);
      rows(i, [&](auto at) JAX_SLA_INLINED {
        const auto scaled = at.place(rows.entries) * (i(by_row) * at.across(by_column));
        if constexpr (kCount == 1) {
          put(i[0], at.across[0], scaled, at.place[0]);
        } else {
#pragma GCC unroll 4
          for (int l = 0; l < kCount; ++l) {
            if (at.is_inside[l]) put(i[l], at.across[l], scaled[l], at.place[l]);
          }
        }
      });
    });
  }

  // Writes the scaled matrix as a `ScaledMatrix` holds it.
  void write_slots(T* slots) const {
    if (plan_.summary[0].has_gaps) std::fill_n(slots, plan_.slot_count(), T{});
    const int32_t* slot_of = (plan_.entries.empty() ? plan_.slots : plan_.entry_slots).data();
    for_each_entry([](int64_t) {},
                   [=](int64_t, int64_t, T a, int64_t k) { slots[slot_of[k]] = a; });
  }

  // r = b - A x, and size = |b| + |A| |x| unless that is null. For ragged lines x takes its scales
  // in `room` first, so that each term has only one number to look up.
  template <bool kTranspose, class V>
  [[gnu::noinline]] void residual(const V* b, const V* x, V* r, Real<V>* size, V* room) const {
    constexpr int kCount = kLinesAtOnce<V>;
    const auto lines = reader<kTranspose>();
    const X *own = pending_[kTranspose], *other = pending_[!kTranspose];
    if (kCount > 1 && plan_.summary[0].has_ragged_groups) {
      team_for<kCount>().for_each(runs<kCount>(), [=](int64_t run) {
        const Run<kCount> j{run * kCount};
        j.set(room, j(x) * j(other));
      });
    }
    along<kCount>(lines, [=](auto i) JAX_SLA_INLINED {
      decltype(i(r)) sum{};
      decltype(i(size)) sizes{};
      lines(i, [&](auto at) {
        const auto entry = at(lines.entries);
        const auto known = at.kIsRagged ? at.across(room) : at.across(x) * at.across(other);
        const auto term = known * entry;
        sum = sum + term;
        sizes += kIsComplex<T> ? magnitude(known) * magnitude(entry) : magnitude(term);
      });
      const auto given = i(b);
      i.set(r, given - sum * i(own));
      if (size) i.set(size, magnitude(given) + sizes * i(own));
    });
  }

  // The same in twice the precision, and for the exact sums of duplicates.
  template <bool kTranspose, class V>
  [[gnu::noinline]] void precise_residual(const V* b, const V* x, V* r, Real<V>* size) const {
    const auto lines = reader<kTranspose>();
    const X *own = pending_[kTranspose], *other = pending_[!kTranspose];
    along<kLinesAtOnce<V>>(lines, [=, lost = lost_](auto i) JAX_SLA_INLINED {
      PreciseSum<decltype(i(b))> sum{i(b)};
      auto sizes = magnitude(i(b));
      const bool is_long = lines.longest(i) > kLongestPlainSum;
      lines(i, [&](auto at) {
        const auto scale = i(own) * at.across(other);
        const auto entry = at(lines.entries) * scale;
        const auto known = at.across(x);
        sum.subtract_product(entry, known);
        if (lost) sum.low = minus_product(sum.low, known, at(lost) * scale);
        if (is_long) sum = sum.normalised();
        sizes += magnitude(known) * magnitude(entry);
      });
      i.set(r, sum.value()), i.set(size, sizes);
    });
  }

 private:
  // The terms that a precise sum takes without being normalised.
  static constexpr int kLongestPlainSum = 32;

  template <int kCount>
  int64_t runs() const {
    return (n_ + kCount - 1) / kCount;
  }
  template <int kCount>
  RowTeam<T, false> team_for() const {
    return {threads_, workers_, kCount};
  }

  // Calls visit(run), or visit(total, run), for runs of up to kCount lines that cover them all.
  template <int kCount, class Reader, class Visit>
  JAX_SLA_INLINE void along(const Reader& lines, const Visit& visit) const {
    team_for<kCount>().for_each(
        runs<kCount>(), [=](int64_t run) { lines.template cover<kCount>(run * kCount, visit); });
  }
  template <class Total, int kCount = kLinesAtOnce<T>, class Reader, class Visit>
  JAX_SLA_INLINE Total along(const Reader& lines, const Visit& visit) const {
    return tally<Total>(team_for<kCount>(), runs<kCount>(), [=](Total& total, int64_t run) {
      lines.template cover<kCount>(run * kCount, [&](auto i) JAX_SLA_INLINED { visit(total, i); });
    });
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
      reader<false>()(Run<1>{i}, [&](auto at) {
        const int64_t j = at.across[0], k = at.place[0];
        const T a = entries_[k];
        const auto scale = [&](T entry) {
          const X by_row = scale_[0][i], by_column = scale_[1][j];
          return is_general() ? scaled_entry<true>(entry, by_row, by_column)
                              : scaled_entry<false>(entry, by_row, by_column);
        };
        scaled[k] = scale(a), taints += taint(a);
        if (lost_) lost_[k] = scale(lost_[k]);
      });
    }
    if (!ones_) std::fill_n(ones_ = arena_.take<X>(packs() * kWidth), packs() * kWidth, X{1});
    entries_ = scaled, pending_[0] = pending_[1] = ones_;
    for (int64_t j = 0; j < n_ && is_general(); ++j) {
      X sum = 0;
      reader<true>()(Run<1>{j}, [&](auto at) { sum += magnitude(at(entries_)); });
      weight_[1][j] = normaliser(sum);
    }
    return taints == 0;
  }

  template <bool kGeneral>
  Findings<T> weigh_rows() {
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
    using Total = Both<X, Both<Largest<X>, Largest<X>>>;
    const X *by_row = pending_[0], *by_column = pending_[1];
    const auto [taints, worst] = along<Total>(
        rows, [=, weight = weight_[0]]<int kCount>(Total& total, Run<kCount> i) JAX_SLA_INLINED {
          Pack<X, kCount> sum{}, diagonal{}, tainted{}, gap{};
          rows(i, [&](auto at) {
            const auto a = at(rows.entries);
            const auto scale = at.across(by_column);
            const auto size = magnitude(a) * scale;
            sum += size, diagonal += at.on_diagonal(i, size), tainted += taint(a);
            if constexpr (!kGeneral) {
              const auto mirrored = lane_by_lane<kCount>(
                  [&](int l) { return mirror_of(i[l], at.across[l], at.place[l]); });
              gap = larger(gap, magnitude(a - at.masked(mirrored)) * scale);
            }
          });
          const auto own_weight = normaliser(sum * i(by_row));
          i.set(weight, own_weight);
          const X rounding = 1 + static_cast<X>(rows.longest(i)) * Limits<X>::epsilon();
          const auto lead = (2 * diagonal - sum * rounding) * i(by_row) *
                            smaller(own_weight, splat<decltype(sum)>(1));
          const auto greater = [](auto a, auto b) { return larger(a, b); };
          total.first += fold(tainted, [](auto a, auto b) { return a + b; });
          total.second.first.add(fold(gap * i(by_row), greater));
          total.second.second.add(
              fold(select(lead > 0, 1 - lead, splat<decltype(sum)>(1)), greater));
        });
    dominance_ = kIsComplex<T> ? 0 : 1 - worst.second.value;
    return {taints == 0, worst.first.value <= kAsymmetryTolerance<T>};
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
  X dominance_ = 0;
  const X* pending_[2] = {};
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
