// The forward pass, with the online softmax of `passes.py`.
//
// Each query has a lane, so keys and values are read as they are stored, one number at a time, and
// the softmax never mixes lanes.
#pragma once

#include <bit>
#include <cmath>

#include "cpu/attention/scores.h"
#include "cpu/attention/turns.h"

namespace jax_sla::attention::inline JAX_SLA_TARGET {

template <class T>
class Forward {
  using V = Wide<T>;
  static constexpr int kW = kWidth<T>;

 public:
  // The strips of all key heads of a task share the workspace.
  static int64_t strips_of(const Job& job, const Task& task) {
    return vectors_for<T>(int64_t{task.tile->live} * job.group()) * task.kv_heads.size();
  }

  Forward(const Job& job, int64_t most_strips, Turns& turns)
      : job_(job),
        turns_(turns),
        vectors_(vectors_for<T>(job.head_dim)),
        view_(job, most_strips, arena_),
        scores_(job, view_, prefetcher_, arena_),
        q_(take_grid<V>(arena_, most_strips, vectors_ * kW).transposed()),
        mixed_(take_grid<V>(arena_, most_strips, vectors_ * kW).transposed()),
        k_(take_grid<V>(arena_, job.block_size, vectors_)),
        v_(take_grid<V>(arena_, job.block_size, vectors_)),
        rows_(take_grid<V>(arena_, kW, vectors_)),
        weights_{arena_.take<V>((job.block_size + kW) * kPanel), kPanel},
        peak_(arena_.take<V>(most_strips)),
        total_(arena_.take<V>(most_strips)) {}

  void run(const Task& task) {
    view_.open(*task.tile);
    heads_ = task.kv_heads;
    if (task.keys.first == 0) {
      view_.fill_idle_rows(job_.out, heads_, job_.head_dim, 0);
      view_.fill_idle_rows(job_.lse, heads_, 1, -Limits<T>::infinity());
      view_.fill_idle_rows(job_.peak, heads_, 1, 0);
      view_.fill_idle_rows(job_.excess, heads_, 1, 0);
    }
    if (!task.tile->has_work()) return;
    for (int32_t head = heads_.first; head < heads_.stop; ++head) start(head);
    for (int32_t first = task.keys.first; first < task.keys.stop; first += task.block_size) {
      Interruptible::check();
      view_.open_block(task.keys.within({first, first + task.block_size}));
      plan_ahead(task);
      for (int32_t head = heads_.first; head < heads_.stop; ++head) absorb_block(head);
    }
    turns_.wait(task.turn, Turns::kEnd);
    for (int32_t head = heads_.first; head < heads_.stop; ++head) finish(task, head);
    turns_.pass(task.turn, Turns::kEnd);
  }

 private:
  int64_t slot(int32_t kv_head, int32_t strip) const {
    return int64_t{kv_head - heads_.first} * view_.strips() + strip;
  }

  // A narrow tile keeps its queries and their sums as rows, in the place of its one strip.
  Grid<V> in_slot(Grid<V> strips, int64_t slot) const {
    return view_.is_narrow() ? Grid<V>{&strips(0, slot), vectors_} : strips.from(0, slot);
  }

  void start(int32_t kv_head) {
    for (int32_t strip = 0; strip < view_.strips(); ++strip) {
      const int64_t own = slot(kv_head, strip);
      const StoredRows stored = view_.query_rows(job_.q, kv_head, strip, job_.head_dim);
      load_rows(stored, view_.is_narrow() ? in_slot(q_, own) : rows_);
      if (!view_.is_narrow()) rows_to_strip(rows_, vectors_, q_.from(0, own));
      std::memset(&mixed_(0, own), 0, vectors_ * kW * sizeof(V));
      // A finite start, so that a block in which a query sees nothing gives weights of 0, not NaN.
      peak_[own] = splat<V>(Limits<T>::lowest()), total_[own] = V{};
    }
  }

  // Plans to fetch the next block, or in the last one the rows of the output.
  void plan_ahead(const Task& task) {
    const Range block = view_.block();
    const Range next = task.keys.within({block.stop, block.stop + task.block_size});
    prefetcher_.restart();
    for (const Field* field : {&job_.k, &job_.v}) {
      // Heads that lie side by side are fetched as one row, in the order of their addresses.
      const bool is_one_row = field->head_bytes == job_.stored_dim * bytes_of(field->storage);
      const int32_t together = is_one_row ? heads_.size() : 1;
      for (int32_t head = heads_.first; head < heads_.stop && !next.is_empty(); head += together) {
        StoredRows rows = view_.key_rows(*field, head, next);
        rows.length += int64_t{together - 1} * job_.stored_dim;
        prefetcher_.add(rows);
      }
    }
    for (int32_t head = heads_.first; head < heads_.stop && next.is_empty(); ++head) {
      for (int32_t strip = 0; strip < view_.strips(); ++strip) {
        prefetcher_.add(view_.query_rows(job_.out, head, strip, job_.head_dim));
      }
    }
    const int64_t lanes =
        view_.is_narrow() ? std::bit_ceil<uint32_t>(view_.queries()) : view_.strips() * kW;
    prefetcher_.spread_over(2 * block.size() * vectors_ * lanes * heads_.size());
  }

  void absorb_block(int32_t kv_head) {
    if (!view_.is_narrow()) {
      load_rows(view_.key_rows(job_.k, kv_head, view_.block()), k_);
      load_rows(view_.key_rows(job_.v, kv_head, view_.block()), v_);
    }
    for (Range strips{0, 0}; strips.stop < view_.strips();) {
      strips = {strips.stop, strips.stop + panel_of(view_.strips() - strips.stop)};
      const Range keys = view_.seen_by(strips);
      if (!keys.is_empty()) absorb({kv_head, strips, keys});
    }
  }

  void absorb(const Patch& patch) {
    const int64_t first = slot(patch.kv_head, patch.strips.first);
    const int32_t skipped = patch.keys.first - view_.block().first, count = patch.keys.size();
    scores_.compute(patch, k_.from(skipped), in_slot(q_, first), weights_);
    V decay[kPanel];
    for (int32_t n = 0; n < patch.strips.size(); ++n) {
      decay[n] = to_weights(&weights_(0, n), count, peak_[first + n], total_[first + n]);
    }
    if (job_.noise) scores_.drop(patch, weights_);
    const Grid<V> mixed = in_slot(mixed_, first);
    if (view_.is_narrow()) {
      mix_values(view_.key_rows(job_.v, patch.kv_head, patch.keys), weights_, view_.queries(),
                 decay[0], mixed, prefetcher_);
    } else {
      multiply<V>({numbers(v_.from(skipped)).transposed(), weights_, mixed, count, decay},
                  job_.head_dim, patch.strips.size(), prefetcher_);
    }
  }

  // Turns a strip of scores into weights, and returns the factor by which earlier ones shrink.
  [[gnu::noinline]] V to_weights(V* scores, int32_t count, V& old_peak, V& total) const {
    constexpr int kTogether = 4;
    const Grid<V> strip{scores, kPanel};
    V peaks[kTogether] = {old_peak, old_peak, old_peak, old_peak};
    in_pieces<kTogether>(count, [&](int64_t j, auto size) {
#pragma GCC unroll 4
      for (int i = 0; i < size.value; ++i) peaks[i] = larger(strip(j + i, 0), peaks[i]);
    });
    const V peak = larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3]));
    const T to_exponent = scores_.to_exponent();
    V sum{};
    in_pieces<kTogether>(count, [&](int64_t j, auto size) {
      V weights[size];
#pragma GCC unroll 4
      for (int i = 0; i < size.value; ++i) weights[i] = (strip(j + i, 0) - peak) * to_exponent;
      raise_two_to<size>(weights);
#pragma GCC unroll 4
      for (int i = 0; i < size.value; ++i) strip(j + i, 0) = weights[i], sum += weights[i];
    });
    const V decay = two_to((old_peak - peak) * to_exponent);
    old_peak = peak, total = total * decay + sum;
    return decay;
  }

  void finish(const Task& task, int32_t kv_head) {
    for (int32_t strip = 0; strip < view_.strips(); ++strip) {
      const int64_t own = slot(kv_head, strip);
      const Grid<V> rows = view_.is_narrow() ? in_slot(mixed_, own) : rows_;
      if (!view_.is_narrow()) strip_to_rows(mixed_.from(0, own), vectors_, rows);
      for (int i = 0; i < view_.queries_in(strip); ++i) {
        store(task, kv_head, strip * kW + i, &rows(i, 0), peak_[own][i], total_[own][i]);
      }
    }
  }

  // Between two parts of the keys, the results hold the softmax's state, with the total as excess.
  void store(const Task& task, int32_t kv_head, int32_t query, V* mixed, T peak, T total) const {
    T* out = view_.at(job_.out, kv_head, query);
    T& stored_peak = *view_.at(job_.peak, kv_head, query);
    T& excess = *view_.at(job_.excess, kv_head, query);
    const bool is_last = task.keys.stop == task.tile->partners;
    if (task.keys.first > 0) {
      const T joint = std::max(peak, stored_peak);
      const T own = std::exp2((peak - joint) * scores_.to_exponent());
      const T old = std::exp2((stored_peak - joint) * scores_.to_exponent());
      peak = joint, total = own * total + old * excess;
      const T divisor = is_last ? total : 1;
      update_row(out, mixed, job_.head_dim,
                 [=](auto sum, auto term) { return (old * sum + own * term) / divisor; });
    } else {
      const T divisor = is_last ? total : 1;
      update_row(out, mixed, job_.head_dim, [=](auto, auto term) { return term / divisor; });
    }
    stored_peak = peak, excess = total;
    if (!is_last) return;
    T& lse = *view_.at(job_.lse, kv_head, query);
    excess = std::log2(total);
    lse = static_cast<T>(job_.unit) * peak + std::numbers::ln2_v<T> * excess;
    if (!view_.has_partner(query) || (job_.may_hide_rows && total == 0)) {
      fill_row(out, job_.head_dim, T{0});
      lse = -Limits<T>::infinity(), excess = Limits<T>::infinity();
    }
  }

  const Job& job_;
  Turns& turns_;
  const int64_t vectors_;  // in a head
  Arena arena_;
  Prefetcher prefetcher_;
  TileView<T> view_;
  Scores<T> scores_;
  Grid<V> q_, mixed_;  // a strip for each slot
  Grid<V> k_, v_, rows_, weights_;
  V *peak_, *total_;
  Range heads_{};
};

}  // namespace jax_sla::attention::inline JAX_SLA_TARGET
