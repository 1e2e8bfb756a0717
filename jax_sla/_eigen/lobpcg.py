"""The lowest values without a factor, by the locally optimal block preconditioned iteration.

Each step takes the best block from the span of the vectors, their preconditioned residuals and
their last change. The error of a vector is at most its residual over the gap to the other values.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_sla._eigen import blocks
from jax_sla._eigen.blocks import combine, dots, epsilon, gram, norms, quotient
from jax_sla._eigen.pencil import Matrices, diagonal
from jax_sla._eigen.resolvent import Equation, conjugate_gradients
from jax_sla._eigen.search import RUNNING, HermitianSearch, Pairs
from jax_sla._eigen.separation import Ties, split, tie_widths, ties
from jax_sla._krylov.plain import PlainSolver
from jax_sla._matrix.operators import Closure
from jax_sla._native.loops import any_member, scan, select, while_loop
from jax_sla._preconditioners.choice import BuiltIn, Preconditioner
from jax_sla._status import Status, first_status

# Its residuals do not fall in every step, so it takes this many without progress to stall.
_MOST_STALLS = 24
# A step count after which a Ritz value, less this many residuals, is taken for a lower bound.
_LEAST_STEPS, _RESIDUALS_BELOW = 20, 100
_MOST_MASS_STEPS = 500


class _Measures(NamedTuple):
    w: jax.Array
    ties: Ties
    residual: jax.Array
    error: jax.Array
    largest: jax.Array  # of the inner vectors' residuals
    is_at_floor: jax.Array


class _State(NamedTuple):
    x: jax.Array
    change: jax.Array
    found: _Measures
    status: jax.Array
    steps: jax.Array
    least_residual: jax.Array
    stalls: jax.Array


@dataclasses.dataclass(frozen=True)
class Lobpcg(HermitianSearch):
    """Its own arrays are those of a Krylov solver with the same preconditioner, if it has one."""

    krylov: PlainSolver | None
    is_jacobi: bool = False

    @property
    def preconditioner(self) -> Preconditioner | None:
        return self.krylov.preconditioner if self.krylov else None

    @property
    def has_function(self) -> bool:
        return super().has_function or isinstance(self.preconditioner, Closure)

    def find(self, matrices: Matrices, status: Any, target: Any, x: jax.Array, *own: Any) -> Pairs:
        mass, precondition = matrices.mass_diagonal, self._inverse(matrices, own)
        lightest, inverse_norm = _lightest_direction(matrices)
        is_indefinite = (status == RUNNING) & ~((mass > 0).all() & (inverse_norm > 0))
        status = jnp.where(is_indefinite, Status.NOT_POSITIVE_DEFINITE.value, status)

        def step(state: _State) -> tuple[_State]:
            x, steps = state.x, state.steps
            ax, mx = matrices.a(x), matrices.m(x)
            found, r = self._measured(matrices, inverse_norm, x, ax, mx)
            is_stuck = found.is_at_floor & (found.largest > 0.9 * state.least_residual)
            stalls = jnp.where(is_stuck, state.stalls + 1, 0)
            lower_bound = found.w[0] - _RESIDUALS_BELOW * found.largest
            is_clear = (steps >= _LEAST_STEPS) & (lower_bound > target)
            is_done = is_clear | (steps > 0) & self.is_done(found.residual, found.error)
            status = first_status(
                (state.status != RUNNING, state.status),
                (~jnp.isfinite(found.largest), Status.BREAKDOWN),
                (
                    jnp.bool_(True),
                    self.status_of(is_done, stalls >= _MOST_STALLS, steps, found.error),
                ),
            )
            is_running, old = status == RUNNING, (x, state.change)

            def improved() -> Any:
                search = precondition(r, found.w[0])
                return select(
                    is_running, self._improved(matrices, (x, ax, mx), search, old[1]), old
                )

            new_x, change = jax.lax.cond(any_member(is_running), improved, lambda: old)
            report = found._replace(w=jnp.where(is_clear, jnp.inf, found.w))
            least = jnp.minimum(state.least_residual, found.largest)
            return (_State(new_x, change, report, status, steps + is_running, least, stalls),)

        # There is no count, so every eigenvector must have a share in the start.
        x = x * quotient(1, jnp.sqrt(dots(x, x * mass)))[:, None]
        x += epsilon(x) ** 0.25 * matrices.irregular(self.width, 1)
        x = x.at[-1].add(lightest)
        x = blocks.orthonormalised(x, x[:0], matrices.m, mass)
        unknown = jax.eval_shape(lambda x: self._measured(matrices, inverse_norm, x, x, x)[0], x)
        found = jax.tree.map(lambda each: jnp.zeros(each.shape, each.dtype), unknown)
        change, zero = matrices.irregular(self.width, 2), jnp.int32(0)
        start = _State(x, change, found, status, zero, found.largest + jnp.inf, zero)
        (last,) = while_loop(lambda state: any_member(state.status == RUNNING), step, (start,))
        x, _, found, end, steps, *_ = last
        order, clusters, gaps, _ = found.ties
        w = jnp.where(status == RUNNING, found.w[order], jnp.inf)
        return Pairs(
            w, x[order], clusters, gaps, target, target, end, steps, found.residual, found.error
        )

    def _improved(self, matrices: Matrices, held: Any, search: Any, change: Any) -> Any:
        """The next block and its change. `held` is the block, with its products."""
        fresh = jnp.concatenate([search, change])
        fresh = blocks.orthonormalised(fresh, held[0], matrices.m, matrices.mass_diagonal)
        parts = fresh, matrices.a(fresh), matrices.m(fresh)
        whole = (jnp.concatenate(both) for both in zip(held, parts, strict=True))
        y = blocks.rayleigh_ritz(*blocks.projected(*whole))[1][:, : self.width]
        change = combine(fresh, y[self.width :])
        return combine(held[0], y[: self.width]) + change, change

    def _measured(
        self, matrices: Matrices, inverse_norm: jax.Array, x: Any, ax: Any, mx: Any
    ) -> tuple[_Measures, Any]:
        """For a block by ascending value. The residuals come second."""
        masses = dots(x, mx)
        w, noise = quotient(dots(x, ax), masses), matrices.noise(x)
        r = ax - w[:, None] * mx
        sizes = jnp.sqrt(dots(r, r / matrices.mass_diagonal) * inverse_norm)  # bounds r^H M^-1 r
        distance = jnp.where(masses > 0.5, w - w[0], jnp.inf)
        spread = jnp.where(masses > 0.5, distance, 0).max()
        widths = tie_widths(w, noise)
        is_inner, edge, gap, is_crowded = split(distance, self.k, spread, widths, x.shape[1])
        # The next value may still fall by about its residual.
        following = jnp.where(is_inner, jnp.inf, distance - sizes).min() - edge
        gap = jnp.where(
            jnp.isfinite(following), jnp.minimum(gap, following), jnp.maximum(gap, abs(w).max())
        )
        gap = jnp.where(is_inner.all() & (gap == 0), 1, gap)
        is_crowded &= ~is_inner.all()
        gap = jnp.where(is_crowded, abs(w[self.k - 1]) / 64, gap)
        largest = jnp.where(is_inner, sizes, 0).max() + 0 * sizes.sum()
        is_repeated = is_crowded & (distance >= edge - widths)
        outer_gaps = jnp.where(is_repeated, 0, edge + gap - distance)
        error = jnp.where(gap > 0, largest / gap, jnp.inf)
        doubt = jnp.where(gap > 0, error * largest, 0)
        found = ties(
            w, jnp.where(is_inner, distance, jnp.inf), widths + 4 * doubt, outer_gaps, self.k
        )
        error = jnp.maximum(error, doubt / found.least_gap)
        extent = jnp.maximum(jnp.where(is_inner, abs(w), 0).max(), gap)
        residual = quotient(norms(r), extent * norms(mx))[found.order].max()
        is_at_floor = largest <= 64 * jnp.where(is_inner, noise, 0).max()
        return _Measures(w, found, residual, error, largest, is_at_floor), r

    def _inverse(self, matrices: Matrices, own: Sequence[jax.Array]) -> Callable[..., jax.Array]:
        """A function of the residuals and of the lowest value."""
        mass = matrices.mass_diagonal

        def jacobi(r: jax.Array, lowest: jax.Array) -> jax.Array:
            """Of `A - s M`, with an `s` for which that is positive definite."""
            depth = jnp.maximum(-lowest, 0) * mass
            sizes = abs(diagonal(self.pencil.a, matrices.a_values).real + depth) + depth / 4
            return r / jnp.where(sizes > epsilon(r) * mass, sizes, mass)

        if self.krylov is None:
            return jacobi if self.is_jacobi else lambda r, _: r / mass
        choice = self.krylov.preconditioner
        if isinstance(choice, BuiltIn):
            inverse = choice.linear_map(self.krylov.entries(own[0])[0], *own[1:])
        else:
            inverse = choice.linear_map(*own)
        # With the vectors along the last axis, a gather moves whole rows of the block.
        return lambda r, _: jax.vmap(inverse.forward, 1, 1)(r.T).T

    def equation(self, matrices: Matrices, pairs: Pairs, *own: Any) -> Equation:
        """Outside the lowest vectors, `A - w M` itself is positive definite."""
        x, mx, inverse = pairs.x, matrices.m(pairs.x), self._inverse(matrices, own)

        def outside(b: jax.Array) -> jax.Array:
            return b - combine(mx, gram(x, b))

        def precondition(r: jax.Array) -> jax.Array:
            z = inverse(r, pairs.w[0])
            return z - combine(x, gram(mx, z))

        return Equation(
            right_hand_side=outside,
            operator=lambda z: outside(matrices.a(z) - pairs.w[:, None] * matrices.m(z)),
            weigh=lambda r: r,
            precondition=precondition,
            inverse_norm=quotient(1, pairs.gaps * matrices.mass_diagonal.mean()),
            remainder=0,
        )


def _lightest_direction(matrices: Matrices) -> tuple[jax.Array, jax.Array]:
    """Inverse iteration on `D^-1 M`, for the diagonal `D`: a vector, and the norm of the inverse.

    An irregular start has almost no mass in that direction. The norm is NaN if CG fails.
    """
    pencil, mass = matrices.pencil, matrices.mass_diagonal
    if pencil.m is None or pencil.m.nnz == pencil.n:
        return jnp.zeros(pencil.n, matrices.like.dtype), jnp.ones((), mass.dtype)
    scale, goal = jax.lax.rsqrt(mass), 1e-2 / pencil.n**0.5

    def scaled(x: jax.Array) -> jax.Array:
        return scale * matrices.m(scale * x)

    def step(carry: Any, _: Any) -> Any:
        b, size = carry
        z = conjugate_gradients(equation, b, lambda z: goal, _MOST_MASS_STEPS)
        is_solved = norms(b - scaled(z))[0] <= max(8 * goal, epsilon(b) ** 0.5)
        return z / norms(z), jnp.where(is_solved, norms(z)[0], jnp.nan) + 0 * size

    equation = Equation(scaled, scaled, lambda r: r, lambda r: r, jnp.ones((), mass.dtype), 0)
    b = blocks.irregular_block((1, pencil.n), matrices.like, 3)
    z, size = scan(step, (b / norms(b), jnp.zeros((), mass.dtype)), jnp.arange(3))
    return z[0] * scale * jnp.sqrt(size), 2 * size
