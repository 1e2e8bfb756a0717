"""Approximate pairs of a general pencil, by restarted block Arnoldi."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_sla._checks.tolerances import tolerances
from jax_sla._direct.solver import DirectSolver
from jax_sla._eigen import shifts
from jax_sla._eigen.blocks import BlockFunction, combine, epsilon, gram, norms, quotient
from jax_sla._eigen.factors import Shifted
from jax_sla._eigen.krylov_basis import depth_for, krylov_basis
from jax_sla._eigen.pencil import Matrices
from jax_sla._eigen.search import RUNNING, Search
from jax_sla._eigen.shifts import Shifts
from jax_sla._eigen.small_eig import small_eig
from jax_sla._native.loops import any_member, select, while_loop
from jax_sla._status import Status, first_status

# The blocks of a cycle, with an inverse and without one.
_DEPTHS = {True: 8, False: 16}
_MOST_ATTEMPTS = 8
# Inverse iteration follows, so residuals of eps to this power only have to tell values apart.
_TOLERANCE_POWER = 0.58


class Ritz(NamedTuple):
    """A block, with the most wanted vectors first."""

    x: jax.Array
    w: jax.Array  # infinite for a vector that does not exist
    doubt: jax.Array  # each residual, as a change of the value
    status: jax.Array
    steps: jax.Array


@dataclasses.dataclass(frozen=True)
class Arnoldi(Search):
    which: str
    lu: DirectSolver

    def ranks(self, w: jax.Array, target: jax.Array) -> jax.Array:
        """Lower is more wanted."""
        rank = {"SM": abs(w - target), "LM": -abs(w), "SR": w.real, "LR": -w.real}[self.which]
        return jnp.where(jnp.isfinite(w), rank, jnp.inf)

    def order(self, w: jax.Array, target: jax.Array) -> jax.Array:
        """By rank. Of a conjugate pair that only rounding would order, the upper value is first."""
        ranks, near = self.ranks(w, target), tolerances(w.dtype).target_error * abs(w)[:, None]
        is_partner = (abs(w - w.conj()[:, None]) < near) & (abs(ranks - ranks[:, None]) < near)
        shared = jnp.minimum(ranks, jnp.where(is_partner, ranks, jnp.inf).min(-1))
        return jnp.lexsort((-w.imag, jnp.where(abs(w.imag) > near[:, 0], shared, ranks)))

    def find(self, matrices: Matrices, status: jax.Array, target: jax.Array, x: Any) -> Ritz:
        unknown = jnp.full(len(x), jnp.inf, x.dtype)
        start = Ritz(x, unknown, unknown.real, status, jnp.int32(0))
        if self.which == "SM":
            return self._nearest(matrices, target, start)
        operator: BlockFunction = matrices.a
        if self.pencil.m:
            values = matrices.mass_on_pattern
            mass = Shifted(self.lu, target, values, self.lu.prepare(self.lu.task.plan, values))
            is_singular = (status == RUNNING) & ~mass.is_regular
            start = start._replace(status=jnp.where(is_singular, Status.SINGULAR.value, status))
            operator = lambda x: mass.solve(matrices.a(x))  # noqa: E731

        def step(ritz: Ritz) -> tuple[Ritz]:
            return (
                select(
                    ritz.status == RUNNING,
                    self._cycle(matrices, operator, target, None, ritz),
                    ritz,
                ),
            )

        return while_loop(lambda ritz: any_member(ritz.status == RUNNING), step, (start,))[0]

    def _nearest(self, matrices: Matrices, target: jax.Array, start: Ritz) -> Ritz:
        def attempt(ritz: Ritz, tried: Shifts, attempts: jax.Array) -> Any:
            factor = Shifted.of(self.lu, matrices, tried.now)

            def is_going(ritz: Ritz, shift: jax.Array) -> jax.Array:
                return (ritz.status == RUNNING) & (shift == tried.now)

            def step(ritz: Ritz, shift: jax.Array) -> Any:
                new = self._cycle(
                    matrices, lambda x: factor.solve(matrices.m(x)), target, tried.now, ritz
                )
                edge = abs(new.w[self.k - 1] - target)
                radius = jnp.where(jnp.isfinite(new.w), abs(new.w - target), 0).max()
                better = shifts.better_beside(
                    tried, target, abs(new.w - tried.now).min(), edge, radius
                )
                further = shifts.further_from(tried, target)
                found = select(new.status == Status.BREAKDOWN.value, (ritz, further), (new, better))
                return select(is_going(ritz, shift), found, (ritz, shift))

            first = jnp.where(factor.is_regular, tried.now, shifts.further_from(tried, target))
            ritz, shift = while_loop(lambda *both: any_member(is_going(*both)), step, (ritz, first))
            bad = jnp.where(shift == shifts.further_from(tried, target), tried.now, tried.bad)
            is_hopeless = (ritz.status == RUNNING) & (attempts >= _MOST_ATTEMPTS)
            status = jnp.where(is_hopeless, Status.SINGULAR.value, ritz.status)
            return ritz._replace(status=status), tried._replace(now=shift, bad=bad), attempts + 1

        state = start, Shifts.at(target), jnp.int32(0)
        return while_loop(lambda ritz, *_: any_member(ritz.status == RUNNING), attempt, state)[0]

    def _cycle(
        self, matrices: Matrices, operator: BlockFunction, target: Any, shift: Any, ritz: Ritz
    ) -> Ritz:
        """`operator` is the inverse at `shift`, or if that is None, `M^-1 A`."""
        x, is_inverse, eps = ritz.x, shift is not None, epsilon(ritz.x)
        x = jnp.where(norms(x)[:, None] > 0, x, matrices.irregular(len(x), ritz.steps + 1))
        depth = depth_for(self.width, self.pencil.n, _DEPTHS[is_inverse])
        basis = krylov_basis(x, jnp.zeros(len(x), x.dtype), lambda v, _: -operator(v), depth)
        h = gram(*basis)
        is_finite = jnp.isfinite(h).all()
        h = jnp.where(is_finite, h, 0)
        theta, y = small_eig(h + jnp.diag(~basis.exists * 2 * (abs(h).sum(-1).max() + eps)))
        exists = basis.exists @ abs(y) ** 2 > 0.5
        largest = jnp.where(exists, abs(theta), 0).max()
        if is_inverse:
            exists &= theta != 0
        typical = jnp.nanmedian(jnp.where(exists, abs(theta), jnp.nan))
        w = jnp.where(exists, shift + quotient(1, theta) if is_inverse else theta, jnp.inf)
        best = self.order(w, target)[: len(x)]
        w, theta, y = w[best], theta[best], y[:, best]
        x = combine(basis.vectors, y)
        misses = norms(combine(basis.images, y) - theta[:, None] * x)
        if is_inverse:
            allowed = eps**_TOLERANCE_POWER * abs(theta)
            doubt = jnp.maximum(quotient(misses, abs(theta)), 16 * eps) * abs(w - shift)
        else:
            allowed = jnp.maximum(
                eps**_TOLERANCE_POWER * (jnp.maximum(abs(theta), typical)), 16 * eps * largest
            )
            doubt = jnp.maximum(misses, 4 * eps * largest)

        # Isolated values converge first, while a better one may still hide behind a guard.
        ranks, steps = self.ranks(w, target), ritz.steps + depth
        is_beaten = (jnp.arange(len(w)) >= self.k) & ~(ranks - 2 * doubt <= ranks[self.k - 1])
        status = first_status(
            (~is_finite, Status.BREAKDOWN),
            (jnp.isinf(w[self.k - 1]), Status.SINGULAR),
            (((misses <= allowed) | is_beaten).all(), Status.SUCCESS),
            (steps >= self.maxiter, Status.MAX_ITERATIONS),
            (jnp.bool_(True), jnp.int32(RUNNING)),
        )
        return Ritz(x, w, doubt, status, steps)
