// The block triangular form of a matrix. Only its diagonal blocks have to be factored.
#pragma once

#include "core/analysis/lists.h"

namespace jax_sla {

// Gives each column a stage, with `pivot_row` on the diagonal. A pivot's row has entries only in
// its own block and in columns of earlier stages. The blocks are as small as they can be.
Indices find_stages(const Lists& columns, const Indices& pivot_row);

}  // namespace jax_sla
