// Walks along the rows, or the columns, of one sparse matrix. A line is so short that its loop
// costs as much as its terms, so neighbouring lines share one loop, each in a lane of its own.
#pragma once

#include <utility>

#include "core/analysis/lines.h"
#include "cpu/sweep.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class V>
inline constexpr int kLinesAtOnce =
    std::is_floating_point_v<V> ? std::min(kLanes<Wide<V>>, LineGroup::kLines) : 1;

// The pack whose lane l holds get(l).
template <int kCount, class Get>
JAX_SLA_INLINE auto lane_by_lane(const Get& get) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) JAX_SLA_INLINED {
    return Pack<decltype(get(0)), kCount>{get(kLane)...};
  }(std::make_integer_sequence<int, kCount>{});
}

// kCount neighbouring places in any array.
template <int kCount>
struct Run {
  int64_t first;

  template <class U>
  JAX_SLA_INLINE Pack<U, kCount> operator()(const U* array) const {
    if constexpr (kCount == 1) {
      return array[first];
    } else {
      Pack<U, kCount> pack;
      std::memcpy(&pack, array + first, sizeof pack);
      return pack;
    }
  }
  template <class U>
  JAX_SLA_INLINE void set(U* array, Pack<U, kCount> pack) const {
    if constexpr (kCount == 1) {
      array[first] = pack;
    } else {
      std::memcpy(array + first, &pack, sizeof pack);
    }
  }
  JAX_SLA_INLINE int64_t operator[](int l) const { return first + l; }
};

// The same for any places.
template <int kCount>
struct Scattered {
  int64_t places[kCount];

  template <class U>
  JAX_SLA_INLINE Pack<U, kCount> operator()(const U* array) const {
    return lane_by_lane<kCount>([&](int l) { return array[places[l]]; });
  }
  JAX_SLA_INLINE int64_t operator[](int l) const { return places[l]; }
};

// One entry from each of kCount lines. A line that has ended gives some entry of a later one.
template <class T, int kCount, class Indices>
struct LineEntries {
  using P = Pack<T, kCount>;
  static constexpr bool kIsRagged = std::is_same_v<Indices, Scattered<kCount>>;

  Indices across;           // their indices along the lines
  Scattered<kCount> place;  // among the matrix's entries
  Mask<P> is_inside;

  // Zero for the lines that have ended.
  JAX_SLA_INLINE P masked(P pack) const { return kIsRagged ? select(is_inside, pack, P{}) : pack; }
  // Zero for the entries that are off the diagonal.
  template <class X>
  JAX_SLA_INLINE X on_diagonal(Run<kCount> lines, X pack) const {
    if constexpr (kIsRagged && kCount > 1) {
      using Integer = std::make_signed_t<Word<X>>;
      return select(lane_by_lane<kCount>([&](int l) { return Integer(across[l] - lines[l]); }) == 0,
                    pack, X{});
    } else {
      return across[0] == lines[0] ? pack : X{};
    }
  }
  JAX_SLA_INLINE P operator()(const T* entries) const { return masked(place(entries)); }
};

template <class T, bool kTranspose>
struct LineReader {
  const int32_t *start, *index, *source;
  const LineGroup* groups;
  const T* entries;
  int64_t size;

  JAX_SLA_INLINE int64_t length(int64_t line) const { return start[line + 1] - start[line]; }
  JAX_SLA_INLINE int64_t place_of(int64_t k) const { return kTranspose ? source[k] : k; }

  // Calls visit(run) for kCount lines from `first` on, or else for each of them.
  template <int kCount, class Visit>
  JAX_SLA_INLINE void cover(int64_t first, const Visit& visit) const {
    if (kCount == 1 || group_of(first).shape != LineGroup::kApart) return visit(Run<kCount>{first});
    for (int64_t i = first; i < smaller(first + kCount, size); ++i) visit(Run<1>{i});
  }

  template <int kCount>
  JAX_SLA_INLINE int64_t longest(Run<kCount> lines) const {
    return kCount == 1 ? length(lines.first) : group_of(lines.first).longest;
  }

  // Calls visit(LineEntries) for each step along the lines.
  template <int kCount, class Visit>
  JAX_SLA_INLINE void operator()(Run<kCount> lines, const Visit& visit) const {
    using Counts = Mask<Pack<T, kCount>>;
    const int64_t first = start[lines.first], count = longest(lines);
    for (int l = 0; l < kCount; l += 2) prefetch_ahead(entries + first + 4 * l);
    Scattered<kCount> place;
    if (kCount == 1 || group_of(lines.first).shape == LineGroup::kParallel) {
      const int64_t model =
          kCount == 1 ? lines.first : group_of(lines.first).model + lines.first % LineGroup::kLines;
      const int64_t begin = start[model];
      if (kCount == 1) prefetch_tables(first);
      for (int64_t k = begin; k < begin + count; ++k) {
        for (int l = 0; l < kCount; ++l)
          place.places[l] = place_of(k + l * count) + (first - begin);
        const Run<kCount> across{index[k] + (lines.first - model)};
        visit(LineEntries<T, kCount, Run<kCount>>{across, place, Counts{} == 0});
      }
    } else if constexpr (kCount > 1) {
      prefetch_tables(first);
      Scattered<kCount> heads, across;
      for (int l = 0; l < kCount; ++l) heads.places[l] = start[lines[l]];
      Counts left = convert<Counts>(lines(start + 1) - lines(start));
      for (int64_t k = 0; k < count; ++k, left -= 1) {
        for (int l = 0; l < kCount; ++l) {
          across.places[l] = index[heads[l] + k], place.places[l] = place_of(heads[l] + k);
        }
        visit(LineEntries<T, kCount, Scattered<kCount>>{across, place, left > 0});
      }
    }
  }

 private:
  JAX_SLA_INLINE const LineGroup& group_of(uint64_t line) const {
    return groups[line / LineGroup::kLines];
  }
  JAX_SLA_INLINE void prefetch_tables(int64_t k) const {
    prefetch_ahead(index + k);
    if (kTranspose) prefetch_ahead(source + k);
  }
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
