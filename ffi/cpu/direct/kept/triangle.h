// The Cholesky factor G of A = G G^H as an array of its own, so that JAX can differentiate through
// it. It is in the caller's units. Each of the plan's panels is stored row by row, as on the lanes.
#pragma once

#include <vector>

#include "core/analysis/lists.h"
#include "core/analysis/plan.h"
#include "core/batch_layout.h"
#include "core/dtype.h"
#include "cpu/threads.h"

namespace jax_sla {

class CholeskyTriangle {
 public:
  explicit CholeskyTriangle(const Plan& plan);

  int64_t size() const { return first_.back(); }

  // Calls visit(entry, panel, i, j) for each entry. i and j count from the panel's first.
  template <class Visit>
  void for_each_entry(const Visit& visit) const {
    for (int64_t p = 0, entry = 0; p < plan_.panel_count(); ++p) {
      const PanelShape panel(plan_, p);
      for (int64_t i = 0; i < panel.width + panel.height; ++i) {
        for (int64_t j = 0; j <= i && j < panel.width; ++j) visit(entry++, panel, i, j);
      }
    }
  }

  // The place of a panel's row in the plan's order.
  static int64_t row_of(const PanelShape& panel, int64_t i) {
    return i < panel.width ? panel.first_column + i : panel.rows[i - panel.width];
  }

  // All rows and then all columns, in the caller's numbering.
  Indices indices() const;

  // x = G^-1 b, or G^-T b, for each system.
  void substitute(DType dtype, const BatchLayout& layout, const void* g, const void* b, void* x,
                  bool transpose, const Threads& threads) const;

  // Solves X G^H + G X^H = R for each member, where R is given on the entries of G. If R is a
  // change of A, then X is that of G. The map is linear over the reals, and has an `adjoint`.
  void differentiate(DType dtype, const BatchLayout& layout, const void* g, const void* r, void* x,
                     bool adjoint, const Threads& threads) const;

 private:
  template <class T>
  void sweep(const T* g, T* x, bool transpose) const;
  template <class T>
  void differentiate_one(const T* g, T* x, bool adjoint) const;
  template <class Visit>
  void for_each_update(int64_t source, const Visit& visit) const;

  const Plan& plan_;
  std::vector<int64_t> first_;  // the first entry of each panel, and the end
};

}  // namespace jax_sla
