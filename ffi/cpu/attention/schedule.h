// Cuts a pass into tasks, and fixes the order in which they add to the sums that they share.
#pragma once

#include <vector>

#include "cpu/attention/job.h"

namespace jax_sla::attention {

// Keys are counted from the first partner of a tile.
struct Range {
  int32_t first, stop;

  int32_t size() const { return stop - first; }
  bool is_empty() const { return stop <= first; }
  Range within(Range other) const {
    return {first > other.first ? first : other.first, stop < other.stop ? stop : other.stop};
  }
};

// A tile with some of its key heads and some of its keys.
struct Task {
  const Tile* tile;
  Range kv_heads, keys;
  int32_t block_size;  // it divides that of the table
  int64_t turn;        // the backward pass has one for each key head, from this one on
};

// Tasks must begin in their order here, since a turn may wait for an earlier one.
struct Schedule {
  static constexpr int64_t kNone = -1;

  std::vector<Task> tasks;
  std::vector<int64_t> previous;  // for each turn, the last one that adds to the same sums
  // Whether turns may meet in a sum at different keys, so that each must wait for all of the last.
  bool is_serial = false;
  int workers = 1;
};

// The threads decide only how heads are grouped into tasks, which changes no result.
Schedule make_schedule(const Job& job, const Threads& threads);

}  // namespace jax_sla::attention
