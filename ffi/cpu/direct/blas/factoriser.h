// Left-looking supernodal factorisation of one large matrix, by BLAS on wide panels.
#pragma once

#include "core/direct/structure.h"
#include "cpu/direct/blas/tree.h"

namespace jax_sla {

// `slots` are those of a `ScaledMatrix`. Returns the two fields of `PivotExtremes`.
template <class T>
std::pair<double, double> factor_in_blocks(const Plan& plan, Structure structure,
                                           const PanelTree& tree, const T* slots, T* factor);

}  // namespace jax_sla
