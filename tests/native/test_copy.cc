// The CPU's range copies, on buffers of exact size.
#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "cpu/copy/run.h"
#include "test_pool.h"

using namespace jax_sla;

namespace {

// Entries in slots that are paired at random, between two buffers with no spare byte.
template <class Index>
struct Batch {
  int64_t count, slot, row_bytes;
  std::vector<char> a, b;
  std::vector<Index> a_starts, b_starts, lengths, exchanged;
  int32_t first_invalid = 0;

  Batch(int64_t entries, int64_t rows, int64_t bytes)
      : count(entries), slot(rows), row_bytes(bytes), a(count * slot * bytes), b(a.size()) {
    std::mt19937 random;
    for (size_t i = 0; i < a.size(); ++i)
      a[i] = static_cast<char>(i % 251), b[i] = static_cast<char>(~a[i]);
    for (int64_t i = 0; i < count; ++i) {
      a_starts.push_back(i * slot);
      lengths.push_back(i % 5 ? slot - random() % (slot / 2) : 0);
      exchanged.push_back(i % 3 ? 0 : random() % (lengths[i] + 1));
    }
    b_starts = a_starts;
    std::ranges::shuffle(b_starts, random);
  }

  void run(int threads) {
    const int64_t bytes = std::ssize(a);
    const CopyLeaf leaf{a.data(), b.data(), bytes, bytes, row_bytes, 0};
    const int32_t source = 0;
    const CopyJob<Index> job{
        {&leaf, 1},
        {a_starts.data(), b_starts.data(), lengths.data(), exchanged.data(), &source, 1, count},
        {count * slot, count * slot, false},
        &first_invalid};
    TestPool pool;
    job.check(pool.threads(threads));
    job.run(pool.threads(threads));
  }

  void run_by_loop() {
    for (int64_t i = 0; i < count; ++i) {
      char *from = &a[a_starts[i] * row_bytes], *to = &b[b_starts[i] * row_bytes];
      const int64_t split = exchanged[i] * row_bytes;
      std::swap_ranges(from, from + split, to);
      std::copy(from + split, from + lengths[i] * row_bytes, to + split);
    }
  }
};

}  // namespace

TEST_CASE_TEMPLATE("copies match a loop, in the cache and streamed past it", Index, int32_t,
                   int64_t) {
  for (const int64_t count : {7, 700, 12000}) {
    Batch<Index> batch(count, 700, 7), expected = batch;
    batch.run(3);
    expected.run_by_loop();
    CHECK(batch.first_invalid == -1);
    CHECK((batch.a == expected.a && batch.b == expected.b));
  }
}

TEST_CASE_TEMPLATE("an extreme descriptor is found, and nothing moves", Index, int32_t, int64_t) {
  using B = Batch<Index>;
  for (const auto field : {&B::a_starts, &B::b_starts, &B::lengths, &B::exchanged}) {
    for (const Index value :
         {std::numeric_limits<Index>::min(), std::numeric_limits<Index>::max()}) {
      B batch(20, 4, 3);
      const B before = batch;
      (batch.*field)[13] = value;
      batch.run(1);
      CHECK(batch.first_invalid == 13);
      CHECK((batch.a == before.a && batch.b == before.b));
    }
  }
}
