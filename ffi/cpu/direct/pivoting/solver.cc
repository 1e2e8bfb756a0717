// Scales, factors and checks each member that needs pivoting, one member to a thread.
#include "cpu/direct/pivoting/solver.h"

#include "core/analysis/matching.h"
#include "cpu/dense/lapack_threads.h"
#include "cpu/dense/last_resort.h"
#include "cpu/direct/checked_determinant.h"
#include "cpu/direct/checked_solve.h"
#include "cpu/direct/pivoting/matched_factor.h"
#include "cpu/direct/sparse_scheme.h"
#include "cpu/memory.h"

namespace jax_sla {
namespace {

struct FoundMatching {
  std::optional<Matching> matching;

  double bytes() const { return matching ? 20.0 * matching->row_of_column.size() : 0; }
};

// Scales an unscaled matrix, and returns the matching if there is one.
template <class T, class Matrix>
std::optional<Matching> match_and_scale(const DirectJob& job, const Matrix& matrix,
                                        MatchedScaling<Matrix>& scaling) {
  std::optional<Matching> found;
  scaling.match_and_scale([&](auto cost_of) {
    const auto match = [&] {
      const auto for_each_nonzero = [&](auto visit) {
        matrix.for_each_entry([&](int32_t i, int32_t j, T a) {
          if (magnitude(a) > 0) visit(i, j, a);
        });
      };
      const Lists columns = collect_lists(static_cast<int32_t>(matrix.size()), [&](auto add) {
        for_each_nonzero([&](int32_t i, int32_t j, T) { add(j, i); });
      });
      std::vector<double> cost(columns.items.size());
      for_each_nonzero(
          [&](int32_t i, int32_t j, T a) { cost[columns.locate(j, i)] = cost_of(i, a); });
      return FoundMatching{cheapest_matching(columns, columns.size(), cost)};
    };
    if constexpr (std::is_same_v<Matrix, ScaledMatrix<T>>) {
      found = remembered<FoundMatching>(job, matrix.slots(), job.plan.slot_count(), Memo::kMatching,
                                        match)
                  ->matching;
    } else {
      found = match().matching;
    }
    return found ? &*found : nullptr;
  });
  return found;
}

template <class T, class Factor>
class PivotingSolver {
 public:
  using Matrix = typename Factor::Matrix;

  PivotingSolver(const DirectJob& job, int64_t member)
      : job_(job), row_(job.layout.matrix(member)), matrix_(job.plan, Structure::kGeneral, arena_) {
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
    const auto load = [&] {
      load_matrices(job_.values, &row_, matrix_);
      if constexpr (std::is_same_v<Matrix, DenseMatrix<T>>) {
        if (job_.triangle) matrix_.keep_triangle(*job_.triangle);
      }
    };
    load();
    MatchedScaling scaling(matrix_, job_.transpose, arena_);
    const auto matching = match_and_scale<T>(job_, matrix_, scaling);
    if (!matching) return;
    Factor factor = [&] {
      if constexpr (std::is_same_v<Factor, DenseLastResort<T>>) {
        return Factor(matrix_);
      } else {
        return Factor(job_, matrix_, matching->row_of_column, threads, workers, memory);
      }
    }();
    const int64_t length = with_slack<T>(matrix_.size());
    for (int worker = 0; worker < workers; ++worker) vectors_.emplace_back(length, arena_);
    const Probe<T> probe(length, arena_);

    try_in_turn(matrix_, scaling, factor, probe, load, [&](Status verdict) {
      threads.for_each(workers, std::ssize(unsolved_), [&](int worker, int64_t k) {
        CheckedSolve<Matrix, T> checked(job_, matrix_, vectors_[worker], &unsolved_[k]);
        factor.solve(vectors_[worker].x, job_.transpose);
        checked.finish(factor, status_code<Real<T>>(verdict), scaling.check());
      });
      std::erase_if(unsolved_,
                    [&](int64_t system) { return !is_unsettled(job_.solutions.status[system]); });
      return unsolved_.empty();
    });
  }

 private:
  const DirectJob& job_;
  int64_t row_;  // of the values
  Arena arena_;
  Matrix matrix_;
  std::vector<SolveVectors<T>> vectors_;
  std::vector<int64_t> unsolved_;
};

template <class T>
Status pivoted_determinant(const DirectJob& job, int64_t member, const Threads& threads,
                           int workers, double memory) {
  Arena arena;
  ScaledMatrix<T> matrix(job.plan, Structure::kGeneral, arena);
  const auto load = [&] { load_matrices(job.values, &member, matrix); };
  load();
  MatchedScaling scaling(matrix, false, arena);
  const auto matching = match_and_scale<T>(job, matrix, scaling);
  if (!matching) return Status::kSingular;
  MatchedFactor<T> factor(job, matrix, matching->row_of_column, threads, workers, memory);
  const Probe<T> probe(matrix.size(), arena), check(matrix.size(), arena);
  // Even with partial pivoting, the error grows with the length of the factor's rows.
  const double most = std::max<double>(kMostGrowth, 8 * std::sqrt(matrix.size()));
  Status status = Status::kSingular;
  FactorQuality<Real<T>> quality{};
  try_in_turn(matrix, scaling, factor, probe, load, [&](Status verdict) {
    if (verdict != Status::kSuccess) return false;
    quality = quality_of(matrix, factor, check);
    status = quality.backward_error <= most * Limits<T>::epsilon() ? verdict : Status::kBreakdown;
    return status == Status::kSuccess;
  });
  if (status != Status::kSuccess) return status;

  Determinant determinant(matrix, job.determinants.is_order_odd);
  factor.for_each_pivot(determinant);
  const Real<T> condition = peak_of(Alone{}, matrix.size(), probe.z);
  Real<T> error = determinant_error(matrix.size(), condition, quality,
                                    store_determinants(job, determinant, &member));
  if (job.determinants.gradient) {
    const Real<T> magnification = store_gradients(job, matrix, factor, &member).magnification;
    error = larger(error, condition * quality.backward_error * magnification);
  }
  static_cast<Real<T>*>(job.determinants.error)[member] = error;
  return status;
}

// How the members that pivot share the threads and the memory.
struct Shares {
  int workers, helpers;  // the second for each worker
  double memory;         // for each worker

  Shares(const DirectJob& job, int64_t members, const Threads& threads, double all_memory) {
    // For each entry of a triangular factor, with the fronts and with room for delayed pivots.
    constexpr double kNanoseconds = 50, kNumbers = 16;
    const double entries = 1 + factor_size(job.plan, Structure::kGeneral) / 2.0;
    const int useful =
        std::min(threads.worth_using(kNanoseconds * entries * members * job.layout.columns()),
                 most_lapack_callers());
    const double fitting = all_memory / (kNumbers * number_bytes(job.dtype) * entries);
    workers = static_cast<int>(std::clamp<double>(std::min<double>(fitting, members), 1, useful));
    helpers = useful / workers, memory = all_memory / workers;
  }
};

std::vector<int64_t> members_to_pivot(const DirectJob& job) {
  const BatchLayout& layout = job.layout;
  std::vector<int64_t> members;
  for (int64_t member = 0; member < layout.members(); ++member) {
    for (int64_t column = 0; column < layout.columns(); ++column) {
      if (job.solutions.status[layout.system(member, column)] != Status::kNeedsPivoting) continue;
      members.push_back(member);
      break;
    }
  }
  return members;
}

// With the fast path's scales and order, which nearly always succeeds.
void pivot_in_own_order(const DirectJob& job, std::span<const int64_t> members,
                        const Threads& threads, double memory) {
  const Shares shares(job, std::ssize(members), threads, memory);
  const LanesHold lanes_hold = job.layout.columns() > 3 ? LanesHold::kColumns : LanesHold::kNothing;
  usable_kernels().back()->run_direct(
      job, {lanes_hold, shares.workers, 1, LapackTurn::kSerial, shares.helpers, memory, members},
      threads);
}

}  // namespace

void find_determinants_with_pivoting(const DirectJob& job, const Threads& threads, double memory) {
  const Determinants& out = job.determinants;
  std::vector<int64_t> members;
  for (int64_t member = 0; member < job.layout.members(); ++member) {
    out.pivoted[member] = out.status[member] == Status::kNeedsPivoting;
    if (out.pivoted[member]) members.push_back(member);
  }
  if (members.empty()) return;
  const Shares shares(job, std::ssize(members), threads, memory);
  const LapackTurn turn(LapackTurn::kSerial);
  threads.for_each(shares.workers, std::ssize(members), [&](int, int64_t k) {
    out.status[members[k]] = with_dtype(job.dtype, [&]<class T>() {
      return pivoted_determinant<T>(job, members[k], threads, shares.helpers, shares.memory);
    });
  });
}

void run_with_pivoting(const DirectJob& job, const Threads& threads, double memory) {
  std::vector<int64_t> members = members_to_pivot(job);
  if (members.empty()) return;
  const LapackTurn turn(LapackTurn::kSerial);
  const bool is_dense = job.plan.is_dense();
  if (!is_dense) pivot_in_own_order(job, members, threads, memory), members = members_to_pivot(job);

  const Shares shares(job, std::ssize(members), threads, memory);
  threads.for_each(shares.workers, std::ssize(members), [&](int, int64_t k) {
    const auto run = [&](auto&& solver) { solver.run(threads, shares.helpers, shares.memory); };
    with_dtype(job.dtype, [&]<class T>() {
      is_dense ? run(PivotingSolver<T, DenseLastResort<T>>(job, members[k]))
               : run(PivotingSolver<T, MatchedFactor<T>>(job, members[k]));
    });
  });
}

}  // namespace jax_sla
