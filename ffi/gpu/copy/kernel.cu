// The copy kernel. A leaf's ranges are laid end to end as words, and each crew of 32 neighbouring
// threads takes a run of those. So the load is even whatever the lengths, and accesses coalesce.
#include <algorithm>
#include <cstdio>

#include "gpu/copy/kernel.h"
#include "gpu/launch.h"

namespace jax_sla::gpu {
namespace {

constexpr int64_t kCrew = 32, kRun = 16 * kCrew;  // threads, and the words that they take at once
constexpr int64_t kThreadsToFillDevice = 1 << 19;
constexpr size_t kLeavesPerLaunch = 64;  // a kernel's arguments may take 4 KB

struct alignas(16) WideWord {
  uint64_t halves[2];
};

template <class Index>
struct Move {
  CopyLeaf leaves[kLeavesPerLaunch];
  CheckedEntries<Index> entries;
  int64_t threads;  // for one member of one leaf
  OnFailure on_failure;

  __device__ void operator()(int64_t i) const {
    const int64_t thread = i % threads, member = i / threads % entries.members;
    CopyLeaf leaf = leaves[i / threads / entries.members];
    leaf.a += entries.sources[member] * leaf.a_bytes;
    leaf.b += member * leaf.b_bytes;
    if (const int32_t invalid = entries.first_invalid[member]; invalid >= 0) {
      if (on_failure.warns && i == member * threads) {
        printf("jax_sla: entry %d of a batch of copies is invalid; nothing was copied\n", invalid);
      }
      return mark(leaf, member, thread);
    }
    if (leaf.row_bytes == 0) return;

    const uint64_t bits = reinterpret_cast<uintptr_t>(leaf.a) |
                          reinterpret_cast<uintptr_t>(leaf.b) |
                          static_cast<uint64_t>(leaf.row_bytes);
    if (bits % 16 == 0) return move<WideWord>(leaf, member, thread);
    if (bits % 8 == 0) return move<uint64_t>(leaf, member, thread);
    if (bits % 4 == 0) return move<uint32_t>(leaf, member, thread);
    if (bits % 2 == 0) return move<uint16_t>(leaf, member, thread);
    move<uint8_t>(leaf, member, thread);
  }

  // Marks the rows of an invalid member, with one crew for each entry.
  __device__ void mark(const CopyLeaf& leaf, int64_t member, int64_t thread) const {
    const auto fill = [&](char* rows, RowRange range, int64_t own, int64_t step) {
      const int64_t stop = range.stop * leaf.row_bytes;
      for (int64_t k = range.start * leaf.row_bytes + own; k < stop; k += step) rows[k] = leaf.mark;
    };
    const CopyBounds& bounds = on_failure.bounds;
    if (on_failure.marked == Marked::kAllOfB) fill(leaf.b, {0, bounds.b_rows}, thread, threads);
    if (on_failure.marked != Marked::kDestinations) return;
    for (int64_t i = thread / kCrew; i < entries.count; i += threads / kCrew) {
      const int64_t k = member * entries.count + i;
      fill(leaf.b, destination<Index>(entries, k, bounds, false), thread % kCrew, kCrew);
      fill(leaf.a, destination<Index>(entries, k, bounds, true), thread % kCrew, kCrew);
    }
  }

  template <class Word>
  __device__ void move(const CopyLeaf& leaf, int64_t member, int64_t thread) const {
    const int64_t width = leaf.row_bytes / int64_t{sizeof(Word)};
    const int64_t last = (member + 1) * entries.count - 1, total = entries.ends[last] * width;
    // The entry in hand: its words end at `end`, and those before `split` are exchanged.
    int64_t entry = last - entries.count, end = 0, split = 0, a_shift = 0, b_shift = 0;

    for (int64_t run = thread / kCrew * kRun; run < total; run += threads / kCrew * kRun) {
      const int64_t stop = run + kRun < total ? run + kRun : total;
      for (int64_t word = run + thread % kCrew; word < stop; word += kCrew) {
        if (word >= end) {
          entry = first_ending_after(word, width, entry + 1, last);
          const int64_t origin = entries.ends[entry] - entries.lengths[entry];
          end = entries.ends[entry] * width;
          split = (origin + entries.exchanged[entry]) * width;
          a_shift = (entries.a_starts[entry] - origin) * width;
          b_shift = (entries.b_starts[entry] - origin) * width;
        }
        Word& a = reinterpret_cast<Word*>(leaf.a)[word + a_shift];
        Word& b = reinterpret_cast<Word*>(leaf.b)[word + b_shift];
        const Word moved = a;
        if (word < split) a = b;
        b = moved;
      }
    }
  }

  // It is usually the very next entry.
  __device__ int64_t first_ending_after(int64_t word, int64_t width, int64_t low,
                                        int64_t high) const {
    if (entries.ends[low] * width > word) return low;
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      if (entries.ends[middle] * width > word) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }
};

}  // namespace

template <class Index>
void move_ranges(Stream stream, std::span<const CopyLeaf> leaves, CheckedEntries<Index> entries,
                 OnFailure on_failure) {
  static_assert(sizeof(Move<Index>) + sizeof(int64_t) <= 4096);
  if (entries.members == 0 || entries.count == 0) return;
  for (size_t first = 0; first < leaves.size(); first += kLeavesPerLaunch) {
    const auto some = leaves.subspan(first, std::min(kLeavesPerLaunch, leaves.size() - first));
    Move<Index> body{{}, entries, 0, on_failure};
    on_failure.warns = false;  // the first launch speaks for all
    std::copy(some.begin(), some.end(), body.leaves);

    // The lengths are on the device, so only the buffers bound the work.
    int64_t most_bytes = 0;
    for (const CopyLeaf& leaf : some) most_bytes = std::max(most_bytes, leaf.b_bytes);
    const int64_t pairs = static_cast<int64_t>(some.size()) * entries.members;
    const int64_t crews = std::min(kThreadsToFillDevice / kCrew / pairs, most_bytes / kRun);
    body.threads = kCrew * std::max<int64_t>(crews, 1);
    for_each(stream, pairs * body.threads, body);
  }
}

template void move_ranges(Stream, std::span<const CopyLeaf>, CheckedEntries<int32_t>, OnFailure);
template void move_ranges(Stream, std::span<const CopyLeaf>, CheckedEntries<int64_t>, OnFailure);

}  // namespace jax_sla::gpu
