// Every Krylov kernel that this processor runs, in every schedule, against a plain residual.
#include <doctest/doctest.h>

#include "core/too_large.h"
#include "cpu/instruction_sets.h"
#include "cpu/krylov/job.h"
#include "cpu/traced_indices.h"
#include "krylov_batch.h"
#include "test_pool.h"

using namespace jax_sla;
using enum PreconditionerKind;
using enum Recurrence;

namespace {

// Runs `job` in each schedule that can take it, and checks `batch` after each.
template <class T>
void check_each_schedule(KrylovBatch<T>& batch, const KrylovJob& job) {
  TestPool pool;
  for (const LaneKernels* kernels : usable_kernels()) {
    for (KrylovLanes lanes : {KrylovLanes::kNothing, KrylovLanes::kSystems, KrylovLanes::kRows}) {
      KrylovSchedule schedule{lanes, 2, 1, {}, {}};
      if (lanes == KrylovLanes::kRows) {
        if (kComplex<T>) continue;
        const int width = kernels->vector_bytes / sizeof(T);
        schedule.slices = {job.plan.rows(job.transpose), job.columns(), width};
        if (job.options.is_least_squares()) {
          schedule.adjoint_slices = {job.plan.rows(!job.transpose), job.rows(), width};
        }
      }
      std::ranges::fill(batch.x, T(NAN));
      kernels->run_krylov(job, schedule, pool.threads(2));
      INFO(kernels->name, " lanes ", static_cast<int>(lanes), " n ", batch.n, " recurrence ",
           static_cast<int>(job.options.recurrence));
      CHECK(batch.is_solved());
    }
  }
}

}  // namespace

TEST_CASE_TEMPLATE("square systems", T, EACH_DTYPE) {
  for (int n : {1, 16, 53}) {
    KrylovBatch<T> batch(n, n, 19);
    for (Recurrence recurrence : {kCg, kBicgstab, kGmres, kMinres}) {
      for (PreconditionerKind kind : {kIdentity, kJacobi, kBlockJacobi, kIncompleteCholesky}) {
        check_each_schedule(batch, batch.job(recurrence, kind, n == 16));
      }
    }
  }
}

TEST_CASE_TEMPLATE("least squares", T, EACH_DTYPE) {
  for (const auto& [m, n] : {std::pair(37, 33), std::pair(14, 40)}) {
    KrylovBatch<T> batch(m, n, 5);
    for (Recurrence recurrence : {kLsqr, kLsmr}) {
      for (bool transpose : {false, true}) {
        check_each_schedule(batch, batch.job(recurrence, kIdentity, transpose));
        check_each_schedule(batch, batch.job(recurrence, kUnitNorms, transpose));
      }
    }
  }
}

TEST_CASE_TEMPLATE("a stored set-up, a transpose and a first guess", T, EACH_DTYPE) {
  TestPool pool;
  KrylovBatch<T> batch(29, 29, 11);
  for (PreconditionerKind kind : {kAbsoluteJacobi, kBlockJacobi, kIncompleteLu}) {
    KrylovJob job = batch.job(kGmres, kind);
    std::vector<T> state(batch.members * job.options.preconditioner.state_size(job.plan));
    job.b = nullptr;
    job.state_to_store = state.data();
    run_krylov(job, pool.threads(2), 1e9);

    job = batch.job(kGmres, kind, true);
    const std::vector<T> guess = batch.b;
    job.stored_state = state.data();
    job.first_guess = guess.data();
    check_each_schedule(batch, job);
  }
}

TEST_CASE("helpers share the loops of one system") {
  TestPool pool;
  KrylovBatch<double> batch(40, 40, 1);
  const KrylovJob job = batch.job(kCg, kBlockJacobi);
  usable_kernels().front()->run_krylov(job, {KrylovLanes::kNothing, 1, 3, {}, {}}, pool.threads(3));
  CHECK(batch.is_solved());
}

TEST_CASE("a Krylov workspace that cannot fit is refused") {
  TestPool pool;
  KrylovBatch<double> batch(53, 53, 19);
  const KrylovJob job = batch.job(kGmres, kJacobi);
  CHECK_THROWS_AS(run_krylov(job, pool.threads(2), 1e3), TooLarge);
  run_krylov(job, pool.threads(2), 2.5e4);
  CHECK(batch.is_solved());
}

TEST_CASE("traced indices are checked, and equal neighbours make one run") {
  TestPool pool;
  KrylovBatch<double> batch(9, 9, 6);
  const KrylovJob whole = batch.job(kCg, kJacobi);
  std::vector<int32_t> indices;
  for (int member = 0; member < 6; ++member) {
    indices.insert(indices.end(), batch.row.begin(), batch.row.end());
    indices.insert(indices.end(), batch.column.begin(), batch.column.end());
    if (member == 2 || member == 3) indices.back() = member == 2 ? 9 : -1;
  }
  const TracedJob job{whole.layout, indices.data(), std::ssize(batch.row), 9, 9,
                      whole.dtype,  whole.b,        whole.solutions};
  int runs = 0;
  for_each_pattern(job, pool.threads(1), 1e9, [&](const PatternRun& run) {
    KrylovJob part = whole;
    part.layout = run.layout;
    run_krylov(part, pool.threads(1), run.memory);
    ++runs;
  });
  CHECK(runs == 2);
  for (int member = 0; member < 6; ++member) {
    const bool is_bad = member == 2 || member == 3;
    CHECK(batch.status[member] == (is_bad ? Status::kInvalidIndex : Status::kSuccess));
    CHECK(std::isnan(batch.x[9 * member]) == is_bad);
  }
}
