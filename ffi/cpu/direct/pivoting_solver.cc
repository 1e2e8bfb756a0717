#include "cpu/direct/pivoting_solver.h"

#include "core/direct/pivoted_factor.h"
#include "core/direct/probe.h"
#include "cpu/direct/checked_solve.h"
#include "cpu/memory.h"

namespace jax_sla {
namespace {

struct Attempt {
  double threshold;
  bool by_rows;
  bool rebalanced;
};

// The first keeps fill low and nearly always does. Pivoting by rows escapes the growth that
// defeats pivoting by columns. Rebalancing tells bad scaling from singularity.
constexpr Attempt kAttempts[] = {
    {0.01, false, false}, {0.3, true, false}, {0.3, false, true}, {0.3, true, true}};

template <class T>
class PivotingSolver {
 public:
  PivotingSolver(const DirectJob& job, int64_t member)
      : job_(job), n_(job.plan.size()), matrix_(job.plan, Structure::kGeneral, arena_) {
    const int64_t row = job.layout.matrix(member);
    load_matrices(job, &row, matrix_);
    for (int64_t column = 0; column < job.layout.columns(); ++column) {
      const int64_t system = job.layout.system(member, column);
      if (job.solutions.status[system] == Status::kNeedsPivoting) unsolved_.push_back(system);
    }
  }

  void run(const Threads& threads, int workers, double memory) {
    for (int64_t system : unsolved_) {
      job_.solutions.pivoted[system] = true;
      job_.solutions.status[system] = Status::kHasNoFactor;
    }
    const bool is_finite = peak(matrix_.diagonal(), job_.plan.slot_count()) >= 0;
    if (!is_finite) return;  // only a damaged stored factor lets such a matrix get here
    PivotedFactor<T> factor(matrix_, memory);
    if (!factor.match_and_scale()) return;
    for (int worker = 0; worker < workers; ++worker) vectors_.emplace_back(n_, arena_);
    const Probe<T> probe{arena_.take<T>(n_), arena_.take<T>(n_), arena_.take<T>(n_)};

    bool probe_fits_scaling = false;
    for (const Attempt& attempt : kAttempts) {
      if (attempt.rebalanced) {
        if (!std::exchange(probe_fits_scaling, false)) return;
        factor.rebalance(probe.z);
      }
      if (!factor.factor(static_cast<Real<T>>(attempt.threshold), attempt.by_rows)) continue;
      const bool trusted = passes(probe, factor);
      probe_fits_scaling = true;
      // A singular matrix gets one solve too, for callers who keep the last iterate.
      const bool has_iterate = job_.solutions.status[unsolved_[0]] != Status::kHasNoFactor;
      if (trusted || !has_iterate) solve(factor, trusted, threads);
      if (unsolved_.empty()) return;
    }
  }

 private:
  bool passes(const Probe<T>& probe, const PivotedFactor<T>& factor) const {
    // There is no first probe to start from, so this takes two steps.
    std::fill_n(probe.z, n_, T{});
    probe.clears_when_sharpened(matrix_, factor);
    return probe.clears_when_sharpened(matrix_, factor);
  }

  void solve(const PivotedFactor<T>& factor, bool trusted, const Threads& threads) {
    const auto verdict = static_cast<Real<T>>(trusted ? Status::kSuccess : Status::kSingular);
    const auto shortfall = [&](const SolveVectors<T>& v) {
      const Real<T> unscaled = factor.unscaled_error(v, job_.transpose);
      return larger<Real<T>>(unscaled > kNormwiseTolerance<T> ? unscaled : 0,
                             Shortfall<T>{matrix_, job_.transpose}(v));
    };
    threads.for_each(std::ssize(vectors_), std::ssize(unsolved_), [&](int worker, int64_t k) {
      CheckedSolve<T, T> checked(job_, matrix_, vectors_[worker], &unsolved_[k]);
      factor.solve(vectors_[worker].x, job_.transpose);
      checked.finish(factor, verdict, Status::kBreakdown, shortfall);
    });
    std::erase_if(unsolved_, [&](int64_t system) {
      const Status status = job_.solutions.status[system];
      return status != Status::kSingular && status != Status::kBreakdown;
    });
  }

  const DirectJob& job_;
  int64_t n_;
  Arena arena_;
  ScaledMatrix<T> matrix_;
  std::vector<SolveVectors<T>> vectors_;
  std::vector<int64_t> unsolved_;
};

}  // namespace

void run_with_pivoting(const DirectJob& job, const Threads& threads, double memory) {
  const BatchLayout& layout = job.layout;
  const Status* status = job.solutions.status;
  std::vector<int64_t> members;
  for (int64_t member = 0; member < layout.members(); ++member) {
    for (int64_t column = 0; column < layout.columns(); ++column) {
      if (status[layout.system(member, column)] != Status::kNeedsPivoting) continue;
      members.push_back(member);
      break;
    }
  }
  // Per entry of the static factor: roughly 100 ns, and 128 bytes with indices and room to grow.
  if (members.empty()) return;
  const double entries = job.plan.triangle_size();
  const int useful = threads.worth_using(100 * entries * members.size() * layout.columns());
  const int workers = static_cast<int>(
      std::clamp<double>(memory / (128 * entries), 1, std::min<double>(useful, members.size())));
  threads.for_each(workers, std::ssize(members), [&](int, int64_t k) {
    with_dtype(job.dtype, [&]<class T>() {
      PivotingSolver<T>(job, members[k]).run(threads, useful / workers, memory / workers);
    });
  });
}

}  // namespace jax_sla
