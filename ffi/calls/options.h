// The options of the sparse methods, from a call's attributes.
#pragma once

#include "calls/buffers.h"
#include "core/direct/structure.h"
#include "core/krylov/options.h"

namespace jax_sla {

inline Structure structure_of(const Call& call) {
  return call.ranged("structure", Structure::kGeneral, Structure::kPositiveDefinite);
}

inline KrylovOptions krylov_options_of(const Call& call) {
  return {
      call.ranged("recurrence", Recurrence::kCg, Recurrence::kLsmr),
      {call.ranged("preconditioner", PreconditionerKind::kIdentity, PreconditionerKind::kMultigrid),
       call.ranged<int64_t>("block_size", 1, 1 << 15)},
      call.attribute<double>("rtol"),
      call.attribute<double>("atol"),
      call.ranged<int32_t>("max_iterations"),
      call.ranged<int64_t>("restart", 1, INT32_MAX),
      call.ranged<int64_t>("damping_rows", 0, INT32_MAX),
      call.flag("checks_error"),
      call.flag("checks_symmetry"),
      call.ranged<int64_t>("parts", 1, INT32_MAX)};
}

}  // namespace jax_sla
