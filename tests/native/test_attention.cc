// The CPU's attention, on buffers of exact size, beside its definition.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "cpu/attention/job.h"
#include "test_pool.h"

using namespace jax_sla::attention;

namespace {

// One causal sequence, with ALiBi and a bias that all heads share. Keys are stored as float16.
template <class T>
struct Sequence {
  static constexpr int kHeads = 4, kKeyHeads = 2;
  static constexpr Storage kReal = sizeof(T) == 4 ? Storage::kFloat32 : Storage::kFloat64;

  int queries, keys, size;
  std::mt19937 random;
  std::vector<T> q = draw(queries * kHeads * size), d_out = draw(q.size());
  std::vector<T> bias = draw(queries * keys), slopes = std::vector<T>(1, T{0.01f});
  std::vector<uint16_t> k = draw_halves(), v = draw_halves();
  std::vector<uint8_t> mask = draw_mask();

  // out, lse, d_q, d_k, d_v and d_bias.
  using Results = std::vector<std::vector<T>>;

  std::vector<T> draw(size_t count) {
    std::vector<T> numbers(count);
    for (T& x : numbers) x = std::uniform_real_distribution<T>(-1, 1)(random);
    return numbers;
  }

  // They are below 2 in size, and some are subnormal.
  std::vector<uint16_t> draw_halves() {
    std::vector<uint16_t> halves(keys * kKeyHeads * size);
    for (uint16_t& x : halves) x = random() & 0xbfff;
    return halves;
  }

  std::vector<uint8_t> draw_mask() {
    std::vector<uint8_t> sees(keys, 1);
    for (int j = 1; j < keys; ++j) sees[j] = random() % 4 > 0;
    return sees;
  }

  static double widened(uint16_t half) {
    const int exponent = half >> 10 & 31, digits = (half & 1023) + (exponent ? 1024 : 0);
    return std::ldexp(half >> 15 ? -digits : digits, std::max(exponent, 1) - 25);
  }

  Results blank() const {
    Results results;
    for (size_t count : {q.size(), q.size() / size, q.size(), k.size(), k.size(), bias.size()}) {
      results.emplace_back(count);
    }
    return results;
  }

  template <class X>
  static Field field(std::vector<X>& array, Storage storage, int64_t head, int64_t row,
                     bool has_keys = false) {
    constexpr int64_t kBytes = sizeof(X);
    return {reinterpret_cast<std::byte*>(array.data()),
            storage,
            0,
            head * kBytes,
            row * kBytes,
            has_keys};
  }

  Results by_kernel(int threads, int stray_rows = 0) {
    Job job;
    job.is_double = sizeof(T) == 8, job.buffers = 1, job.q_rows = queries, job.kv_rows = keys;
    job.heads = kHeads, job.kv_heads = kKeyHeads, job.head_dim = job.stored_dim = size;
    job.tile_size = 29, job.block_size = 32, job.right = 0, job.score_factor = job.scale = 0.5;
    std::vector<Tile> tiles;
    for (int row = 0; row < queries; row += job.tile_size) {
      const int rows = std::min(job.tile_size, queries - row), position = row + keys - queries;
      tiles.push_back({0, row, rows, rows, 0, stray_rows, position + rows, position, 0,
                       (position + 1) / job.block_size});
    }
    job.tiles = tiles;
    Results results = blank();
    std::vector<T> peak = results[1], excess = results[1], zero(1);
    std::vector<uint8_t> no(1);
    const auto of_queries = [&](auto& x) { return field(x, kReal, size, kHeads * size); };
    const auto of_rows = [&](auto& x) { return field(x, kReal, 1, kHeads); };
    const auto of_keys = [&](auto& x, Storage as) { return field(x, as, size, kKeyHeads * size); };
    job.q = of_queries(q), job.out = of_queries(results[0]), job.lse = of_rows(results[1]);
    job.k = of_keys(k, Storage::kFloat16), job.v = of_keys(v, Storage::kFloat16);
    job.peak = of_rows(peak), job.excess = of_rows(excess), job.slopes = field(slopes, kReal, 0, 0);
    job.bias = field(bias, kReal, 0, keys, true),
    job.mask = field(mask, Storage::kBool, 0, 0, true);
    TestPool pool;
    run(job, pool.threads(threads));
    job.is_backward = true, job.d_out = of_queries(d_out), job.d_lse = field(zero, kReal, 0, 0);
    job.spoiled_keys = field(no, Storage::kBool, 0, 0), job.d_q = of_queries(results[2]);
    job.d_k = of_keys(results[3], kReal), job.d_v = of_keys(results[4], kReal);
    job.d_bias = field(results[5], kReal, 0, keys, true);
    run(job, pool.threads(threads));
    return results;
  }

  Results by_definition() const {
    Results results = blank();
    for (int query = 0; query < queries * kHeads; ++query) {
      const int row = query / kHeads, position = row + keys - queries, own = query * size;
      const auto at = [&](int j) { return (j * kKeyHeads + query % kHeads / 2) * size; };
      std::vector<double> weights(position + 1), d_weights(position + 1);
      double total = 0, delta = 0;
      for (int j = 0; j <= position; ++j) {
        double logit = bias[row * keys + j] - double{slopes[0]} * (position - j);
        for (int d = 0; d < size; ++d) {
          logit += 0.5 * q[own + d] * widened(k[at(j) + d]);
          d_weights[j] += d_out[own + d] * widened(v[at(j) + d]);
        }
        total += weights[j] = mask[j] * std::exp(logit);
        delta += weights[j] * d_weights[j];
      }
      results[1][query] = std::log(total);
      for (int j = 0; j <= position; ++j) {
        const double weight = weights[j] / total, d_logit = weight * (d_weights[j] - delta / total);
        results[5][row * keys + j] += d_logit;
        for (int d = 0; d < size; ++d) {
          results[0][own + d] += weight * widened(v[at(j) + d]);
          results[2][own + d] += 0.5 * d_logit * widened(k[at(j) + d]);
          results[3][at(j) + d] += 0.5 * d_logit * q[own + d];
          results[4][at(j) + d] += weight * d_out[own + d];
        }
      }
    }
    return results;
  }
};

}  // namespace

TEST_CASE_TEMPLATE("attention is right, with the same bits on any threads", T, float, double) {
  for (const auto& [queries, keys, size] : {std::array{88, 97, 19}, std::array{1, 1100, 16}}) {
    CAPTURE(queries);
    Sequence<T> sequence{queries, keys, size, {}};
    const auto found = sequence.by_kernel(1), exact = sequence.by_definition();
    for (size_t result = 0; result < found.size(); ++result) {
      CAPTURE(result);
      const auto is_close = [](T a, T b) {
        return std::abs(a - b) < (sizeof(T) == 4 ? 1e-5 : 1e-13);
      };
      CHECK(std::ranges::equal(found[result], exact[result], is_close));
    }
    for (int threads : {2, 7}) CHECK(sequence.by_kernel(threads) == found);
    CHECK_THROWS_AS(sequence.by_kernel(1, 1), std::invalid_argument);
  }
}
