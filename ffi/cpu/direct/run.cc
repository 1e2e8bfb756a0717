// The steps of a direct job in order: the fast path, pivoting, and the fill of failed results.
#include <optional>

#include "cpu/crew.h"
#include "cpu/direct/pivoting/solver.h"

namespace jax_sla {
namespace {

bool has_unusable_factor(const DirectJob& job) {
  for (int64_t member = 0; job.stored_factor && member < job.layout.members(); ++member) {
    const FactorTag tag = job.stored_factor.tags[job.layout.matrix(member)];
    if (tag.layout != layout_for(job.plan)) return true;
  }
  return false;
}

// Whether it is a few solves with one modest factor that is kept, or costs next to nothing, as that
// of a triangle does. Each of its loops then takes only some microseconds.
bool is_quick(const DirectJob& job) {
  const int64_t entries = job.plan.slot_count();
  const bool is_at_hand = job.stored_factor || job.plan.summary[0].multiply_adds <= entries;
  return is_at_hand && job.b && job.layout.members() == 1 &&
         entries * job.layout.systems() < 1 << 20;
}

void fill_failed_determinants(const DirectJob& job) {
  const Determinants& out = job.determinants;
  with_dtype(job.dtype, [&]<class T>() {
    const int64_t count = out.gradient ? job.plan.value_count() : 0;
    for (int64_t member = 0; member < job.layout.members(); ++member) {
      const Status status = out.status[member];
      if (status == Status::kSuccess || status == Status::kIllConditioned) continue;
      const bool is_singular = status == Status::kSingular;
      static_cast<Real<T>*>(out.error)[member] = INFINITY;
      static_cast<T*>(out.sign)[member] = from_real<T>(is_singular ? 0 : NAN);
      static_cast<Real<T>*>(out.log_size)[member] = is_singular ? -INFINITY : NAN;
      std::fill_n(static_cast<T*>(out.gradient) + member * count, count, T{});
    }
  });
}

template <class T>
struct Column {
  T* top;
  int64_t stride;

  T& operator[](int64_t i) const { return top[i * stride]; }
};

template <class T>
void fill_failed_system(const DirectJob& job, int64_t system) {
  const int64_t n = job.plan.size(), width = job.side_by_side;
  const int64_t top = system / width * width * n + system % width;
  report_failure(Alone{}, job.solutions, job.failure_fill, system, job.solutions.status[system],
                 Column<const T>{static_cast<const T*>(job.b) + top, width},
                 Column<T>{static_cast<T*>(job.solutions.x) + top, width}, n);
}

}  // namespace

void run_direct(const DirectJob& job, const Threads& pool, double memory) {
  if (job.layout.systems() == 0) return;
  if (has_unusable_factor(job)) {
    DirectJob afresh = job;
    afresh.stored_factor = {};
    return run_direct(afresh, pool, memory);
  }
  const auto [kernels, schedule] = choose_schedule(job, pool, memory);
  std::optional<Crew> crew;
  if (schedule.panel_workers > 1 && is_quick(job)) crew.emplace(pool, schedule.panel_workers);
  const Threads& threads = crew ? crew->threads() : pool;
  {
    const LapackTurn turn(schedule.lapack);
    kernels->run_direct(job, schedule, threads);
  }
  if (job.determinants.sign) {
    find_determinants_with_pivoting(job, threads, memory);
    if (job.determinants.needs_review) review_determinants(job, threads, memory);
    fill_failed_determinants(job);
  }
  if (!job.b) return;

  int32_t failures = 0;
  job.layout.for_each_system([&failures, out = job.solutions](int64_t system) {
    out.pivoted[system] = false;
    failures |= out.status[system] != Status::kSuccess;
  });
  if (!failures) return;
  run_with_pivoting(job, threads, memory);
  with_dtype(job.dtype, [&]<class T>() {
    job.layout.for_each_system([&](int64_t system) {
      if (job.solutions.status[system] != Status::kSuccess) fill_failed_system<T>(job, system);
    });
  });
}

}  // namespace jax_sla
