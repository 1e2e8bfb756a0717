// The team of `core/team.h` for the checks of one large system. Threads share its loops in parts
// that depend only on its order, so sums do not depend on their number.
//
// If `kLanesHoldRows`, the lanes of a pack hold neighbouring rows of that system. A sum then runs
// over the lanes too, and leaves its result in each of them.
#pragma once

#include <array>
#include <vector>

#include "core/irregular.h"
#include "core/team.h"
#include "cpu/sweep.h"
#include "cpu/threads.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T, bool kLanesHoldRows>
class RowTeam {
 public:
  // An item of its loops covers so many rows.
  RowTeam(const Threads& threads, int workers,
          int rows_in_item = kLanesHoldRows ? kLanes<Wide<T>> : 1)
      : threads_(threads), workers_(workers), most_in_part_(kRowsInPart / rows_in_item) {}

  template <class Body>
  JAX_SLA_INLINE void for_each(int64_t n, const Body& body) const {
    in_parts(n, [&](int64_t, int64_t first, int64_t end) __attribute__((flatten)) {
      const Body own = body;  // a local copy cannot alias the arrays
      for (int64_t i = first; i < end; ++i) own(i);
    });
  }

  // Calls body(first, end) for ranges that cover the loop.
  template <class Body>
  JAX_SLA_INLINE void for_each_range(int64_t n, const Body& body) const {
    in_parts(n, [&](int64_t, int64_t first, int64_t end) { body(first, end); });
  }

  template <class Term>
  JAX_SLA_INLINE auto sum(int64_t n, const Term& term) const {
    using Total = decltype(term(0));
    return gather<Total>(n, [term](Total& total, int64_t i) { total = total + term(i); });
  }

  template <class Total, class Body>
  JAX_SLA_INLINE Total gather(int64_t n, const Body& body) const {
    Total first_part{};
    std::vector<Total> others(parts_of(n) - 1);
    in_parts(n, [&](int64_t part, int64_t first, int64_t end) __attribute__((flatten)) {
      const Body own = body;
      Total total{};
      for (int64_t i = first; i < end; ++i) own(total, i);
      (part == 0 ? first_part : others[part - 1]) = total;
    });
    for (const Total& part : others) first_part = first_part + part;
    return across_lanes(first_part);
  }

  template <class M>
  JAX_SLA_INLINE bool any(M mask) const {
    return any_lane(mask);
  }

 private:
  static constexpr int64_t kRowsInPart = 2048, kMostPartsInCache = 128;

  // One, or else a number that divides evenly among a few threads.
  int64_t parts_of(int64_t n) const {
    return n <= most_in_part_ ? 1 : 4 * ((n - 1) / (4 * most_in_part_) + 1);
  }

  // While the vectors fit their caches, threads take one range each, which is mostly the same in
  // every loop. Moving a row to another core can take longer than working on it.
  template <class Loop>
  JAX_SLA_INLINE void in_parts(int64_t n, const Loop& loop) const {
    const int64_t parts = parts_of(n);
    const int64_t shares = parts > kMostPartsInCache ? parts : smaller<int64_t>(workers_, parts);
    const auto run = [&](int, int64_t share) __attribute__((noinline)) {
      for (int64_t p = parts * share / shares, end = parts * (share + 1) / shares; p < end; ++p) {
        loop(p, n * p / parts, n * (p + 1) / parts);
      }
    };
    parts == 1 ? run(0, 0) : threads_.for_each(workers_, shares, run);
  }

  // A total is made of packs alone, so each of them can trade lanes.
  template <int kDistance = 1, class Total>
  JAX_SLA_INLINE static Total across_lanes(Total total) {
    using X = Real<Wide<T>>;
    if constexpr (kLanesHoldRows && kDistance < kLanes<X>) {
      auto packs = __builtin_bit_cast(std::array<X, sizeof(Total) / sizeof(X)>, total);
      for (X& pack : packs) {
        pack = partners<kDistance>(pack, std::make_integer_sequence<int, kLanes<X>>{});
      }
      return across_lanes<2 * kDistance>(total + __builtin_bit_cast(Total, packs));
    } else {
      return total;
    }
  }

  const Threads& threads_;
  int workers_;
  int64_t most_in_part_;
};

template <class Total, class T, bool kLanesHoldRows, class Body>
JAX_SLA_INLINE Total tally(const RowTeam<T, kLanesHoldRows>& team, int64_t n, const Body& body) {
  return team.template gather<Total>(n, body);
}

template <class P, class T>
JAX_SLA_INLINE Real<P> irregular(const RowTeam<T, true>&, int64_t i) {
  Real<P> numbers{};
  for (int k = 0; k < kLanes<P>; ++k) numbers[k] = irregular<P>(i * kLanes<P> + k);
  return numbers;
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
