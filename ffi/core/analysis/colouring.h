// Colours the columns of a Jacobian, so that one product can find all those of a colour.
#pragma once

#include "core/analysis/lists.h"

namespace jax_sla {

// Gives each set in turn the lowest colour that no set with a common member has. The sets are
// compressed lists of members from 0 to `member_count` - 1.
Indices colour_sets(std::span<const int32_t> start, std::span<const int32_t> members,
                    int32_t member_count);

}  // namespace jax_sla
