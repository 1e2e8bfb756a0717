// Shares out the bytes of a batch of copies evenly among the threads.
#include "cpu/copy/run.h"

#include <algorithm>
#include <cstring>

#include "cpu/copy/bytes.h"
#include "cpu/copy/rules.h"
#include "cpu/memory.h"

namespace jax_sla {
namespace {

constexpr double kNanosecondsPerByte = 0.05, kNanosecondsPerEntry = 10;
constexpr int64_t kTasksPerWorker = 8;
constexpr int64_t kStreamedTotal = 32 << 20, kStreamedRun = 1024;  // the least bytes for it
// Ranges lie anywhere, so the processor cannot guess where the next ones start.
constexpr int64_t kEntriesAhead = 8;

// Moves the bytes from `first` up to `end`, counted with one member's ranges laid end to end. For
// each entry, `before` holds the number of rows in that member's earlier entries.
template <class Index>
void move_bytes(const CopyLeaf& leaf, const CopyEntries<Index>& entries, int64_t member,
                const Index* before, int64_t first, int64_t end, bool streams) {
  char* const a_rows = leaf.a + entries.sources[member] * leaf.a_bytes;
  char* const b_rows = leaf.b + member * leaf.b_bytes;
  const int64_t width = leaf.row_bytes, stop = (member + 1) * entries.count;
  int64_t i =
      std::upper_bound(before + stop - entries.count, before + stop, first / width) - before - 1;
  for (; first < end; ++i) {
    if (const int64_t next = i + kEntriesAhead; next < stop && entries.lengths[next] > 0) {
      __builtin_prefetch(a_rows + entries.a_starts[next] * width);
      if (!streams || entries.lengths[next] * width < kStreamedRun)
        __builtin_prefetch(b_rows + entries.b_starts[next] * width, 1);
    }
    if (entries.lengths[i] == 0) continue;
    const int64_t origin = before[i] * width, from = first - origin;
    const int64_t to = std::min(entries.lengths[i] * width, end - origin);
    const int64_t split = std::clamp(entries.exchanged[i] * width, from, to);
    char *a = a_rows + entries.a_starts[i] * width, *b = b_rows + entries.b_starts[i] * width;
    if (from < split) exchange_bytes(a + from, b + from, split - from);
    if (streams && to - split >= kStreamedRun) {
      const bool has_next = i + 1 < stop && entries.lengths[i + 1] > 0;
      const char* next = has_next ? a_rows + entries.a_starts[i + 1] * width : a;
      stream_bytes(b + split, a + split, to - split, next);
    } else {
      std::memcpy(b + split, a + split, to - split);
    }
    first = origin + to;
  }
  if (streams) finish_streaming();
}

}  // namespace

template <class Index>
void CopyJob<Index>::check(const Threads& threads) const {
  const int workers = threads.worth_using(kNanosecondsPerEntry * entries.members * entries.count);
  // A permutation has the rules of a copy from a second buffer.
  const CopyBounds rules{bounds.a_rows, bounds.b_rows, bounds.is_one_buffer && !permutes};
  threads.for_each(workers, entries.members, [&](int, int64_t member) {
    first_invalid[member] = copy_rules::first_invalid_entry(entries, member, rules);
  });
}

// All bytes to move are numbered by member, leaf and entry, and each task takes an equal share.
template <class Index>
void CopyJob<Index>::run(const Threads& threads) const {
  if (permutes) return run_staged(threads);
  const int64_t members = entries.members, count = entries.count;
  int64_t row_bytes = 0;
  for (const CopyLeaf& leaf : leaves) row_bytes += leaf.row_bytes;

  Scratch scratch;
  Index* const rows_before = scratch.take<Index>(members * count);
  int64_t* const bytes_before = scratch.take<int64_t>(members + 1);
  bytes_before[0] = 0;
  for (int64_t member = 0; member < members; ++member) {
    Index rows = 0;  // they are disjoint, so their number fits
    if (first_invalid[member] < 0) {
      for (int64_t i = member * count; i < (member + 1) * count; rows += entries.lengths[i++]) {
        rows_before[i] = rows;
      }
    }
    bytes_before[member + 1] = bytes_before[member] + rows * row_bytes;
  }

  const int64_t total = bytes_before[members];
  if (total == 0) return;
  const double visits = 1.0 * members * count * leaves.size();
  const int workers =
      threads.worth_using(kNanosecondsPerByte * total + kNanosecondsPerEntry * visits);
  const int64_t share = (total / (workers > 1 ? kTasksPerWorker * workers : 1) / kLine + 1) * kLine;
  threads.for_each(workers, (total + share - 1) / share, [&](int, int64_t task) {
    const int64_t first = task * share, end = std::min(first + share, total);
    int64_t member =
        std::upper_bound(bytes_before, bytes_before + members, first) - bytes_before - 1;
    for (; bytes_before[member] < end; ++member) {
      const int64_t rows = (bytes_before[member + 1] - bytes_before[member]) / row_bytes;
      int64_t origin = bytes_before[member];
      for (const CopyLeaf& leaf : leaves) {
        const int64_t size = rows * leaf.row_bytes;
        const int64_t from = std::max<int64_t>(first - origin, 0),
                      to = std::min(end - origin, size);
        if (from < to)
          move_bytes(leaf, entries, member, rows_before, from, to, total >= kStreamedTotal);
        origin += size;
      }
    }
  });
}

// The rows that move are laid end to end in a staging buffer, and then copied to their places.
template <class Index>
void CopyJob<Index>::run_staged(const Threads& threads) const {
  const int64_t members = entries.members, count = entries.count;
  Scratch scratch;
  Index *const places = scratch.take<Index>(members * count), *const lengths = scratch.take<Index>(
                                                                  members * count);
  int64_t most_rows = 0;
  for (int64_t member = 0; member < members; ++member) {
    Index rows = 0;
    for (int64_t i = member * count; i < (member + 1) * count; rows += lengths[i++]) {
      const bool moves = first_invalid[member] < 0 && entries.a_starts[i] != entries.b_starts[i];
      places[i] = rows, lengths[i] = moves ? entries.lengths[i] : 0;
    }
    most_rows = std::max<int64_t>(most_rows, rows);
  }

  std::vector<CopyLeaf> out(leaves.begin(), leaves.end()), back = out;
  for (size_t k = 0; k < leaves.size(); ++k) {
    out[k].b_bytes = back[k].a_bytes = most_rows * leaves[k].row_bytes;
    out[k].b = back[k].a = scratch.take<char>(members * out[k].b_bytes);
  }
  const auto copy = [&](std::span<const CopyLeaf> arrays, const Index* from, const Index* to) {
    const CopyEntries<Index> ranges{from,    to,   lengths, entries.exchanged, entries.sources,
                                    members, count};
    CopyJob{arrays, ranges, bounds, first_invalid}.run(threads);
  };
  copy(out, entries.a_starts, places);
  copy(back, places, entries.b_starts);
}

// Ranges that overlap are marked once, so the cost is bounded by the size of the buffers.
template <class Index>
bool CopyJob<Index>::mark(int64_t member, Marked marked) const {
  bool has_marked = false;
  for (const bool in_a : {false, true}) {
    std::vector<RowRange> ranges;
    if (marked == Marked::kAllOfB && !in_a) ranges.push_back({0, bounds.b_rows});
    for (int64_t i = 0; marked == Marked::kDestinations && i < entries.count; ++i) {
      ranges.push_back(destination(entries, member * entries.count + i, bounds, in_a));
    }
    std::ranges::sort(ranges, {}, &RowRange::start);
    for (int64_t done = 0; const RowRange range : ranges) {
      const int64_t first = std::max(done, range.start);
      if (first >= range.stop) continue;
      for (const CopyLeaf& leaf : leaves) {
        char* rows = in_a ? leaf.a + member * leaf.a_bytes : leaf.b + member * leaf.b_bytes;
        std::fill(rows + first * leaf.row_bytes, rows + range.stop * leaf.row_bytes, leaf.mark);
      }
      done = range.stop, has_marked = true;
    }
  }
  return has_marked;
}

template struct CopyJob<int32_t>;
template struct CopyJob<int64_t>;

}  // namespace jax_sla
