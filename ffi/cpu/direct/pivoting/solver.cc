// Scales, factors and checks each member that needs pivoting, one member to a thread.
#include "cpu/direct/pivoting/solver.h"

#include "core/analysis/matching.h"
#include "core/direct/pivoted_factor.h"
#include "cpu/dense/lapack_threads.h"
#include "cpu/dense/last_resort.h"
#include "cpu/direct/checked_determinant.h"
#include "cpu/direct/checked_solve.h"
#include "cpu/direct/sparse_scheme.h"
#include "cpu/memory.h"

namespace jax_sla {
namespace {

// Scales an unscaled matrix, and returns the matching if there is one.
template <class T, class Matrix>
std::optional<Matching> match_and_scale(const Matrix& matrix, MatchedScaling<Matrix>& scaling) {
  std::optional<Matching> found;
  scaling.match_and_scale([&](auto cost_of) {
    std::vector<T> values;
    const Lists columns = nonzero_columns(matrix, false, values);
    std::vector<double> cost(values.size());
    std::ranges::transform(columns.items, values, cost.begin(), cost_of);
    found = cheapest_matching(columns, columns.size(), cost);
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
    const auto load = [&] { load_matrices(job_.values, &row_, matrix_); };
    load();
    MatchedScaling scaling(matrix_, job_.transpose, arena_);
    const auto matching = match_and_scale<T>(matrix_, scaling);
    if (!matching) return;
    Factor factor(matrix_, matching->row_of_column, memory);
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
Status pivoted_determinant(const DirectJob& job, int64_t member, double memory) {
  Arena arena;
  ScaledMatrix<T> matrix(job.plan, Structure::kGeneral, arena);
  const auto load = [&] { load_matrices(job.values, &member, matrix); };
  load();
  MatchedScaling scaling(matrix, false, arena);
  const auto matching = match_and_scale<T>(matrix, scaling);
  if (!matching) return Status::kSingular;
  PivotedFactor<T> factor(matrix, matching->row_of_column, memory,
                          job.determinants.gradient ? Purpose::kGradient : Purpose::kDeterminant);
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

// Per entry of a triangular factor: roughly 100 ns, and 128 bytes with indices and room to grow.
constexpr double kTimePerEntry = 100, kBytesPerEntry = 128;

}  // namespace

void find_determinants_with_pivoting(const DirectJob& job, const Threads& threads, double memory) {
  const Determinants& out = job.determinants;
  std::vector<int64_t> members;
  for (int64_t member = 0; member < job.layout.members(); ++member) {
    out.pivoted[member] = out.status[member] == Status::kNeedsPivoting;
    if (out.pivoted[member]) members.push_back(member);
  }
  const double entries = 1.0 + job.plan.triangle_size();
  const int useful = threads.worth_using(kTimePerEntry * entries * members.size());
  const int workers =
      static_cast<int>(std::clamp<double>(memory / (kBytesPerEntry * entries), 1, useful));
  threads.for_each(workers, std::ssize(members), [&](int, int64_t k) {
    out.status[members[k]] = with_dtype(job.dtype, [&]<class T>() {
      return pivoted_determinant<T>(job, members[k], memory / workers);
    });
  });
}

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
  if (members.empty()) return;
  const bool is_dense = job.plan.is_dense();
  const double entries = factor_size(job.plan, Structure::kGeneral) / 2.0;
  const int useful =
      threads.worth_using(kTimePerEntry * entries * members.size() * layout.columns());
  const double most = std::min<double>(is_dense ? most_lapack_callers() : useful, members.size());
  const int workers = static_cast<int>(
      std::clamp<double>(memory / (kBytesPerEntry * entries), 1, std::min<double>(useful, most)));
  const LapackTurn turn(is_dense ? LapackTurn::kSerial : LapackTurn::kNone);
  threads.for_each(workers, std::ssize(members), [&](int, int64_t k) {
    const auto run = [&](auto&& solver) {
      solver.run(threads, useful / workers, memory / workers);
    };
    with_dtype(job.dtype, [&]<class T>() {
      is_dense ? run(PivotingSolver<T, DenseLastResort<T>>(job, members[k]))
               : run(PivotingSolver<T, PivotedFactor<T>>(job, members[k]));
    });
  });
}

}  // namespace jax_sla
