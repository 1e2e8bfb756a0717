// Finds a member's first entry that breaks a rule of `_copy/rules.py`, or gives -1.
#pragma once

#include "core/copy.h"

namespace jax_sla {

template <class Index>
int32_t first_invalid_entry(const CopyEntries<Index>& entries, int64_t member,
                            const CopyBounds& bounds);

}  // namespace jax_sla
