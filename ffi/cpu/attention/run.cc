// Checks the tiles, starts the sums of the backward pass, and hands the tasks to the kernels.
#include <algorithm>
#include <limits>
#include <stdexcept>

#include "cpu/attention/schedule.h"
#include "cpu/instruction_sets.h"

namespace jax_sla::attention {
namespace {

bool lies_in(int64_t first, int64_t count, int64_t size) {
  return first >= 0 && count >= 0 && first + count <= size;
}

bool is_inside(const Job& job, const Tile& tile) {
  if (tile.rows == 0) return true;
  if (!lies_in(tile.buffer, 1, job.buffers) || !lies_in(tile.row, tile.rows, job.q_rows) ||
      tile.rows > job.tile_size || !lies_in(0, tile.live, tile.rows) || tile.partners < 0) {
    return false;
  }
  if (!tile.has_work()) return true;
  const int64_t keys = job.pages ? int64_t{job.page_size} * job.page_entries : job.kv_rows;
  return lies_in(tile.partner_row, tile.partners, std::min<int64_t>(keys, kMostRows)) &&
         tile.diagonal >= -kMostRows && tile.diagonal + int64_t{tile.live} <= 2 * kMostRows &&
         (!job.pages || job.kv_rows >= job.page_size);
}

// Calls fill(buffer, row) for every row, in parallel.
template <class Fill>
void fill_rows(const Job& job, int64_t rows, int64_t row_length, const Threads& threads,
               const Fill& fill) {
  // Threads that meet in a fresh large page wait for each other.
  constexpr int64_t kTaskLength = 1 << 19;
  const int64_t count = job.buffers * rows;
  const int64_t step = kTaskLength / std::max<int64_t>(row_length, 1) + 1;
  const int workers = threads.worth_using(0.25 * static_cast<double>(count * row_length));
  threads.for_each(workers, (count + step - 1) / step, [&](int, int64_t task) {
    for (int64_t i = task * step; i < std::min(count, (task + 1) * step); ++i) {
      fill(i / rows, i % rows);
    }
  });
}

// An invalid sequence adds nothing to the sums, so its part of them starts as NaN.
template <class T>
void start_sums(const Job& job, const Threads& threads) {
  const auto start = [](T* sums, int64_t count, bool is_spoiled) {
    std::fill_n(sums, count, T{0});
    if (is_spoiled) std::fill_n(sums, count, std::numeric_limits<T>::quiet_NaN());
  };
  const int64_t key_length = int64_t{job.kv_heads} * job.stored_dim;
  fill_rows(job, job.kv_rows, 2 * key_length, threads, [&](int64_t buffer, int64_t row) {
    const bool is_spoiled = *job.spoiled_keys.at<uint8_t>(buffer, 0, row);
    for (const Field* sums : {&job.d_k, &job.d_v}) {
      for (int32_t head = 0; head < job.kv_heads; ++head) {
        start(sums->at<T>(buffer, head, row), job.stored_dim, is_spoiled);
      }
    }
  });
  if (!job.d_bias) return;
  std::vector<bool> has_invalid(job.buffers);
  for (const Tile& tile : job.tiles) {
    if (tile.rows > 0 && tile.is_invalid) has_invalid[tile.buffer] = true;
  }
  const Field& sums = job.d_bias;
  const int64_t heads = sums.head_bytes ? job.heads : 1, keys = sums.has_keys ? job.kv_rows : 1;
  fill_rows(job, sums.row_bytes ? job.q_rows : 1, heads * keys, threads,
            [&](int64_t buffer, int64_t row) {
              for (int64_t head = 0; head < heads; ++head) {
                start(sums.at<T>(buffer, head, row), keys, has_invalid[buffer]);
              }
            });
}

}  // namespace

void run(const Job& job, const Threads& threads) {
  if (!std::ranges::all_of(job.tiles, [&](const Tile& tile) { return is_inside(job, tile); })) {
    throw std::invalid_argument("a tile of attention leaves its buffers");
  }
  if (job.is_backward) (job.is_double ? start_sums<double> : start_sums<float>)(job, threads);
  usable_kernels().back()->run_attention(job, make_schedule(job, threads), threads);
}

}  // namespace jax_sla::attention
