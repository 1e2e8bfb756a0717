// Where the queries and the keys of a tile are stored, and which of them see each other.
//
// The queries that share a key head are numbered row by row, and then by head. Each has a lane.
#pragma once

#include <algorithm>

#include "cpu/attention/rows.h"
#include "cpu/attention/schedule.h"

namespace jax_sla::attention::inline JAX_SLA_TARGET {

template <class T>
class TileView {
  using V = Wide<T>;
  static constexpr int kW = kWidth<T>;

 public:
  TileView(const Job& job, int64_t most_strips, Arena& arena)
      : job_(job),
        rows_(arena.take<int32_t>(most_strips * kW)),
        heads_(arena.take<int32_t>(most_strips * kW)),
        offsets_(arena.take<int64_t>(std::max(job.block_size, kW))) {}

  // Spare lanes repeat the last query, so they read nothing that they should not.
  void open(const Tile& tile) {
    tile_ = tile, queries_ = tile.has_work() ? tile.live * job_.group() : 0;
    int32_t query = 0;
    for (int32_t row = 0; query < queries_; ++row) {
      for (int32_t head = 0; head < job_.group(); ++head, ++query) {
        rows_[query] = row, heads_[query] = head;
      }
    }
    for (; query % kW; ++query) rows_[query] = rows_[query - 1], heads_[query] = heads_[query - 1];
  }

  const Tile& tile() const { return tile_; }
  int32_t queries() const { return queries_; }
  int32_t strips() const { return static_cast<int32_t>(vectors_for<T>(queries_)); }
  int queries_in(int32_t strip) const { return std::min(kW, queries_ - strip * kW); }
  bool is_narrow() const { return 2 * queries_ <= kW && job_.head_dim % kW == 0; }

  template <class X = T>
  X* at(const Field& field, int32_t kv_head, int32_t query) const {
    const int32_t head = kv_head * job_.group() + heads_[query];
    return field.at<X>(tile_.buffer, head, tile_.row + rows_[query]);
  }

  template <class X>
  Pack<X, kW> gather(const Field& field, int32_t kv_head, int32_t strip) const {
    X lanes[kW];
    for (int i = 0; i < kW; ++i) lanes[i] = *at<X>(field, kv_head, strip * kW + i);
    return load_unaligned<Pack<X, kW>>(lanes);
  }

  // For each lane of a strip, `length` numbers of its entry, from number `first` on.
  StoredRows query_rows(const Field& field, int32_t kv_head, int32_t strip, int64_t length,
                        int64_t first = 0) const {
    for (int i = 0; i < kW; ++i) {
      offsets_[i] = at<std::byte>(field, kv_head, strip * kW + i) - field.data;
    }
    return {field.data + first * bytes_of(field.storage), offsets_, kW, length, field.storage};
  }

  void open_block(Range keys) { keys_ = keys; }
  Range block() const { return keys_; }

  // Whether the band and the segment ids hide nothing in the block.
  bool is_inner() const {
    const int64_t inner = int64_t{keys_.first / job_.block_size} - tile_.inner_first;
    return inner >= 0 && inner < tile_.inner_blocks;
  }

  // At most a block of keys. Like `query_rows`, the result lasts until the next call of either.
  [[gnu::noinline]] StoredRows key_rows(const Field& field, int32_t kv_head, Range keys) const {
    const int32_t first = tile_.partner_row + keys.first, count = keys.size();
    const int64_t size = job_.pages ? job_.page_size : kMostRows, row_bytes = field.row_bytes;
    int64_t* offsets = offsets_;
    for (int64_t j = 0, page = first / size, row = first % size; j < count; ++page, row = 0) {
      const int64_t start = job_.pages ? job_.stored_page(tile_.buffer, page) * size : 0;
      for (; row < size && j < count; ++row, ++j) offsets[j] = (start + row) * row_bytes;
    }
    return {field.at(tile_.buffer, kv_head, 0), offsets, count, job_.head_dim, field.storage};
  }

  Integers<T> positions(int32_t strip) const {
    return load_unaligned<Integers<T>>(rows_ + strip * kW) + tile_.diagonal;
  }

  // The keys in the band of any query from `first` to `last`. With the two exchanged, those in the
  // band of all of them.
  Range band(int32_t first, int32_t last) const {
    const int64_t diagonal = tile_.diagonal;
    return {clipped(diagonal + rows_[first] - job_.left, tile_.partners),
            clipped(diagonal + rows_[last] + job_.right + 1, tile_.partners)};
  }

  bool has_partner(int32_t query) const { return !band(query, query).is_empty(); }

  Range seen_by(Range strips) const {
    return band(strips.first * kW, strips.stop * kW - 1).within(keys_);
  }

  // The queries that have any of these keys in their band.
  Range seeing(Range keys) const {
    const int64_t diagonal = tile_.diagonal;
    return {job_.group() * clipped(keys.first - diagonal - job_.right, tile_.live),
            job_.group() * clipped(keys.stop - diagonal + job_.left, tile_.live)};
  }

  // Fills the rows that have no work with `blank`, or with NaN in an invalid tile.
  [[gnu::noinline]] void fill_idle_rows(const Field& field, Range kv_heads, int64_t length,
                                        T blank) const {
    const T value = tile_.is_invalid ? Limits<T>::quiet_NaN() : blank;
    const int32_t group = job_.group();
    for (int32_t row = queries_ / group; row < tile_.rows; ++row) {
      for (int32_t head = kv_heads.first * group; head < kv_heads.stop * group; ++head) {
        fill_row(field.at<T>(tile_.buffer, head, tile_.row + row), length, value);
      }
    }
  }

 private:
  static int32_t clipped(int64_t index, int32_t size) {
    return static_cast<int32_t>(std::clamp<int64_t>(index, 0, size));
  }

  const Job& job_;
  Tile tile_{};
  int32_t queries_ = 0;
  Range keys_{};
  int32_t *rows_, *heads_;  // of each query, within the tile and within its group
  int64_t* offsets_;
};

}  // namespace jax_sla::attention::inline JAX_SLA_TARGET
