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

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P>
class AnyRecurrence {
 public:
  template <class Memory>
  JAX_SLA_ANYWHERE AnyRecurrence(const KrylovOptions& options, int64_t n, Memory& memory)
      : chosen_(options.recurrence) {
    if (chosen_ == Recurrence::kCg) new (&cg_) Cg<P>(n, memory);
    if (chosen_ == Recurrence::kGmres) new (&gmres_) Gmres<P>(n, options.restart, memory);
    if (chosen_ == Recurrence::kMinres) new (&minres_) Minres<P>(n, memory);
    if (chosen_ == Recurrence::kLsqr) new (&lsqr_) Lsqr<P>(n, memory);
    if (chosen_ == Recurrence::kLsmr) new (&lsmr_) Lsmr<P>(n, memory);
    if (chosen_ == Recurrence::kBicgstab) bicgstab_ = {n, memory};
  }

  // Lets BiCGStab stand in for CG or MINRES. That is rare, so its arrays may be in slow memory.
  template <class Memory>
  JAX_SLA_ANYWHERE void take_stand_in(const KrylovOptions& options, int64_t n, Memory& memory) {
    if (!options.checks_symmetry) return;
    bicgstab_ = {n, memory};
    copy_ = memory.template take<P>(n);
  }

  // `normal` is A^H r, for least squares. Both may be overwritten.
  template <class Team, class System, class Confirm>
  JAX_SLA_ANYWHERE void run(const Team& team, const System& system, P* r, P* normal, P* d,
                            Cycle<Real<P>>& cycle, const Confirm& confirm) const {
    if (chosen_ == Recurrence::kGmres) return gmres_.run(team, system, r, d, cycle);
    if (chosen_ == Recurrence::kLsqr) return lsqr_.run(team, system, r, normal, d, cycle);
    if (chosen_ == Recurrence::kLsmr) return lsmr_.run(team, system, r, normal, d, cycle);
    if (chosen_ != Recurrence::kBicgstab) {
      // Identity rows, as for boundary values, make a matrix unsymmetric. CG then works only for
      // some b, so BiCGStab takes those lanes.
      const Mask<P> unsuited = cycle.active & system.facts.is_unsymmetric;
      if (any_lane(unsuited)) copy_each(team, system.matrix.rows, r, copy_);
      cycle.stop_unless(!unsuited);
      chosen_ == Recurrence::kCg ? cg_.run(team, system, r, d, cycle, confirm)
                                 : minres_.run(team, system, r, d, cycle, confirm);
      cycle.active = unsuited, r = copy_;
    }
    if (cycle.is_running()) bicgstab_.run(team, system, r, d, cycle);
  }

 private:
  Recurrence chosen_;
  union {  // a GPU has no std::visit
    Cg<P> cg_;
    Gmres<P> gmres_;
    Minres<P> minres_;
    Lsqr<P> lsqr_;
    Lsmr<P> lsmr_;
  };
  Bicgstab<P> bicgstab_{};
  P* copy_ = nullptr;  // of the residual, for the stand-in
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
