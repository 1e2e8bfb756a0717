// The backward pass: all gradients in one sweep over the keys of a tile, as `passes.py` derives it.
//
// The lanes hold queries in the scores and in `d_q`, and run along the head in `d_k` and `d_v`.
#pragma once

#include "cpu/attention/scores.h"
#include "cpu/attention/turns.h"

namespace jax_sla::attention::inline JAX_SLA_TARGET {

template <class T>
class Backward {
  using V = Wide<T>;
  static constexpr int kW = kWidth<T>;
  static constexpr T kInfinity = Limits<T>::infinity();

 public:
  // The key heads of a task use the workspace one after another.
  static int64_t strips_of(const Job& job, const Task& task) {
    return vectors_for<T>(int64_t{task.tile->live} * job.group());
  }

  Backward(const Job& job, int64_t most_strips, Turns& turns)
      : job_(job),
        turns_(turns),
        vectors_(vectors_for<T>(job.head_dim)),
        view_(job, most_strips, arena_),
        scores_(job, view_, prefetcher_, arena_),
        q_(take_strips(most_strips)),
        d_out_(take_strips(most_strips)),
        d_q_(take_strips(most_strips)),
        q_rows_(take_rows(most_strips * kW)),
        d_out_rows_(take_rows(most_strips * kW)),
        k_(take_rows(job.block_size)),
        v_(take_rows(job.block_size)),
        rows_(take_rows(std::max(job.block_size, kW))),
        weights_(take_grid<V>(arena_, job.block_size + kW, most_strips)),
        d_logits_(take_grid<V>(arena_, job.block_size, most_strips)),
        cap_slopes_(job.is_capped ? take_grid<V>(arena_, job.block_size, kPanel) : Grid<V>{}),
        peak_(arena_.take<V>(most_strips)),
        excess_(arena_.take<V>(most_strips)),
        delta_(arena_.take<V>(most_strips)),
        d_slopes_(arena_.take<V>(most_strips)) {}

  void run(const Task& task) {
    const Tile& tile = *task.tile;
    view_.open(tile);
    view_.fill_idle_rows(job_.d_q, task.kv_heads, job_.stored_dim, 0);
    if (job_.d_slopes) view_.fill_idle_rows(job_.d_slopes, task.kv_heads, 1, 0);
    if (!tile.has_work()) return;
    for (int32_t head = task.kv_heads.first; head < task.kv_heads.stop; ++head) {
      const int64_t turn = task.turn + head - task.kv_heads.first;
      for (int32_t strip = 0; strip < view_.strips(); ++strip) start(head, strip);
      for (int32_t first = 0; first < tile.partners; first += task.block_size) {
        Interruptible::check();
        view_.open_block(task.keys.within({first, first + task.block_size}));
        plan_ahead(task, head);
        absorb_block(head, turn);
      }
      turns_.pass(turn, Turns::kEnd);
      for (int32_t strip = 0; strip < view_.strips(); ++strip) finish(head, strip);
    }
  }

 private:
  Grid<V> take_rows(int64_t count) { return take_grid<V>(arena_, count, vectors_); }
  Grid<V> take_strips(int64_t count) {
    return take_grid<V>(arena_, count, vectors_ * kW).transposed();
  }

  void start(int32_t kv_head, int32_t strip) {
    const Grid<V> q = q_rows_.from(strip * kW), d_out = d_out_rows_.from(strip * kW);
    load_rows(view_.query_rows(job_.q, kv_head, strip, job_.head_dim), q);
    load_rows(view_.query_rows(job_.d_out, kv_head, strip, job_.head_dim), d_out);
    load_rows(view_.query_rows(job_.out, kv_head, strip, job_.head_dim), rows_);
    V terms[kW] = {};
    for (int64_t n = 0; n < vectors_; ++n) {
#pragma GCC unroll 16
      for (int i = 0; i < kW; ++i) terms[i] += d_out(i, n) * rows_(i, n);
    }
    delta_[strip] = sum_each(terms) - view_.template gather<T>(job_.d_lse, kv_head, strip);
    peak_[strip] = view_.template gather<T>(job_.peak, kv_head, strip);
    excess_[strip] = view_.template gather<T>(job_.excess, kv_head, strip);
    // A query without a key has weights of 0, which would still pass on its NaN.
    for (int i = 0; i < kW; ++i) {
      if (view_.has_partner(strip * kW + i) && excess_[strip][i] != kInfinity) continue;
      excess_[strip][i] = kInfinity, peak_[strip][i] = delta_[strip][i] = 0;
      clear(q.from(i), 1, vectors_), clear(d_out.from(i), 1, vectors_);
    }
    rows_to_strip(q, vectors_, q_.from(0, strip));
    rows_to_strip(d_out, vectors_, d_out_.from(0, strip));
    std::memset(&d_q_(0, strip), 0, vectors_ * kW * sizeof(V));
    d_slopes_[strip] = V{};
  }

  // This block's sums, and then the next block, or else what the next head starts with.
  void plan_ahead(const Task& task, int32_t kv_head) {
    const Range block = view_.block();
    Range next = task.keys.within({block.stop, block.stop + task.block_size});
    const auto add_queries = [&](const Field& field) {
      for (int32_t strip = 0; strip < view_.strips(); ++strip) {
        prefetcher_.add(view_.query_rows(field, kv_head, strip, job_.head_dim));
      }
    };
    prefetcher_.restart();
    prefetcher_.add(view_.key_rows(job_.d_v, kv_head, block));
    prefetcher_.add(view_.key_rows(job_.d_k, kv_head, block));
    if (next.is_empty()) {
      add_queries(job_.d_q);
      if (++kv_head < task.kv_heads.stop) {
        for (const Field* field : {&job_.q, &job_.d_out, &job_.out}) add_queries(*field);
        next = task.keys.within({0, task.block_size});
      }
    }
    if (!next.is_empty()) {
      prefetcher_.add(view_.key_rows(job_.k, kv_head, next));
      prefetcher_.add(view_.key_rows(job_.v, kv_head, next));
    }
    prefetcher_.spread_over(4 * block.size() * vectors_ * view_.queries());
  }

  void absorb_block(int32_t kv_head, int64_t turn) {
    const Range block = view_.block();
    const int32_t stop = view_.tile().partner_row + block.stop;
    load_rows(view_.key_rows(job_.k, kv_head, block), k_);
    load_rows(view_.key_rows(job_.v, kv_head, block), v_);
    if (job_.d_bias) turns_.wait(turn, stop);
    for (Range strips{0, 0}; strips.stop < view_.strips();) {
      strips = {strips.stop, strips.stop + panel_of(view_.strips() - strips.stop)};
      const Range keys = view_.seen_by(strips);
      if (keys.is_empty()) continue;
      absorb({kv_head, strips, keys});
      for (const Grid<V>& all : {weights_, d_logits_}) {
        const Grid<V> panel = all.from(0, strips.first);
        clear(panel, keys.first - block.first, strips.size());
        if (keys.stop == block.stop) continue;
        clear(panel.from(keys.stop - block.first), block.stop - keys.stop, strips.size());
      }
    }
    sum_over_queries(weights_, d_out_rows_);
    turns_.wait(turn, stop);
    add_to_rows(view_.key_rows(job_.d_v, kv_head, block), rows_, T{1});
    sum_over_queries(d_logits_, q_rows_);
    add_to_rows(view_.key_rows(job_.d_k, kv_head, block), rows_, static_cast<T>(job_.scale));
    turns_.pass(turn, stop);
  }

  // Adds to `d_q`, and leaves the factors of `d_v` and `d_k` in `weights_` and `d_logits_`.
  void absorb(const Patch& patch) {
    const int32_t first = patch.strips.first, strips = patch.strips.size();
    const int32_t skipped = patch.keys.first - view_.block().first, count = patch.keys.size();
    const Grid<V> weights = weights_.from(skipped, first),
                  d_logits = d_logits_.from(skipped, first);
    const Grid<V> k = k_.from(skipped), v = v_.from(skipped);
    scores_.compute(patch, k, view_.is_narrow() ? q_rows_ : q_.from(0, first), weights,
                    cap_slopes_);
    multiply<V>({numbers(v), d_out_.from(0, first), d_logits, job_.head_dim}, count, strips,
                prefetcher_);
    if (job_.noise) scores_.drop(patch, d_logits);
    for (int32_t n = 0; n < strips; ++n) {
      pull_back_softmax(first + n, count, weights.from(0, n), d_logits.from(0, n));
    }
    if (job_.noise) scores_.drop(patch, weights);
    if (job_.d_slopes) scores_.pull_back_slopes(patch, d_logits, d_slopes_ + first);
    if (job_.d_bias) scores_.pull_back_bias(patch, d_logits);
    for (int32_t j = 0; job_.is_capped && j < count; ++j) {
      for (int32_t n = 0; n < strips; ++n) d_logits(j, n) *= cap_slopes_(j, n);
    }
    V ones[kPanel];
    std::fill_n(ones, kPanel, splat<V>(1));
    multiply<V>({numbers(k).transposed(), d_logits, d_q_.from(0, first), count, ones},
                job_.head_dim, strips, prefetcher_);
  }

  // In place, from scores to weights, and from the weights' cotangents to those of the logits.
  [[gnu::noinline]] void pull_back_softmax(int32_t strip, int32_t count, Grid<V> scores,
                                           Grid<V> cotangents) const {
    const V peak = peak_[strip], excess = excess_[strip], delta = delta_[strip];
    const T to_exponent = scores_.to_exponent();
    in_pieces<4>(count, [&](int64_t j, auto size) {
      V weights[size];
#pragma GCC unroll 4
      for (int i = 0; i < size.value; ++i)
        weights[i] = (scores(j + i, 0) - peak) * to_exponent - excess;
      raise_two_to<size>(weights);
#pragma GCC unroll 4
      for (int i = 0; i < size.value; ++i) {
        scores(j + i, 0) = weights[i];
        cotangents(j + i, 0) = weights[i] * (cotangents(j + i, 0) - delta);
      }
    });
  }

  // Sets `rows_` to `factors queries`. At the band's edge a few keys at a time meet fewer queries.
  void sum_over_queries(Grid<V> factors, Grid<V> queries) {
    constexpr int32_t kEdgeKeys = 24;
    const Range block = view_.block();
    const int32_t step = view_.is_inner() ? block.size() : kEdgeKeys;
    for (int32_t j = 0; j < block.size(); j += step) {
      const Range keys = block.within({block.first + j, block.first + j + step});
      const Range seeing = view_.seeing(keys);
      const int32_t first = seeing.is_empty() ? 0 : seeing.first;
      multiply<V>(
          {numbers(factors).from(j, first), queries.from(first), rows_.from(j), seeing.size()},
          keys.size(), vectors_, prefetcher_);
    }
  }

  void finish(int32_t kv_head, int32_t strip) {
    const T scale = static_cast<T>(job_.scale);
    strip_to_rows(d_q_.from(0, strip), vectors_, rows_);
    for (int i = 0; i < view_.queries_in(strip); ++i) {
      const bool sees = excess_[strip][i] != kInfinity;
      const int32_t query = strip * kW + i, filled = sees ? job_.head_dim : 0;
      T* d_q = view_.at(job_.d_q, kv_head, query);
      update_row(d_q, &rows_(i, 0), filled, [=](auto, auto term) { return scale * term; });
      fill_row(d_q + filled, job_.stored_dim - filled, T{0});
      if (job_.d_slopes) *view_.at(job_.d_slopes, kv_head, query) = sees ? d_slopes_[strip][i] : 0;
    }
  }

  const Job& job_;
  Turns& turns_;
  const int64_t vectors_;  // in a head
  Arena arena_;
  Prefetcher prefetcher_;
  TileView<T> view_;
  Scores<T> scores_;
  Grid<V> q_, d_out_, d_q_;  // strips
  Grid<V> q_rows_, d_out_rows_, k_, v_, rows_;
  Grid<V> weights_, d_logits_, cap_slopes_;  // a row for each key of the block
  V *peak_, *excess_, *delta_, *d_slopes_;
};

}  // namespace jax_sla::attention::inline JAX_SLA_TARGET
