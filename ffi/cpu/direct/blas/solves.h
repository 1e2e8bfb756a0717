// The triangular solves with a blocked factor, for several vectors in one pass over it.
#pragma once

#include <functional>

#include "core/dense/view.h"
#include "core/direct/structure.h"
#include "cpu/direct/blas/tree.h"

namespace jax_sla {

// May change x in the rows from `first` up to `end`, just before the forward sweep solves for them.
using Adjust = std::function<void(int64_t first, int64_t end)>;

// x <- A^-1 x, or A^-T x, for each column of x.
template <class T>
void solve_in_blocks(const Plan& plan, Structure structure, const PanelTree& tree, const T* factor,
                     const View<T>& x, bool transpose, const Adjust& adjust = nullptr);

// Its second half: the backward sweep.
template <class T>
void finish_in_blocks(const Plan& plan, Structure structure, const PanelTree& tree, const T* factor,
                      const View<T>& x, bool transpose);

}  // namespace jax_sla
