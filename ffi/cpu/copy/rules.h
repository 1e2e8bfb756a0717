#pragma once

#include "core/copy.h"

namespace jax_sla {

// The least index of an entry of this member that breaks a rule of `_copy/rules.py`, or -1.
template <class Index>
int32_t first_invalid_entry(const CopyEntries<Index>& entries, int64_t member,
                            const CopyBounds& bounds);

}  // namespace jax_sla
