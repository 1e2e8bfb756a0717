// LU with threshold pivoting, at the speed of dense products (Duff and Reid's multifrontal method).
//
// It follows the tree of a plan. Pivots are chosen inside each front, and those that are too small
// there wait for a later one. The result is an ordinary blocked factor with a plan of its own.
#pragma once

#include <memory>

#include "core/analysis/plan.h"
#include "cpu/memory.h"
#include "cpu/threads.h"

namespace jax_sla {

struct PivotingOptions {
  double memory;
  double threshold = 0.1;      // the least ratio of a pivot to the largest entry in its line
  bool searches_rows = false;  // those lines are rows, not columns
  double most_fill = 4;        // over the entries of the plan's own factor
};

template <class T>
class MultifrontalFactor {
 public:
  // Factors the `slots` of a `ScaledMatrix`, in a serial turn of LAPACK. It returns null if delays
  // would pass `most_fill`, and throws TooLarge if they would pass `memory` first.
  static std::unique_ptr<const MultifrontalFactor> make(const Plan& plan, const T* slots,
                                                        PivotingOptions options,
                                                        const Threads& threads, int workers);

  // Its positions lead from the caller's order to that of the pivots. It serves only for sweeps.
  const Plan& plan() const { return plan_; }
  const T* numbers() const { return numbers_.data(); }
  // It is 0 if a pivot has been replaced, since the matrix is singular.
  double smallest_pivot() const { return smallest_pivot_; }
  double bytes() const { return numbers_.bytes() + 4.0 * words_.size(); }

  // Sets gradient[k] to the derivative of log det in the entry at places[k], in the order of the
  // pivots. Each place is one of the matrix's diagonal blocks.
  void find_gradient(std::span<const Coupling> places, T* gradient) const;

  MultifrontalFactor(std::vector<int32_t> words, Buffer<T> numbers, double smallest_pivot)
      : words_(std::move(words)),
        plan_(words_),
        numbers_(std::move(numbers)),
        smallest_pivot_(smallest_pivot) {}

 private:
  std::vector<int32_t> words_;
  Plan plan_;
  Buffer<T> numbers_;
  double smallest_pivot_;
};

}  // namespace jax_sla
