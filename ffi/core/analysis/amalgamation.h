// Supernode amalgamation, which makes panels wide enough for BLAS.
#pragma once

#include "core/analysis/pivot_order.h"

namespace jax_sla {

// Merges supernodes whose patterns are nearly nested, at the price of some stored zeros, and
// reorders the pivots so that each merged one is a range. Returns the starts of these ranges, and
// then the end. Of the tree, only `order` stays valid.
Indices amalgamate(PivotOrder& pivots);

}  // namespace jax_sla
