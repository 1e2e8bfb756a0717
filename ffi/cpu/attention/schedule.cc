// Orders the tiles, longest first, and finds those whose gradients meet in a sum.
#include "cpu/attention/schedule.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace jax_sla::attention {
namespace {

// A tile with so few queries for each key head is limited by reading its keys, as in decoding.
constexpr int64_t kFewQueries = 64;
// The forward pass of such a tile takes its keys in parts of about this size, in parallel.
constexpr int32_t kPartKeys = 512;
// It takes several heads at once, in blocks so small that the next one fits the cache beside them.
constexpr int32_t kMostHeads = 8, kStreamedKeys = 16;
constexpr double kFlopsPerNanosecond = 50;
// Reading a key costs as much as its products with so many queries, and so does reading a query.
constexpr int64_t kCostOfReading = 24;

int64_t queries_of(const Job& job, const Tile& tile) { return int64_t{tile.live} * job.group(); }

int64_t cost_of(const Job& job, const Tile& tile) {
  return (queries_of(job, tile) + kCostOfReading) * tile.partners +
         kCostOfReading * tile.rows * job.group();
}

int32_t part_size(const Job& job, const Tile& tile) {
  if (job.is_backward || queries_of(job, tile) > kFewQueries) return kMostRows;
  return (kPartKeys + job.block_size - 1) / job.block_size * job.block_size;
}

int32_t block_size(const Job& job, const Tile& tile) {
  const bool is_streamed = queries_of(job, tile) <= kFewQueries && tile.partners > job.block_size;
  return is_streamed ? std::gcd(job.block_size, kStreamedKeys) : job.block_size;
}

int32_t keys_of(const Tile& tile) { return tile.has_work() ? tile.partners : 0; }

// Later rows come first among equals: in a window they are ahead from the start, and never wait.
std::vector<const Tile*> longest_first(const Job& job) {
  std::vector<const Tile*> tiles;
  for (const Tile& tile : job.tiles) {
    if (tile.rows > 0) tiles.push_back(&tile);
  }
  std::ranges::sort(tiles, std::greater{},
                    [&](const Tile* tile) { return std::pair(cost_of(job, *tile), tile); });
  return tiles;
}

// Tiles whose keys overlap, directly or through others, form a chain.
struct Chains {
  std::vector<int64_t> of_tile;
  int64_t count = 0;
  bool repeats_a_page = false;

  Chains(const Job& job, std::vector<const Tile*> tiles) : of_tile(job.tiles.size()) {
    std::erase_if(tiles, [](const Tile* tile) { return !tile->has_work(); });
    std::ranges::sort(tiles, {},
                      [](const Tile* tile) { return std::pair(tile->buffer, tile->partner_row); });
    std::vector<int32_t> last_user(job.pages ? job.kv_rows / job.page_size : 0, -1);
    int32_t buffer = -1, stop = 0, next_page = 0;
    for (const Tile* tile : tiles) {
      if (tile->buffer != buffer) buffer = tile->buffer, stop = next_page = 0;
      count += tile->partner_row >= stop;
      of_tile[tile - job.tiles.data()] = count - 1;
      stop = std::max(stop, tile->partner_row + tile->partners);
      if (!job.pages) continue;
      next_page = std::max(next_page, tile->partner_row / job.page_size);
      for (; next_page <= (stop - 1) / job.page_size; ++next_page) {
        const int32_t page = job.stored_page(buffer, next_page);
        repeats_a_page |= std::exchange(last_user[page], buffer) == buffer;
      }
    }
  }
};

// Gives each key head of each task a turn in its chain.
void order_gradients(const Job& job, const std::vector<const Tile*>& tiles, Schedule& schedule) {
  const Chains chains(job, tiles);
  schedule.is_serial = chains.repeats_a_page || (job.d_bias && !job.d_bias.has_keys);
  const int64_t apart = job.d_bias && job.d_bias.head_bytes == 0 ? 1 : job.kv_heads;
  std::vector<int64_t> last((schedule.is_serial ? job.buffers : chains.count) * apart,
                            Schedule::kNone);
  for (Task& task : schedule.tasks) {
    if (!task.tile->has_work()) continue;
    const int64_t chain =
        schedule.is_serial ? task.tile->buffer : chains.of_tile[task.tile - job.tiles.data()];
    task.turn = std::ssize(schedule.previous);
    for (int32_t head = task.kv_heads.first; head < task.kv_heads.stop; ++head) {
      const int64_t turn = std::ssize(schedule.previous);
      schedule.previous.push_back(std::exchange(last[chain * apart + head % apart], turn));
    }
  }
  if (schedule.is_serial) {
    schedule.workers = static_cast<int>(std::min<int64_t>(schedule.workers, std::ssize(last)));
  }
}

}  // namespace

Schedule make_schedule(const Job& job, const Threads& threads) {
  const std::vector<const Tile*> tiles = longest_first(job);
  double cost = 0;
  int64_t parts = 0;
  for (const Tile* tile : tiles) {
    cost += static_cast<double>(cost_of(job, *tile));
    parts += 1 + std::max(keys_of(*tile) - 1, 0) / part_size(job, *tile);
  }
  Schedule schedule;
  const double flops = cost * job.kv_heads * job.head_dim * (job.is_backward ? 10 : 4);
  schedule.workers = threads.worth_using(flops / kFlopsPerNanosecond);

  // Heads usually lie side by side in memory, so a small tile takes as many as leave enough tasks.
  const int64_t most_heads = std::max<int64_t>(parts * job.kv_heads / (4 * schedule.workers), 1);
  for (const Tile* tile : tiles) {
    const bool is_small = queries_of(job, *tile) <= kFewQueries && !job.d_bias;
    const auto heads =
        static_cast<int32_t>(is_small ? std::min<int64_t>(most_heads, kMostHeads) : 1);
    const int32_t keys = keys_of(*tile), part = part_size(job, *tile);
    for (int32_t head = 0; head < job.kv_heads; head += heads) {
      for (int32_t first = 0; first == 0 || first < keys; first += part) {
        const int64_t turn = std::ssize(schedule.tasks);
        schedule.tasks.push_back({tile,
                                  {head, std::min(head + heads, job.kv_heads)},
                                  {first, std::min(first + part, keys)},
                                  block_size(job, *tile),
                                  turn});
        if (!job.is_backward) schedule.previous.push_back(first ? turn - 1 : Schedule::kNone);
      }
    }
  }
  if (job.is_backward) order_gradients(job, tiles, schedule);
  schedule.workers =
      static_cast<int>(std::min<int64_t>(schedule.workers, std::ssize(schedule.tasks)));
  return schedule;
}

}  // namespace jax_sla::attention
