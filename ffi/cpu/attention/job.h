// One pass of attention, as `jax_sla/_attention/native.py` describes it to the kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu/threads.h"

namespace jax_sla::attention {

// Positions and their differences then fit 32 bits.
inline constexpr int32_t kMostRows = 1 << 29;

enum class Storage { kFloat16, kBFloat16, kFloat32, kFloat64, kBool, kInteger32 };

constexpr int64_t bytes_of(Storage storage) {
  if (storage == Storage::kFloat16 || storage == Storage::kBFloat16) return 2;
  return storage == Storage::kFloat64 ? 8 : storage == Storage::kBool ? 1 : 4;
}

// An array with an entry for each buffer, head and row. An entry is a number, a head's vector, or
// for a bias or a mask a number for each key. A stride of 0 broadcasts.
struct Field {
  std::byte* data = nullptr;  // null if the call has no such array
  Storage storage = Storage::kFloat32;
  int64_t buffer_bytes = 0, head_bytes = 0, row_bytes = 0;
  bool has_keys = false;  // whether an entry of a bias or a mask differs from key to key

  explicit operator bool() const { return data != nullptr; }

  template <class T = std::byte>
  T* at(int64_t buffer, int64_t head, int64_t row) const {
    return reinterpret_cast<T*>(data + buffer * buffer_bytes + head * head_bytes + row * row_bytes);
  }
};

// A row of the table of `jax_sla/_attention/tiles.py`, which explains its members.
struct Tile {
  int32_t buffer, row, rows, live, is_invalid;
  int32_t partner_row, partners, diagonal, inner_first, inner_blocks;

  bool has_work() const { return live > 0 && partners > 0; }
};

// All that is written, and all numbers for each row, have the type in which sums are accumulated.
struct Job {
  bool is_backward = false, is_double = false;
  int32_t buffers = 0, q_rows = 0, kv_rows = 0, heads = 1, kv_heads = 1;
  int32_t head_dim = 1, stored_dim = 1;

  std::span<const Tile> tiles;
  int32_t tile_size = 1, block_size = 1;
  // The query at position p sees the keys from p - left to p + right.
  int32_t left = 2 * kMostRows, right = 2 * kMostRows;
  bool may_hide_rows = false;

  // score = score_factor * cap(product_factor * q.k) + bias - slope * distance, where cap is tanh
  // or nothing, and logit = unit * score. `scale` is the derivative of a logit where q.k is 0.
  bool is_capped = false;
  double product_factor = 1, score_factor = 1, unit = 1, scale = 1;
  uint32_t drop_below = 0;
  double kept_factor = 1;
  int32_t page_size = 1, page_entries = 0;

  Field q, k, v, out, lse, peak, excess;
  Field slopes, ids, noise, pages, bias, mask;
  Field d_out, d_lse, d_q, d_k, d_v, d_slopes, d_bias;
  Field spoiled_keys;  // the stored rows whose gradients are to be NaN

  int32_t group() const { return heads / kv_heads; }

  // The stored page that holds a virtual one. A stray entry is clipped.
  int32_t stored_page(int32_t buffer, int64_t page) const {
    const int32_t entry = *pages.at<int32_t>(buffer, 0, page), last = kv_rows / page_size - 1;
    return entry < 0 ? 0 : entry > last ? last : entry;
  }
};

// Throws std::invalid_argument if a tile leaves its buffers.
void run(const Job& job, const Threads& threads);

}  // namespace jax_sla::attention
