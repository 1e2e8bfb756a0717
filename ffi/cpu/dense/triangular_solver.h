// The checked solve with a triangular matrix: one substitution in twice the working precision.
//
// Each unknown is held as x + low, where x is the result, so `low` is nearly its error. What that
// misses is about eps^2 |T^-1| |T| |x|. The same pass estimates this by a probe z, which solves
// T z = +-|T| |x| with the signs that make it large. Scaling by powers of two would change no digit
// of a substitution, so there is no equilibration. A system that leaves the range of the dtype, or
// misses the target, is left with Status::kNeedsPivoting for the general solver.
//
// Many columns of a well-conditioned triangle need no extra precision: `BlockedSubstitution` takes
// those.
#pragma once

#include <optional>

#include "core/dense/triangular.h"
#include "cpu/dense/blocked_substitution.h"
#include "cpu/dense/vector_transfer.h"
#include "cpu/direct/group_solver.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// One worker's state. M packs matrices and V packs vectors, as in `GroupSolver`.
template <class M, class V>
class TriangularSolver {
  using X = Real<V>;

 public:
  static constexpr int kMembers = kLanes<M>;

  TriangularSolver(const DirectJob& job, int column_workers)
      : job_(job),
        n_(job.plan.size()),
        is_lower_((job.triangle == Triangle::kLower) != job.transpose),
        t_(new_matrix<M>(arena_, n_, n_).transposed()) {
    const auto take = [&]<class P>(P) { return arena_.take<P>(with_slack<V>(n_)); };
    for (int worker = 0; worker < column_workers; ++worker) {
      vectors_.push_back({take(V{}), take(V{}), take(V{}), take(V{}), take(X{})});
    }
    if constexpr (kHasColumns) blocked_.emplace(t_, is_lower_, arena_);
  }

  void run(int64_t group, const Threads& threads) {
    constexpr int kColumns = kLanes<V> / kMembers;
    const BatchLayout& layout = job_.layout;
    int64_t rows[kMembers], first_systems[kMembers];
    for (int i = 0; i < kMembers; ++i) {
      const int64_t member = smaller(group * kMembers + i, layout.members() - 1);
      rows[i] = layout.matrix(member), first_systems[i] = layout.system(member, 0);
    }
    load_triangles({job_.values, n_ * n_, rows});

    // A task takes some packs of columns. Lanes past the last column repeat it.
    const auto find_systems = [&](int64_t pack, int64_t* systems) {
      for (int i = 0; i < kLanes<V>; ++i) {
        const int64_t column = smaller(pack * kColumns + i % kColumns, layout.columns() - 1);
        systems[i] = first_systems[i / kColumns] + layout.column_offset(column);
      }
    };
    const int64_t packs = (layout.columns() + kColumns - 1) / kColumns;
    const int workers = static_cast<int>(vectors_.size());
    bool is_plain = false;
    if constexpr (kHasColumns) is_plain = blocked_->prepare(vectors_[0].z);
    const int64_t at_once = is_plain ? std::clamp<int64_t>(packs / workers, 1, kMostPacks) : 1;
    const auto solve_columns = [&](int worker, int64_t task) {
      const int64_t count = smaller(at_once, packs - task * at_once);
      int64_t systems[kMostPacks][kLanes<V>];
      for (int64_t k = 0; k < count; ++k) find_systems(task * at_once + k, systems[k]);
      if constexpr (kHasColumns) {
        if (is_plain) return solve_plainly(vectors_[worker], systems, count);
      }
      solve(vectors_[worker], systems[0]);
    };
    const int64_t tasks = (packs + at_once - 1) / at_once;
    tasks == 1 ? solve_columns(0, 0) : threads.for_each(workers, tasks, solve_columns);
  }

 private:
  static constexpr bool kHasColumns = Number<M> && Lanes<V>;
  static constexpr int kMostPacks = 4;  // one in each array of `Vectors`

  struct Vectors {
    V *b, *x, *low, *z;
    X* size;  // |x|, and at least kSizeOfUnderflow
  };

  static constexpr Float<V> kEpsilon = Limits<V>::epsilon(), kTiny = Limits<V>::min();
  // A number of this size has an error, in twice the precision, as large as an underflow's.
  static constexpr Float<V> kSizeOfUnderflow = kTiny / kEpsilon / kEpsilon;

  // The columns of row i that lie inside the triangle, without the diagonal.
  int64_t begin(int64_t i) const { return is_lower_ ? 0 : i + 1; }
  int64_t end(int64_t i) const { return is_lower_ ? i : n_; }

  // Entries outside the triangle may be copied too, but they are never used.
  void load_triangles(const LaneArrays<M>& values) const {
    if constexpr (Lanes<M>) {
      load(values, t_.transposed(job_.transpose));
    } else if (job_.transpose) {
      load_transposed(values.only_array());
    } else {
      for (int64_t i = 0; i < n_; ++i) {
        const int64_t j = is_lower_ ? 0 : i, width = is_lower_ ? i + 1 : n_ - i;
        std::memcpy(&t_(i, j), values.only_array() + i * n_ + j, width * sizeof(M));
      }
    }
  }

  // The lanes read a few of the given rows, and so hold neighbours in a row of the transpose.
  [[gnu::noinline]] void load_transposed(const M* given) const {
    const View<M> t = t_;
    for (int64_t j = 0; j < n_; j += kStep<M>) {
      const int64_t first = is_lower_ ? j : 0, end = is_lower_ ? n_ : smaller(j + kStep<M>, n_);
      const auto row = [&](int l) { return const_cast<M*>(given) + smaller(j + l, n_ - 1) * n_; };
      LaneArrays<Wide<M>>(row).from(first).read(end - first, [=](int64_t k, Wide<M> entries) {
        Step<M, false>{j, {}}.set(&t(first + k, 0), entries);
      });
    }
  }

  // Solves for `count` packs in the working precision. Columns that are not moderate, or that
  // overflow, are then solved again precisely.
  [[gnu::noinline]] void solve_plainly(const Vectors v, int64_t (*systems)[kLanes<V>],
                                       int64_t count) const {
    V* const x[kMostPacks] = {v.b, v.x, v.low, v.z};
    X norm_of_b[kMostPacks];
    for (int64_t k = 0; k < count; ++k) {
      read_vectors(job_, systems[k], x[k]);
      norm_of_b[k] = norm_of(Alone{}, n_, x[k]);
    }
    Peak<V> peaks[kMostPacks];
    blocked_->solve({x, x + count}, peaks);
    for (int64_t k = 0; k < count; ++k) {
      write_vectors(job_, systems[k], x[k]);
      const X residual = blocked_->miss(peaks[k].value()) / norm_of_b[k];
      report(job_.solutions, systems[k],
             SolveReport<X>{{}, {}, residual, splat<X>(blocked_->error())});
    }
    for (int64_t k = 0; k < count; ++k) {
      const Mask<V> is_done = is_moderate(norm_of_b[k]) & (peaks[k].value() > 0);
      if (!any_lane(!is_done)) continue;
      // The lanes that are done repeat one that is not, so that their results stay.
      int open = 0;
      while (is_done[open]) ++open;
      for (int i = 0; i < kLanes<V>; ++i) systems[k][i] = systems[k][is_done[i] ? open : i];
      solve(v, systems[k]);
    }
  }

  [[gnu::noinline]] void solve(const Vectors v, const int64_t* systems) const {
    const int64_t n = n_;
    read_vectors(job_, systems, v.b);
    X peak_of_b{};
    for (int64_t i = 0; i < n; ++i) peak_of_b = larger(peak_of_b, magnitude(v.b[i]));
    // A small b is scaled up, so that the low parts do not underflow.
    const X unit = normaliser(peak_of_b), scale = larger(unit, splat<X>(1));
    const X squared_miss = substitute(v, scale, smaller(unit, splat<X>(1)));

    X peak{}, peak_of_low{}, peak_of_z{}, squared_b{}, tainted = taint(squared_miss);
    for (int64_t i = 0; i < n; ++i) {
      peak = larger(peak, magnitude(v.x[i]));
      peak_of_low = larger(peak_of_low, one_norm(v.low[i]));
      peak_of_z = larger(peak_of_z, magnitude(v.z[i]));
      tainted += taint(v.low[i]) + taint(v.z[i]);
      squared_b += squared_modulus(v.b[i] * unit);
      v.x[i] = v.x[i] * invert_power(scale);
    }
    write_vectors(job_, systems, v.x);

    // The last term is what may underflow when x is scaled back.
    const X unseen = peak_of_z * (kSubstitutionMargin * kEpsilon * kEpsilon) + scale * kTiny;
    const X error = select(peak_of_b == 0, X{}, (peak_of_low + unseen) / peak);
    const Mask<V> is_done = (tainted == 0) & (error <= kTargetError<V>);
    const X status = any_lane(!is_done) ? select(is_done, X{}, status_of_failure(v.b)) : X{};
    const X residual = square_root(squared_miss / (squared_b + kTiny));
    report(job_.solutions, systems,
           SolveReport<X>{status, {}, residual, larger(error, splat<X>(kEpsilon))});
  }

  // Solves for `scale` times b. Returns the squared norm of `unit` times the residual of x.
  [[gnu::noinline, gnu::flatten]] X substitute(const Vectors v, X scale, X unit) const {
    X squared_miss{};
    for (int64_t step = 0; step < n_; ++step) {
      const int64_t i = is_lower_ ? step : n_ - 1 - step;
      const M* row = &t_(i, 0);
      PreciseSum<Wide<V>> products;
      Wide<V> of_low{}, of_z{};
      Wide<X> sizes{};
      sweep<V>(begin(i), end(i), [&](auto at) {
        const auto entry = at(row);
        products.subtract_product(entry, at(v.x));
        of_low = minus_product(of_low, at(v.low), entry);
        of_z = minus_product(of_z, at(v.z), entry);
        sizes += at(v.size) * magnitude(entry);
      });

      const Divisor<M> divide(row[i]);
      const V b = v.b[i] * scale, rest = total<V>(of_low), z = total<V>(of_z);
      PreciseSum<V> miss = precise_total<V>(products);
      miss.add(b);
      const V x = v.x[i] = divide(miss.value() + rest);
      miss.subtract_product(row[i], x);
      v.low[i] = divide(miss.value() + rest);
      v.size[i] = magnitude(x) + kSizeOfUnderflow;
      const X terms = total<X>(sizes) + magnitude(b) + kSizeOfUnderflow;
      v.z[i] = divide(z + signed_like(z, terms * (1 - irregular<V>(i) / 2)));
      squared_miss += squared_modulus(miss.value() * unit);
    }
    return squared_miss;
  }

  // The general solver would take O(n^3) to name the first two causes.
  [[gnu::noinline]] X status_of_failure(const V* b) const {
    X tainted{}, least_pivot = splat<X>(1);
    for (int64_t i = 0; i < n_; ++i) {
      for (int64_t j = begin(i); j < end(i); ++j) tainted += taint(t_(i, j));
      tainted += taint(b[i]) + taint(t_(i, i));
      least_pivot = smaller(least_pivot, magnitude(t_(i, i)) + X{});
    }
    const X if_finite = select(least_pivot == 0, status_code<X>(Status::kHasNoFactor),
                               status_code<X>(Status::kNeedsPivoting));
    return select(tainted == 0, if_finite, status_code<X>(Status::kNonFinite));
  }

  const DirectJob& job_;
  int64_t n_;
  bool is_lower_;  // once it is transposed
  Arena arena_;
  View<M> t_;                     // by rows, once it is transposed
  std::vector<Vectors> vectors_;  // for each column worker
  std::optional<BlockedSubstitution<M, V>> blocked_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
