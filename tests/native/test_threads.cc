// Parallel loops, their exceptions and their interrupts.
#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>
#include <stdexcept>

#include "core/interrupt.h"
#include "cpu/crew.h"
#include "test_pool.h"

using jax_sla::Crew;
using jax_sla::Interruptible;
using jax_sla::Threads;

constexpr int64_t kEndless = INT64_MAX;

// The deadline only keeps a failure from hanging the tests.
static bool comes_true(const auto& condition) {
  const auto deadline = Interruptible::Clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (Interruptible::Clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

TEST_CASE("nested loops run each task once, and no two threads share a worker number") {
  TestPool pool;
  const Threads threads = pool.threads(4);
  std::vector<int> runs(30 * 500);
  std::atomic<int> busy[4] = {}, clashes = 0;
  threads.for_each(4, 30, [&](int worker, int64_t outer) {
    clashes += busy[worker]++;
    threads.for_each(2, 500, [&](int, int64_t inner) { ++runs[500 * outer + inner]; });
    --busy[worker];
  });
  CHECK(std::count(runs.begin(), runs.end(), 1) == runs.size());
  CHECK(clashes == 0);
}

TEST_CASE("a loop finishes although its helpers start only afterwards") {
  std::vector<std::function<void()>> queued;
  int runs = 0;
  Threads(3, [&](auto task) { queued.push_back(task); }).for_each(3, 10, [&](int, int64_t) {
    ++runs;
  });
  REQUIRE(queued.size() == 2);
  for (const auto& task : queued) task();
  CHECK(runs == 10);
}

TEST_CASE("an exception reaches the caller") {
  TestPool pool;
  const auto task = [](int, int64_t index) {
    if (index % 7 == 6) throw std::range_error("seventh");
  };
  CHECK_THROWS_AS(pool.threads(3).for_each(3, 1000, task), std::range_error);
}

TEST_CASE("an interrupt ends the work that was under way, on every thread, and no later work") {
  TestPool pool;
  const auto spin = [](int, int64_t index) {
    if (index == 0) Interruptible::request();
    for (;; std::this_thread::yield()) Interruptible::check();
  };
  {
    const Interruptible work(Interruptible::Clock::now());
    CHECK_THROWS_AS(pool.threads(3).for_each(3, 3, spin), jax_sla::Interrupted);
    const Interruptible spared(Interruptible::kNever);
    CHECK_NOTHROW(Interruptible::check());
  }
  const Interruptible later(Interruptible::Clock::now());
  CHECK_NOTHROW(Interruptible::check());
}

TEST_CASE("a crew runs each task of nested loops once, and no two threads share a worker number") {
  TestPool pool;
  for (int round = 0; round < 20; ++round) {
    const Crew crew(pool.threads(4), 4);
    for (const int64_t tasks : {2, 3, 4, 30}) {
      std::vector<int> runs(tasks * tasks);
      std::atomic<int> busy[3] = {}, clashes = 0;
      crew.threads().for_each(3, tasks, [&](int worker, int64_t outer) {
        clashes += busy[worker]++;
        crew.threads().for_each(4, tasks, [&](int, int64_t k) { ++runs[tasks * outer + k]; });
        --busy[worker];
      });
      CHECK(std::count(runs.begin(), runs.end(), 1) == runs.size());
      CHECK(clashes == 0);
    }
  }
}

TEST_CASE("a crew needs no helper, whether they come too late or have given up waiting") {
  for (const bool have_left : {false, true}) {
    std::vector<std::function<void()>> queued;
    int runs = 0;
    {
      const Crew crew(Threads(3, [&](auto task) { queued.push_back(task); }), 3);
      if (have_left) queued.front()();
      for (int tasks : {3, 10}) crew.threads().for_each(3, tasks, [&](int, int64_t) { ++runs; });
    }
    CHECK(queued.size() == (have_left ? 6 : 2));
    for (const auto& task : queued) task();
    CHECK(runs == 13);
  }
}

TEST_CASE("an exception on a crew's helper reaches the caller, and the next loop runs in full") {
  TestPool pool;
  const Crew crew(pool.threads(2), 2, kEndless);
  std::atomic<bool> has_begun = false;
  const auto task = [&](int, int64_t index) {
    if (index == 1) has_begun = true, throw std::range_error("second");
    CHECK(comes_true([&] { return has_begun.load(); }));
  };
  CHECK_THROWS_AS(crew.threads().for_each(2, 2, task), std::range_error);
  std::atomic<int> runs = 0;
  crew.threads().for_each(2, 2, [&](int, int64_t) { ++runs; });
  CHECK(runs == 2);
}

TEST_CASE("a crew's helper that has finished its share joins the loops inside another") {
  TestPool pool;
  const Crew crew(pool.threads(2), 2, kEndless);
  std::atomic<bool> has_joined = false;
  const auto inner = [&](int worker, int64_t) {
    worker == 1 ? void(has_joined = true)
                : std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
  crew.threads().for_each(2, 2, [&](int, int64_t outer) {
    if (outer == 1) return;
    CHECK(comes_true([&] { return crew.threads().for_each(2, 2, inner), has_joined.load(); }));
  });
}
