// The recurrences on a team like a GPU's thread block: every thread runs all of the code.
#include <doctest/doctest.h>

#include <barrier>
#include <thread>
#include <utility>

#include "core/krylov/any_recurrence.h"
#include "core/krylov/driver.h"
#include "core/krylov/loading.h"
#include "krylov_batch.h"

using namespace jax_sla;

namespace {

constexpr int kThreads = 3;

struct ThreadBlockTeam {
  int thread;
  std::barrier<>& barrier;
  const void** parts;

  template <class Body>
  void for_each(int64_t n, const Body& body) const {
    for (int64_t i = thread; i < n; i += kThreads) body(i);
    barrier.arrive_and_wait();
  }

  template <class Term>
  auto sum(int64_t n, const Term& term) const {
    using Sum = decltype(term(0));
    Sum own{}, total{};
    parts[thread] = &own;
    for_each(n, [&](int64_t i) { own = own + term(i); });
    for (int k = 0; k < kThreads; ++k) total = total + *static_cast<const Sum*>(parts[k]);
    barrier.arrive_and_wait();
    return total;
  }

  template <class Body>
  void single(const Body& body) const {
    for_each(1, [&](int64_t) { body(); });
  }
};

// Each thread takes the same arrays from it, in the same order.
struct SharedMemory {
  double* next;

  template <class T>
  T* take(int64_t count) {
    return reinterpret_cast<T*>(std::exchange(next, next + (count * sizeof(T) + 7) / 8));
  }
};

void solve_as_a_thread_block(KrylovBatch<double>& batch, const KrylovJob& job) {
  const RowPlan& plan = job.plan;
  std::vector<double> values(plan.entry_count()), shared(1 << 14);
  for (int64_t k = 0; k < plan.value_count(); ++k) values[plan.slots[k]] += batch.values[k];

  std::barrier<> barrier(kThreads);
  const void* parts[kThreads];
  const auto work = [&](int thread) {
    const ThreadBlockTeam team{thread, barrier, parts};
    SharedMemory memory{shared.data()};
    AnyRecurrence<double> recurrence(job.options, batch.n, memory);
    ScaledSystem<double> system(plan, job.options, false, memory);
    Driver<double, System<double>> driver(system, job.options, memory);
    system.take_the_rest(false, memory);
    recurrence.take_stand_in(job.options, batch.n, memory);
    load_and_probe(team, static_cast<System<double>&>(system), false, false, job.options,
                   driver.spare_vectors(), [&](bool scalable) {
                     copy_each(team, plan.entry_count(), values.data(), system.matrix.values);
                     system.scale(team, scalable);
                     system.preconditioner.set_up(team);
                   });
    copy_each(team, batch.n, batch.b.data(), driver.iterate.b);
    const auto outcome = driver.solve(team, recurrence, false, false);
    team.single([&] {
      batch.status[0] = static_cast<Status>(static_cast<int>(outcome.status));
      std::copy_n(driver.iterate.x, batch.n, batch.x.begin());
    });
  };
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread) threads.emplace_back(work, thread);
}

}  // namespace

TEST_CASE("a team of real threads solves as one does") {
  using enum PreconditionerKind;
  using enum Recurrence;
  KrylovBatch<double> batch(31, 31, 1);
  for (const auto& [recurrence, kind] :
       {std::pair(kCg, kJacobi), std::pair(kBicgstab, kBlockJacobi),
        std::pair(kGmres, kIncompleteLu), std::pair(kMinres, kAbsoluteJacobi),
        std::pair(kLsqr, kIdentity), std::pair(kLsmr, kIdentity)}) {
    solve_as_a_thread_block(batch, batch.job(recurrence, kind));
    CHECK(batch.is_solved());
  }
}
