// Checks the bounds of each entry, and finds overlaps by sorting the ranges.
#pragma once

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

#include "core/copy.h"
#include "cpu/memory.h"

namespace jax_sla::copy_rules {

inline constexpr int64_t kNone = INT64_MAX;

struct Entry {
  int64_t a_start, b_start, length, exchanged;
};

struct Range {
  int64_t start, stop;
  int32_t entry;
  bool is_written;
};

inline bool is_in_bounds(const Entry& entry, const CopyBounds& bounds) {
  const auto fits = [&](int64_t start, int64_t rows) {
    return start >= 0 && start <= rows - entry.length;
  };
  return entry.exchanged >= 0 && entry.exchanged <= entry.length &&
         (entry.length == 0 ||
          (fits(entry.a_start, bounds.a_rows) && fits(entry.b_start, bounds.b_rows)));
}

// Disjoint ranges are usually spread evenly, so one pass into buckets leaves little to sort.
inline std::span<Range> sorted_by_start(std::span<Range> ranges, int64_t rows, Scratch& scratch) {
  if (std::ranges::is_sorted(ranges, {}, &Range::start)) return ranges;
  const int shift =
      static_cast<int>(std::bit_width(static_cast<uint64_t>(rows) / ranges.size() / 2));
  const int64_t buckets = (rows >> shift) + 1;
  uint32_t* ends = scratch.take<uint32_t>(buckets + 1);
  std::fill_n(ends, buckets + 1, 0);
  for (const Range& range : ranges) ++ends[(range.start >> shift) + 1];
  std::partial_sum(ends, ends + buckets, ends);

  Range* sorted = scratch.take<Range>(std::ssize(ranges));
  for (const Range& range : ranges) sorted[ends[range.start >> shift]++] = range;
  for (int64_t bucket = 0, first = 0; bucket < buckets; first = ends[bucket++]) {
    if (ends[bucket] - first > 1) {
      std::ranges::sort(sorted + first, sorted + ends[bucket], {}, &Range::start);
    }
  }
  return {sorted, ranges.size()};
}

// Two ranges clash if they share a row and either is written.
inline int64_t first_clash(std::span<Range> unsorted, int64_t rows, Scratch& scratch) {
  const std::span<Range> ranges = sorted_by_start(unsorted, rows, scratch);
  int64_t first = kNone, any = 0, written = 0;
  for (const Range& range : ranges) {
    if (range.start < (range.is_written ? any : written))
      first = std::min<int64_t>(first, range.entry);
    any = std::max(any, range.stop);
    if (range.is_written) written = std::max(written, range.stop);
  }
  if (first == kNone) return kNone;

  // That found the later range of each clash. The earlier one may have the lower index.
  any = written = kNone;
  for (auto range = ranges.rbegin(); range != ranges.rend(); ++range) {
    if (range->stop > (range->is_written ? any : written))
      first = std::min<int64_t>(first, range->entry);
    any = range->start;
    if (range->is_written) written = range->start;
  }
  return first;
}

// Finds a member's first entry that breaks a rule of `_copy/rules.py`, or gives -1.
template <class Index>
int32_t first_invalid_entry(const CopyEntries<Index>& entries, int64_t member,
                            const CopyBounds& bounds) {
  const auto entry_at = [&](int64_t i) {
    const int64_t k = member * entries.count + i;
    return Entry{entries.a_starts[k], entries.b_starts[k], entries.lengths[k],
                 entries.exchanged[k]};
  };
  int64_t first = kNone;
  bool writes_a = false;
  for (int64_t i = entries.count; i-- > 0;) {
    const Entry entry = entry_at(i);
    if (!is_in_bounds(entry, bounds)) first = i;
    writes_a |= entry.exchanged > 0;
  }

  const bool is_all_in_bounds = first == kNone;
  const auto check = [&](bool of_a, bool of_b, int64_t rows) {
    Scratch scratch;
    Range* const ranges = scratch.take<Range>((of_a * (1 + writes_a) + of_b) * entries.count);
    size_t count = 0;
    for (int32_t i = 0; i < entries.count; ++i) {
      const Entry entry = entry_at(i);
      if (!is_all_in_bounds && !is_in_bounds(entry, bounds)) continue;
      const auto add = [&](int64_t start, int64_t length, bool is_written) {
        if (length > 0) ranges[count++] = {start, start + length, i, is_written};
      };
      if (of_b) add(entry.b_start, entry.length, true);
      if (of_a) add(entry.a_start, entry.exchanged, true);
      if (of_a) add(entry.a_start + entry.exchanged, entry.length - entry.exchanged, false);
    }
    first = std::min(first, first_clash({ranges, count}, rows, scratch));
  };
  check(bounds.is_one_buffer, true, bounds.b_rows);
  if (writes_a && !bounds.is_one_buffer) check(true, false, bounds.a_rows);
  return first == kNone ? -1 : static_cast<int32_t>(first);
}

}  // namespace jax_sla::copy_rules
