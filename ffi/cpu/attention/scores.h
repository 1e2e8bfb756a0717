// From queries and keys to scores, with all that `modifiers.py` does to them.
//
// Both passes call the same compiled code. Large logits would magnify any difference in rounding.
#pragma once

#include "cpu/attention/exponential.h"
#include "cpu/attention/narrow_products.h"
#include "cpu/attention/products.h"
#include "cpu/attention/tile_view.h"

namespace jax_sla::attention::inline JAX_SLA_TARGET {

// Some strips of queries with some keys of the open block. A grid of its numbers has a row for each
// of these keys, and a column for each of these strips.
struct Patch {
  int32_t kv_head;
  Range strips, keys;
};

template <class T>
class Scores {
  using V = Wide<T>;
  static constexpr int kW = kWidth<T>;
  static constexpr T kHidden = -Limits<T>::infinity();

 public:
  Scores(const Job& job, const TileView<T>& view, Prefetcher& prefetcher, Arena& arena)
      : job_(job),
        view_(view),
        prefetcher_(prefetcher),
        rows_(take_grid<V>(arena, kW, vectors_for<T>(job.block_size))),
        strip_{arena.take<V>(job.block_size + kW), 1} {}

  // The factor that turns a difference of scores into the base-2 logarithm of a weight.
  T to_exponent() const { return static_cast<T>(job_.unit * std::numbers::log2e); }

  // `queries` holds the patch's strips. A narrow tile has rows there, and reads its keys in place.
  // If `cap_slopes` has any data, it gets the derivative of the cap.
  [[gnu::noinline]] void compute(const Patch& patch, Grid<V> keys, Grid<V> queries, Grid<V> scores,
                                 Grid<V> cap_slopes = {}) const {
    const int32_t count = patch.keys.size();
    if (view_.is_narrow()) {
      dot_products(view_.key_rows(job_.k, patch.kv_head, patch.keys), queries, view_.queries(),
                   scores, prefetcher_);
    } else {
      multiply<V>({numbers(keys), queries, scores, job_.head_dim}, count, patch.strips.size(),
                  prefetcher_);
    }
    for (int32_t n = 0; n < patch.strips.size(); ++n) {
      const int32_t strip = patch.strips.first + n;
      const Grid<V> own = scores.from(0, n);
      rescale(count, own, cap_slopes.data ? cap_slopes.from(0, n) : cap_slopes);
      // A product that has overflowed must not pass for a hidden key.
      for (int32_t j = 0; job_.may_hide_rows && j < count; ++j) {
        own(j, 0) = select(own(j, 0) == kHidden, splat<V>(Limits<T>::quiet_NaN()), own(j, 0));
      }
      add_offsets(patch, strip, own);
      hide(patch, strip, own);
    }
  }

  // Applies dropout. The hash is `dropout_bits` of `modifiers.py`.
  [[gnu::noinline]] void drop(const Patch& patch, Grid<V> weights) const {
    constexpr uint32_t kGolden = 0x9E3779B9;
    const T kept_factor = static_cast<T>(job_.kept_factor);
    const uint32_t threshold = job_.drop_below;
    for (int32_t n = 0; n < patch.strips.size(); ++n) {
      const int32_t strip = patch.strips.first + n;
      Words<T> word = view_.template gather<uint32_t>(job_.noise, patch.kv_head, strip) +
                      convert<Words<T>>(ahead(patch, strip)) * kGolden;
      for (int32_t j = 0; j < patch.keys.size(); ++j, word += kGolden) {
        Words<T> bits = (word ^ (word >> 16)) * 0x85EBCA6Bu;
        bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
        weights(j, n) = where(bits >= threshold, weights(j, n) * kept_factor, 0);
      }
    }
  }

  // Adds to the gradient of each query's slope.
  [[gnu::noinline]] void pull_back_slopes(const Patch& patch, Grid<V> d_logits, V* d_slopes) const {
    for (int32_t n = 0; n < patch.strips.size(); ++n) {
      const Integers<T> first = ahead(patch, patch.strips.first + n);
      V sum{};
      for (int32_t j = 0; j < patch.keys.size(); ++j) sum += d_logits(j, n) * distance(first + j);
      d_slopes[n] -= sum;
    }
  }

  [[gnu::noinline]] void pull_back_bias(const Patch& patch, Grid<V> d_logits) const {
    const int32_t count = job_.d_bias.has_keys ? patch.keys.size() : 1;
    for (int32_t n = 0; n < patch.strips.size(); ++n) {
      const int32_t strip = patch.strips.first + n;
      clear(strip_, vectors_for<T>(count) * kW, 1);
      for (int32_t j = 0; j < patch.keys.size(); ++j) {
        strip_(job_.d_bias.has_keys ? j : 0, 0) += d_logits(j, n);
      }
      strip_to_rows(strip_, vectors_for<T>(count), rows_);
      StoredRows sums = pair_rows(job_.d_bias, patch, strip);
      sums.count = view_.queries_in(strip);
      add_to_rows(sums, rows_, T{1});
    }
  }

 private:
  JAX_SLA_INLINE static V where(Integers<T> condition, V value, T otherwise) {
    return select(convert<Mask<V>>(condition), value, splat<V>(otherwise));
  }

  JAX_SLA_INLINE static V distance(Integers<T> ahead) { return magnitude(convert<V>(ahead)); }

  // How far the patch's first key lies ahead of each query.
  Integers<T> ahead(const Patch& patch, int32_t strip) const {
    return patch.keys.first - view_.positions(strip);
  }

  void rescale(int32_t count, Grid<V> scores, Grid<V> cap_slopes) const {
    const T before = static_cast<T>(job_.product_factor), after = static_cast<T>(job_.score_factor);
    if (job_.is_capped) {
      for (int32_t j = 0; j < count; ++j) {
        const V capped = hyperbolic_tangent(scores(j, 0) * before);
        scores(j, 0) = capped * after;
        if (cap_slopes.data) cap_slopes(j, 0) = 1 - capped * capped;
      }
    } else if (before != 1 || after != 1) {
      for (int32_t j = 0; j < count; ++j) scores(j, 0) *= before * after;
    }
  }

  void add_offsets(const Patch& patch, int32_t strip, Grid<V> scores) const {
    const int32_t count = patch.keys.size();
    if (job_.bias) {
      const Grid<V> bias = load_pairs(job_.bias, patch, strip);
      for (int32_t j = 0; j < count; ++j) scores(j, 0) += bias(j, 0);
    }
    if (job_.slopes) {
      const V slopes = view_.template gather<T>(job_.slopes, patch.kv_head, strip);
      const Integers<T> first = ahead(patch, strip);
      for (int32_t j = 0; j < count; ++j) scores(j, 0) -= slopes * distance(first + j);
    }
  }

  void hide(const Patch& patch, int32_t strip, Grid<V> scores) const {
    const int32_t count = patch.keys.size();
    if (job_.mask) {
      const Grid<V> mask = load_pairs(job_.mask, patch, strip);
      for (int32_t j = 0; j < count; ++j) {
        scores(j, 0) = select(mask(j, 0) != 0, scores(j, 0), splat<V>(kHidden));
      }
    }
    if (view_.is_inner()) return;
    if (job_.ids) {
      const Integers<T> own = view_.template gather<int32_t>(job_.ids, 0, strip);
      const int32_t first_row = view_.tile().partner_row + patch.keys.first;
      for (int32_t j = 0; j < count; ++j) {
        const int32_t other = *job_.ids.template at<int32_t>(view_.tile().buffer, 0, first_row + j);
        scores(j, 0) = where((own == other) & (own >= 0), scores(j, 0), kHidden);
      }
    }
    const Range common = view_.band(strip * kW + kW - 1, strip * kW).within(patch.keys);
    const Integers<T> first = ahead(patch, strip);
    const int32_t left = job_.left, right = job_.right;
    for (int32_t j = 0; j < count; ++j) {
      if (patch.keys.first + j == common.first && !common.is_empty()) {
        j += common.size() - 1;
      } else {
        scores(j, 0) = where((first + j >= -left) & (first + j <= right), scores(j, 0), kHidden);
      }
    }
  }

  StoredRows pair_rows(const Field& field, const Patch& patch, int32_t strip) const {
    if (!field.has_keys) return view_.query_rows(field, patch.kv_head, strip, 1);
    return view_.query_rows(field, patch.kv_head, strip, patch.keys.size(),
                            view_.tile().partner_row + patch.keys.first);
  }

  // A strip of a bias or a mask.
  [[gnu::noinline]] Grid<V> load_pairs(const Field& field, const Patch& patch,
                                       int32_t strip) const {
    const StoredRows stored = pair_rows(field, patch, strip);
    if (field.storage == Storage::kBool) {
      load_rows_as<Storage::kBool>(stored, rows_);
    } else {
      load_rows(stored, rows_);
    }
    rows_to_strip(rows_, vectors_for<T>(stored.length), strip_);
    return {strip_.data, field.has_keys ? 1 : 0};
  }

  const Job& job_;
  const TileView<T>& view_;
  Prefetcher& prefetcher_;
  Grid<V> rows_, strip_;
};

}  // namespace jax_sla::attention::inline JAX_SLA_TARGET
