// The recurrence that the options name, with its vectors.
#pragma once

#include <new>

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
 public:
  template <class Memory>
  JAX_SLA_ANYWHERE AnyRecurrence(const KrylovOptions& options, int64_t n, Memory& memory)
      : chosen_(options.recurrence) {
    if (chosen_ == Recurrence::kCg) new (&cg_) Cg<P>(n, memory);
    if (chosen_ == Recurrence::kBicgstab) new (&bicgstab_) Bicgstab<P>(n, memory);
    if (chosen_ == Recurrence::kGmres) new (&gmres_) Gmres<P>(n, options.restart, memory);
    if (chosen_ == Recurrence::kMinres) new (&minres_) Minres<P>(n, memory);
    if (chosen_ == Recurrence::kLsqr) new (&lsqr_) Lsqr<P>(n, memory);
    if (chosen_ == Recurrence::kLsmr) new (&lsmr_) Lsmr<P>(n, memory);
  }

  template <class Team, class System>
  JAX_SLA_ANYWHERE void run(const Team& team, const System& system, P* r, P* d,
                            Cycle<Real<P>>& cycle) const {
    if (chosen_ == Recurrence::kCg) return cg_.run(team, system, r, d, cycle);
    if (chosen_ == Recurrence::kBicgstab) return bicgstab_.run(team, system, r, d, cycle);
    if (chosen_ == Recurrence::kGmres) return gmres_.run(team, system, r, d, cycle);
    if (chosen_ == Recurrence::kMinres) return minres_.run(team, system, r, d, cycle);
    if (chosen_ == Recurrence::kLsqr) return lsqr_.run(team, system, r, d, cycle);
    lsmr_.run(team, system, r, d, cycle);
  }

 private:
  Recurrence chosen_;
  union {  // a GPU has no std::visit
    Cg<P> cg_;
    Bicgstab<P> bicgstab_;
    Gmres<P> gmres_;
    Minres<P> minres_;
    Lsqr<P> lsqr_;
    Lsmr<P> lsmr_;
  };
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
