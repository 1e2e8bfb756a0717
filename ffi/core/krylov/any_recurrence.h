// The recurrence that the options name, with its vectors.
#pragma once

#include <variant>

#include "core/krylov/bicgstab.h"
#include "core/krylov/cg.h"
#include "core/krylov/gmres.h"
#include "core/krylov/lsmr.h"
#include "core/krylov/lsqr.h"
#include "core/krylov/minres.h"
#include "core/krylov/options.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class P>
class AnyRecurrence {
  using Variant = std::variant<Cg<P>, Bicgstab<P>, Gmres<P>, Minres<P>, Lsqr<P>, Lsmr<P>>;

 public:
  template <class Memory>
  AnyRecurrence(const KrylovOptions& options, int64_t n, Memory& memory)
      : chosen_(choose(options, n, memory)) {}

  template <class Team, class System>
  void run(const Team& team, const System& system, P* r, P* d, Cycle<Real<P>>& cycle) const {
    std::visit([&](const auto& each) { each.run(team, system, r, d, cycle); }, chosen_);
  }

 private:
  template <class Memory>
  static Variant choose(const KrylovOptions& options, int64_t n, Memory& memory) {
    switch (options.recurrence) {
      case Recurrence::kBicgstab:
        return Bicgstab<P>(n, memory);
      case Recurrence::kGmres:
        return Gmres<P>(n, options.restart, memory);
      case Recurrence::kMinres:
        return Minres<P>(n, memory);
      case Recurrence::kLsqr:
        return Lsqr<P>(n, memory);
      case Recurrence::kLsmr:
        return Lsmr<P>(n, memory);
      default:
        return Cg<P>(n, memory);
    }
  }

  Variant chosen_;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
