// The options of the sparse methods, from a call's attributes.
#pragma once

#include "calls/buffers.h"
#include "core/direct/structure.h"
#include "core/krylov/options.h"

namespace jax_sla {

inline Structure structure_of(const ffi::Dictionary& attributes) {
  return ranged(attributes, "structure", Structure::kGeneral, Structure::kPositiveDefinite);
}

inline KrylovOptions krylov_options_of(const ffi::Dictionary& attributes) {
  return {ranged(attributes, "recurrence", Recurrence::kCg, Recurrence::kLsmr),
          {ranged(attributes, "preconditioner", PreconditionerKind::kIdentity,
                  PreconditionerKind::kMultigrid),
           ranged<int64_t>(attributes, "block_size", 1, 1 << 15)},
          required(attributes.get<double>("rtol")),
          required(attributes.get<double>("atol")),
          ranged<int32_t>(attributes, "max_iterations", 0, INT32_MAX),
          ranged<int64_t>(attributes, "restart", 1, INT32_MAX),
          ranged<int64_t>(attributes, "damping_rows", 0, INT32_MAX),
          flag(attributes, "checks_error"),
          flag(attributes, "checks_symmetry"),
          ranged<int64_t>(attributes, "parts", 1, INT32_MAX)};
}

}  // namespace jax_sla
