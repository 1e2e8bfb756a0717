#pragma once

#include "core/direct/structure.h"
#include "cpu/direct/blas/tree.h"

namespace jax_sla {

// Finds the gradient of log det from a blocked factor, in the order of the matrix's slots.
template <class T>
void gradient_in_blocks(const Plan& plan, Structure structure, const PanelTree& tree,
                        const T* factor, T* slots);

}  // namespace jax_sla
