// Subspace iteration with Chebyshev filters on T = B^-1 M, for stored factors of Hermitian B.
//
// It finds the eigenvectors of T with the largest values. They are not checked here: they are
// only a start for `_eigen/shift_invert.py`, which measures its error and goes on if need be.
#pragma once

#include <complex>
#include <optional>
#include <vector>

#include "core/analysis/lists.h"
#include "cpu/direct/job.h"

namespace jax_sla {

// The pattern of M in the order of the pivots. Each entry's value is the caller's `source`.
struct OrderedMass {
  Indices start, index, source;
  bool is_diagonal = true;  // and so has one entry in each row

  // From all rows and then all columns. With no entries it is the identity, whose sources are -1.
  OrderedMass(const Plan& plan, std::span<const int32_t> indices);
};

struct FilterJob;

// The gap after the wanted values is known long before their vectors have converged. A spare thread
// can then count the values below a cut in that gap. `_eigen/review.py` decides what that proves.
struct EarlyCount {
  Plan plan;                        // for an LDL factor
  const void *a_values, *m_values;  // both on its pattern; null if no count is wanted
  const void* shift;                // B = A - shift M
  void* cut;
  int32_t* count;  // it stays negative unless the inertia is certain

  bool suits(const FilterJob& job) const;
  // For the cut at this distance above the shift.
  void make(DType dtype, double distance, double memory) const;
};

struct FilterJob {
  Plan plan;
  Structure structure;
  DType dtype;
  int64_t members;
  StoredFactors factors;
  const OrderedMass& mass;
  const void* mass_values;
  int64_t mass_count;
  int64_t width, wanted;  // the vectors of a block, and how many of them must converge
  double tolerance;
  const void* start;
  const int32_t* most_steps;
  // A member that is passed over keeps its start, and gets zeros for values.
  void *vectors, *values;
  int32_t* steps;
  EarlyCount early;
};

void run_filtered_iteration(const FilterJob& job, const Threads& threads, double memory);

// Solves H y = theta G y for small row-major matrices, and sorts by |theta|, the largest first.
// Row j of `y` is an eigenvector. Returns false unless G is clearly positive definite.
template <class W>
bool solve_small_pencil(std::vector<W>& g, std::vector<W>& h, double least_pivot,
                        std::vector<double>& theta, std::vector<W>& y);

// The Chebyshev polynomial of this degree, which is small from `centre - radius` to `centre +
// radius`.
struct Filter {
  int degree;
  double centre, radius;
};

// Chooses each filter from the Ritz values and their relative residuals.
class FilterChoice {
 public:
  FilterChoice(const FilterJob& job, double epsilon) : job_(job), epsilon_(epsilon) {}

  // Its degree is 0 once the iteration has converged, or is not worth going on with.
  Filter next(const std::vector<double>& theta, const std::vector<double>& residuals);

  // A distance from the shift that lies in the gap after the wanted values, once that is known.
  std::optional<double> cut() const { return cut_; }

 private:
  const FilterJob& job_;
  std::optional<double> cut_;
  double epsilon_, least_excess_ = INFINITY;
  int rounds_ = 0, stalls_ = 0;
  bool has_both_signs_ = false;
};

}  // namespace jax_sla
