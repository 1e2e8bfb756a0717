"""GMRES (Saad and Schultz), preconditioned on the right so that it minimises the true residual.

Modified Gram-Schmidt makes it backward stable. Across devices that would take an all-reduce for
each basis vector, so there it is classical Gram-Schmidt, done twice, which is as stable (Giraud,
Langou and Rozloznik). Each restart is a cycle.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_sla._checks.tolerances import tolerances
from jax_sla._krylov.cycle import Cycle
from jax_sla._krylov.reductions import inner, norm, partial_inners, squares
from jax_sla._krylov.system import System
from jax_sla._native.loops import any_member, while_loop


class _Triangle(NamedTuple):
    """The rotated Hessenberg matrix, by columns, with its right-hand side.

    Rotation k takes (a, b) to `(conj(cosine) a + sine b, cosine b - sine a)`.
    """

    columns: jax.Array
    weights: jax.Array
    cosines: jax.Array
    sines: jax.Array


def _orthogonalise(
    basis: jax.Array, triangle: _Triangle, j: Any, w: jax.Array, devices: int
) -> tuple[Any, ...]:
    """Gives `w` orthogonal to the basis, its norm, its rotated Hessenberg column, and the pivot."""
    if devices > 1:
        w, w_norm, coefficients = _project_twice(basis, j, w, devices)
        return w, w_norm, *_rotated(triangle, j, lambda k, _: (coefficients[k], None), None)[1:]

    def project(k: Any, w: jax.Array) -> tuple[jax.Array, jax.Array]:
        coefficient = inner(basis[k], w)
        return coefficient, w - coefficient * basis[k]

    w, column, pivot = _rotated(triangle, j, project, w)
    return w, norm(w), column, pivot


def _rotated(triangle: _Triangle, j: Any, project: Callable[..., Any], w: Any) -> tuple[Any, ...]:
    """Rotates a column whose entry `k`, and the next `w`, come from `project(k, w)`."""

    def rotate(k: Any, w: Any, column: Any, carried: Any) -> tuple[Any, ...]:
        coefficient, w = project(k + 1, w)
        cosine, sine = triangle.cosines[k], triangle.sines[k]
        column = column.at[k].set(cosine.conj() * carried + sine * coefficient)
        return k + 1, w, column, cosine * coefficient - sine * carried

    first, w = project(0, w)
    start = 0, w, jnp.zeros_like(triangle.weights), first
    return while_loop(lambda k, *_: k < j, rotate, start)[1:]


def _project_twice(basis: jax.Array, j: Any, w: jax.Array, devices: int) -> tuple[Any, ...]:
    """Gives what is left of `w`, its norm and the coefficients, by two all-reduces."""

    def for_each_vector(step: Callable[[Any, Any], Any], start: Any) -> Any:
        return while_loop(lambda k, _: k <= j, lambda k, x: (k + 1, step(k, x)), (0, start))[1]

    def project(w: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        def share(v: jax.Array) -> jax.Array:
            return partial_inners(devices, (v, w))[:, 0]

        shares = jnp.pad(share(w)[None], [(len(basis), 0), (0, 0)])
        shares = for_each_vector(lambda k, x: x.at[k].set(share(basis[k])), shares)
        totals = shares.sum(-1)
        return for_each_vector(lambda k, x: x - totals[k] * basis[k], w), totals[:-1], totals[-1]

    w, first, _ = project(w)
    w, second, square = project(w)
    # The second pass removes little, so this difference does not cancel.
    return w, jnp.sqrt(jnp.maximum(square.real - squares(second).sum(), 0)), first + second


def run(system: System, r: jax.Array, cycle: Cycle, restart: int) -> tuple[jax.Array, Cycle]:
    def step(
        j: Any, cycle: Cycle, basis: Any, triangle: _Triangle, w: Any, w_norm: Any, remainder: Any
    ) -> tuple[Any, ...]:
        v = jnp.where(cycle.active, w * (1 / w_norm), 0)
        basis = basis.at[j].set(v)
        w = system.matrix(system.precondition(v))
        w, w_norm, column, pivot = _orthogonalise(basis, triangle, j, w, system.devices)

        # If the new diagonal entry is rounding noise beside its column, A M is singular here.
        length = jnp.hypot(abs(pivot), w_norm)
        noise = jnp.finfo(length.dtype).eps * jnp.hypot(norm(column), abs(pivot))
        cycle = cycle.admit(jnp.where(length > noise, length, jnp.nan))
        cosine, sine = (jnp.where(cycle.active, each / length, 0) for each in (pivot, w_norm))
        column = jnp.where(cycle.active, column.at[j].set(length), triangle.columns[j])
        triangle = _Triangle(
            triangle.columns.at[j].set(column),
            triangle.weights.at[j].set(jnp.where(cycle.active, cosine.conj() * remainder, 0)),
            triangle.cosines.at[j].set(cosine),
            triangle.sines.at[j].set(sine),
        )
        remainder = -sine * remainder
        cycle = cycle.record(abs(remainder), tolerances(r.dtype).least_restarted_gain)
        return j + 1, cycle, basis, triangle, w, w_norm, remainder

    zeros = jnp.zeros(restart, r.dtype)
    empty = _Triangle(jnp.eye(restart, dtype=r.dtype), zeros, zeros, zeros.real)
    _, cycle, basis, triangle, *_ = while_loop(
        lambda j, cycle, *_: (j < restart) & any_member(cycle.active),
        step,
        (0, cycle, jnp.zeros((restart, len(r)), r.dtype), empty, r, norm(r), norm(r)),
    )
    # The triangle's diagonal entries lie between its extreme singular values.
    pivots, is_used = abs(triangle.columns.diagonal()), abs(triangle.cosines) + triangle.sines > 0
    condition = jnp.where(is_used, pivots, 0).max() / jnp.where(is_used, pivots, jnp.inf).min()
    cycle = cycle._replace(condition=jnp.maximum(condition, cycle.condition))
    weights = jax.scipy.linalg.solve_triangular(triangle.columns.T, triangle.weights)
    return system.precondition(jnp.dot(weights, basis, precision="highest")), cycle
