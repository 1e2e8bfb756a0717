// The recurrences on a team like a GPU's thread block: every thread runs all of the code.
#include <doctest/doctest.h>

#include <barrier>
#include <thread>

#include "core/krylov/any_recurrence.h"
#include "core/krylov/driver.h"
#include "cpu/memory.h"
#include "krylov_batch.h"

using namespace jax_sla;

namespace {

constexpr int kThreads = 3;

struct BlockTeam {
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

void solve_as_a_block(KrylovBatch<double>& batch, const KrylovJob& job) {
  Arena arena;
  const RowPlan& plan = job.plan;
  std::vector<double> values(plan.entry_count()), mirrored(values);
  for (int64_t k = 0; k < plan.value_count(); ++k) {
    mirrored[plan.mirror[plan.slots[k]]] = values[plan.slots[k]] += batch.values[k];
  }
  const RowMatrix<double> matrix(plan.plain, values.data());
  const System<double> system{matrix,
                              {plan.transposed, mirrored.data()},
                              {job.options.preconditioner, plan, matrix, arena}};
  const Driver<double, System<double>> driver(system, job.options, arena);
  const AnyRecurrence<double> recurrence(job.options, batch.n, arena);
  std::ranges::copy(batch.b, driver.b);

  std::barrier<> barrier(kThreads);
  const void* parts[kThreads];
  const auto work = [&](int thread) {
    const BlockTeam team{thread, barrier, parts};
    system.preconditioner.set_up(team);
    const auto outcome = driver.solve(team, 1, false, [&](double* r, double* d, auto& cycle) {
      recurrence.run(team, system, r, d, cycle);
    });
    team.single([&] {
      batch.status[0] = static_cast<Status>(static_cast<int>(outcome.status));
      std::copy_n(driver.x, batch.n, batch.x.begin());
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
    solve_as_a_block(batch, batch.job(recurrence, kind));
    CHECK(batch.is_solved());
  }
}
