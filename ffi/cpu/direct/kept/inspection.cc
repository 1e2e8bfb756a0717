// No refinement can mend what is read from a factor F, so the error of F is measured first.
//
// That error is the spectral radius of E = I - F^-1 A. It bounds the relative error of a sample's
// covariance, F^-1. If it is below 1, no matrix between F and A is singular, so the two have the
// same inertia.
#include "cpu/direct/kept/inspection.h"

#include <optional>
#include <utility>

#include "core/checks/residual_check.h"
#include "cpu/direct/blas/factor.h"
#include "cpu/direct/kept/triangle.h"
#include "cpu/direct/pivoting/bunch_kaufman.h"
#include "cpu/direct/sparse_scheme.h"
#include "cpu/direct/widening.h"

namespace jax_sla {
namespace {

// The power method must shrink its vector this far, so that a mode of E which does not shrink could
// hide only by being almost absent from the start.
constexpr double kLeastShrinking = 1e-6;
constexpr int kMostPowerSteps = 20;
// The largest error at which an inertia is trusted.
constexpr double kInertiaError = 0.5;

template <class T>
ScaledMatrix<T> scaled_matrix(const DirectJob& job, const T* values, Arena& arena) {
  ScaledMatrix<T> matrix(job.plan, job.structure, arena);
  const int64_t first = 0;
  load_and_scale(values, &first, matrix);
  return matrix;
}

template <class T>
double error_of_factor(const ScaledMatrix<T>& matrix, const auto& solve) {
  const int64_t n = matrix.size();
  Arena arena;
  const SolveVectors<T> v(n, arena);
  for (int64_t i = 0; i < n; ++i) v.b[i] = T{}, v.x[i] = from_real<T>(2 * irregular<T>(i) - 1);
  double shrinking = 1, error = Limits<T>::epsilon();
  for (int step = 0; step < kMostPowerSteps; ++step) {
    find_residual_precisely(matrix, false, v.b, v.x, v.r, v.size, v.spare);
    solve(v.r);
    for (int64_t i = 0; i < n; ++i) v.x[i] = v.x[i] + v.r[i];
    const Real<T> size = peak_of(Alone{}, n, v.x);
    if (!(size >= 0)) break;
    shrinking *= size, error = std::max<double>(error, size);
    if (size == 0 || (step > 0 && shrinking <= kLeastShrinking)) return error;
    for (int64_t i = 0; i < n; ++i) v.x[i] = v.x[i] * (1 / size);
  }
  return INFINITY;
}

// One member's factor on the plan's static pivots, in either sparse layout.
template <class T>
struct StaticFactor {
  const DirectJob& job;
  const Threads& threads;
  const PanelTree* tree;  // if the plan is blocked
  T* numbers;

  void solve(T* x) const {
    const DType dtype = std::is_same_v<T, InDouble<T>> ? kDoubleDType<T> : job.dtype;
    usable_kernels().back()->solve_one({job.plan, job.structure, dtype, numbers, x, false}, threads,
                                       tree ? tree->workers() : 1);
  }

  int32_t negative() const {
    int32_t count = 0;
    for (int64_t p = 0; p < job.plan.panel_count(); ++p) {
      const PanelShape panel(job.plan, p);
      T pivots[kMaxBlockedWidth];
      if (tree) Square<T>(blocked().panel(p), job.structure).read_pivots(pivots);
      for (int64_t j = 0; j < panel.width; ++j) {
        count += real_part(tree ? pivots[j] : on_lanes(panel, j, j)) < 0;
      }
    }
    return count;
  }

  // An entry of the Cholesky factor. The lanes keep L D^-1 L^H, with 1 / d on the diagonal.
  T entry(const PanelShape& panel, int64_t i, int64_t j) const {
    if (tree) {
      const int64_t w = panel.width;
      return numbers[panel.first_value + (i < w ? j * w + i : i * w + j)];
    }
    const Real<T> root = std::sqrt(real_part(on_lanes(panel, j, j)));
    return i == j ? from_real<T>(1 / root) : on_lanes(panel, i, j) * root;
  }

  T on_lanes(const PanelShape& panel, int64_t i, int64_t j) const {
    return numbers[panel.first_value + panel_row_offset(i, panel.width) + j];
  }
  BlockedFactor<T> blocked() const { return {job.plan, job.structure, *tree, numbers}; }
};

template <class T>
class Inspector {
  using W = InDouble<T>;

 public:
  Inspector(const DirectJob& job, const Inspection& out, const Threads& threads, int helpers,
            double memory)
      : job_(job), out_(out), threads_(threads), memory_(memory), triangle_(job.plan) {
    if (job.plan.is_blocked()) tree_.emplace(job.plan, threads, helpers);
  }

  // Returns the error.
  double run(int64_t member) const {
    const T* values = static_cast<const T*>(job_.values) + member * job_.plan.value_count();
    const double enough = out_.negative ? kInertiaError : kTargetError<T>;
    double error = read(member, values, job_.stored_factor, member);
    if (error <= enough) return error;

    std::vector<W> wide = hermitian_part(values);
    if (!std::is_same_v<T, W> || job_.stored_factor.tags[member].layout != layout_for(job_.plan)) {
      error = factor_and_read(member, wide);
    }
    if (out_.negative && error > enough) {
      Arena arena;
      const ScaledMatrix<W> matrix = scaled_matrix(job_, wide.data(), arena);
      const BunchKaufman<W> factor(matrix, memory_);
      out_.negative[member] = factor.negative();
      error = error_of_factor(matrix, [&](W* x) { factor.solve(x); });
      return error <= enough ? error : INFINITY;
    }
    if (std::isinf(error)) {
      write_triangle(member,
                     [](const PanelShape&, int64_t i, int64_t j) { return from_real<T>(i == j); });
    }
    return error;
  }

 private:
  void write_triangle(int64_t member, const auto& entry) const {
    T* to = static_cast<T*>(out_.triangle) + member * triangle_.size();
    triangle_.for_each_entry([&](int64_t k, const PanelShape& panel, int64_t i, int64_t j) {
      to[k] = cast<T>(entry(panel, i, j));
    });
  }

  // Reads factor `row` of the stored ones, and returns its error.
  template <class V>
  double read(int64_t member, const V* values, const StoredFactors& stored, int64_t row) const {
    const FactorTag tag = stored.tags[row];
    if (tag.layout != layout_for(job_.plan) || tag.status != Status::kSuccess) return INFINITY;
    Arena arena;
    const ScaledMatrix<V> matrix = scaled_matrix(job_, values, arena);
    const StaticFactor<V> factor{job_, threads_, tree_ ? &*tree_ : nullptr,
                                 static_cast<V*>(stored.numbers) + row * stored.stride};
    if (out_.negative) {
      out_.negative[member] = factor.negative();
    } else {
      write_triangle(member, [&](const PanelShape& panel, int64_t i, int64_t j) {
        const Real<V> scale = matrix.rows().scale[CholeskyTriangle::row_of(panel, i)];
        return factor.entry(panel, i, j) * invert_power(scale);
      });
    }
    return error_of_factor(matrix, [&](V* x) { factor.solve(x); });
  }

  double factor_and_read(int64_t member, const std::vector<W>& values) const {
    const int64_t size = stored_size(job_.plan, job_.structure);
    if (1.0 * size * sizeof(W) > memory_) {
      throw TooLarge("a factor in double precision", 1.0 * size * sizeof(W), memory_, "bytes");
    }
    Arena arena;
    FactorTag tag{};
    DirectJob again{job_.plan, job_.structure, kDoubleDType<T>, BatchLayout({}, {}, 0),
                    values.data()};
    again.factor_to_store = {arena.take<W>(size), &tag, size};
    run_direct(again, threads_, memory_);
    return read(member, values.data(), again.factor_to_store, 0);
  }

  // In double precision, which would refuse the asymmetry that single precision allows. The first
  // value at each position takes the whole sum.
  std::vector<W> hermitian_part(const T* values) const {
    const Plan& plan = job_.plan;
    std::vector<W> sums(plan.slot_count()), result(plan.value_count());
    for (int64_t k = 0; k < plan.value_count(); ++k) {
      sums[plan.slots[k]] = sums[plan.slots[k]] + cast<W>(values[k]);
    }
    for (int64_t k = 0; k < plan.size(); ++k) sums[k] = from_real<W>(real_part(sums[k]));
    for (int64_t k = plan.size(); k < plan.slot_count(); k += 2) {
      sums[k] = sums[k] * 0.5 + conjugate(sums[k + 1]) * 0.5, sums[k + 1] = conjugate(sums[k]);
    }
    for (int64_t k = 0; k < plan.value_count(); ++k) {
      result[k] = std::exchange(sums[plan.slots[k]], W{});
    }
    return result;
  }

  const DirectJob& job_;
  const Inspection& out_;
  const Threads& threads_;
  double memory_;
  CholeskyTriangle triangle_;
  std::optional<PanelTree> tree_;
};

}  // namespace

void inspect(const DirectJob& job, const Inspection& out, const Threads& threads, double memory) {
  const int64_t members = job.layout.members();
  const double entries = 1.0 + job.plan.triangle_size() + job.plan.slot_count();
  const bool is_blocked = job.plan.is_blocked();
  int useful = threads.worth_using(10 * entries * members);
  if (is_blocked) useful = std::min(useful, most_lapack_callers());
  const double most = std::min<double>(members, memory / (64 * entries));
  const int workers = static_cast<int>(std::clamp<double>(most, 1, useful));
  const LapackTurn turn(is_blocked ? LapackTurn::kSerial : LapackTurn::kNone);
  with_dtype(job.dtype, [&]<class T>() {
    const Inspector<T> inspector(job, out, threads, useful / workers, memory / workers);
    threads.for_each(workers, members, [&](int, int64_t member) {
      static_cast<Real<T>*>(out.error)[member] = static_cast<Real<T>>(inspector.run(member));
    });
  });
}

}  // namespace jax_sla
