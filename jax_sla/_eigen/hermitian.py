"""The differentiable pairs of one Hermitian pencil.

With `F = dA X - dM X Lambda`, the tangent of `A X = M X Lambda` and `X^H M X = I` is

    dLambda = X^H F + (N Lambda - Lambda N) / 2        dX = Z - X N / 2        N = X^H dM X
    A Z - M Z Lambda = M X (X^H F) - F

where the small matrices keep only their entries within clusters, and `X^H M Z` has none there.
`Lambda` is diagonal, but its tangent is not, so the rule holds at every order. `repeats.py` then
picks out the derivatives of single values and vectors.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._checks.tolerances import tolerances
from jax_sla._eigen.blocks import (
    combine,
    epsilon,
    gram,
    irregular_block,
    only,
    peaks,
    phases,
    quotient,
)
from jax_sla._eigen.repeats import single_changes
from jax_sla._eigen.resolvent import refined
from jax_sla._eigen.search import RUNNING, HermitianSearch, Pairs, one_member, pair_types
from jax_sla._eigen.separation import closeness
from jax_sla._solving.failed_derivatives import nan_if_failed
from jax_sla._solving.implicit import jvp_along
from jax_sla._solving.own_tangent import held_if, with_tangent
from jax_sla._status import LAST_OK, Status, first_status


def hermitian_pairs(
    search: HermitianSearch, goal: jax.Array, start: jax.Array, *arrays: jax.Array
) -> tuple[jax.Array, jax.Array, Pairs]:
    """The values and vectors of `sign A`, for `goal = [target, sign]` and any first vectors.

    A search for the lowest values is skipped if the target is minus infinity. The third result
    is the search's own, and has no derivative.
    """
    types = pair_types(search.k, search.pencil.n, start.dtype)
    pairs = one_member(_find, search, types, goal, start, *arrays)
    rule = functools.partial(_single_tangents, search)
    w, x = with_tangent(rule, pairs[:2], [*arrays, *pairs])
    if jnp.iscomplexobj(x):
        x *= phases(x)
    return w * (pairs.units[1] / abs(pairs.units[0])), x * jnp.sqrt(pairs.units[1]), pairs


def _find(search: HermitianSearch, goal: jax.Array, start: jax.Array, *arrays: Any) -> Pairs:
    (target, sign), count = goal, search.pencil.array_count
    units, status = search.pencil.inspect(arrays[:count], start)
    target, units = target * (units[0] / units[1]), units.at[0].multiply(sign)
    matrices = search.pencil.load(arrays[:count], units, start)
    status = first_status(
        (jnp.isnan(target) | ~jnp.isfinite(start).all(), Status.NON_FINITE),
        (status != 0, status),
        (jnp.isinf(target) & (not search.is_lowest), Status.NON_FINITE),
        (target > -jnp.inf, jnp.int32(RUNNING)),
    )
    x = search.filled(start, matrices.irregular(search.width))
    pairs = search.find(matrices, status, target, x, *arrays[count:])
    overflows = (jnp.isfinite(pairs.w) & jnp.isinf(pairs.w * (units[1] / units[0]))).any()
    status = jnp.where(overflows, Status.NON_FINITE.value, pairs.status)
    x = jnp.where(jnp.isfinite(pairs.x), pairs.x, 0)
    return pairs._replace(x=x * phases(x), units=units, status=status)


def _unpacked(operands: Sequence[Any]) -> tuple[Sequence[Any], Pairs]:
    return operands[: -len(Pairs._fields)], Pairs(*operands[-len(Pairs._fields) :])


def _single_tangents(
    search: HermitianSearch, _: Any, operands: Any, moving: dict[int, Any]
) -> list[jax.Array]:
    arrays, pairs = _unpacked(operands)
    is_absent = (pairs.status > LAST_OK) | ~jnp.isfinite(pairs.w).all()
    moving = {k: each for k, each in moving.items() if k < search.pencil.array_count}
    arrays, moving = held_if(is_absent, arrays, moving)
    w, x, gaps = (jnp.where(is_absent, 0, each) for each in (pairs.w, pairs.x, pairs.gaps))
    pairs = pairs._replace(w=w, x=x, gaps=gaps)

    rule, operands = functools.partial(_cluster_tangents, search), [*arrays, *pairs]
    small, x = with_tangent(rule, [jnp.diag(w).astype(x.dtype), x], operands)
    d_small, dx, f = _changes(search, [small, x], operands, moving)

    # Second derivatives hold powers of 1 / closeness, whose rounding then passes the worst error.
    is_lost = (closeness(w, pairs.clusters, gaps) < epsilon(w) ** 0.22) & ~is_absent
    status = jnp.where(is_lost, Status.ILL_CONDITIONED.value, 0)[:, None]
    zeros = only(is_lost, x - jax.lax.stop_gradient(x))
    dx *= 1 + nan_if_failed(zeros, status).sum(-1, keepdims=True)

    same = pairs.clusters == pairs.clusters[:, None]
    probe = _probe(search, arrays, pairs, same)
    is_cut = (gaps == 0) & ~is_absent
    change, factors = single_changes(d_small, (probe * f).sum(-1), same, is_cut)
    turns = jnp.where(same & ~jnp.eye(len(w), dtype=bool), change, 0)
    return [change.diagonal().real, dx + combine(x, turns) + factors[:, None] * probe]


def _probe(search: HermitianSearch, arrays: Any, pairs: Pairs, same: jax.Array) -> jax.Array:
    """Irregular vectors with the sizes of each cluster's own, but with no zeros."""
    own = jax.lax.stop_gradient(arrays[: search.pencil.array_count])
    mass = search.pencil.load(own, pairs.units, pairs.x).mass_diagonal
    reach = jnp.sqrt(combine(abs(pairs.x) ** 2, same / same.sum(0, mass.dtype)))
    least = jnp.where(mass > 0, jax.lax.rsqrt(mass * len(mass)), reach.mean(-1, keepdims=True))
    return irregular_block(reach.shape, pairs.x) * (reach + least / 32)


def _cluster_tangents(search: HermitianSearch, *arguments: Any) -> Sequence[jax.Array]:
    return _changes(search, *arguments)[:2]


def _changes(
    search: HermitianSearch, results: Any, operands: Any, moving: dict[int, Any]
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`dLambda`, `dX` and `F`."""
    (small, x), (arrays, pairs), count = results, _unpacked(operands), search.pencil.array_count
    same, is_whole = pairs.clusters == pairs.clusters[:, None], pairs.gaps > 0

    def products(*own: Any) -> tuple[jax.Array, jax.Array]:
        matrices = search.pencil.load(own, pairs.units, x)
        return matrices.a(x, True), matrices.m(x, True)

    def within(left: jax.Array, right: jax.Array) -> jax.Array:
        return jnp.where(same, gram(left, right), 0)

    moving = {k: each for k, each in moving.items() if k < count}
    (_, mx), (dax, dmx) = jvp_along(products, arrays[:count], moving)
    moves_mass = search.pencil.m is not None and count - 1 in moving
    f = dax - combine(dmx, small) if moves_mass else dax
    d_small = projected = within(x, f)

    def operator(z: jax.Array) -> jax.Array:
        """The last term makes it regular, and changes no solution that is wanted."""
        matrices = search.pencil.load(arrays[:count], pairs.units, x)
        pinned = _pin(pairs) * combine(mx, within(mx, z))
        return matrices.a(z) - combine(matrices.m(z), small) + pinned

    def solve(_: Any, b: jax.Array) -> jax.Array:
        flat = map(jnp.ravel, (only(is_whole, b), *pairs[:6]))
        return one_member(_solve, search, jax.ShapeDtypeStruct(b.shape, b.dtype), *flat, *arrays)

    b = combine(mx, projected) - f
    dx = jax.lax.custom_linear_solve(operator, b, solve, lambda _, b: solve(_, b.conj()).conj())
    if moves_mass:
        n = within(x, dmx)
        d_small = d_small + (combine(n.T, small) - combine(small.T, n)).T / 2
        dx = dx - combine(x, n) / 2
    return d_small, dx, f


def _pin(pairs: Pairs) -> jax.Array:
    """A size that is well above the width of any cluster."""
    return 1 + abs(pairs.w).max()


def _solve(search: HermitianSearch, b: jax.Array, *operands: jax.Array) -> jax.Array:
    """Inverts the `operator` above: by division along the vectors, and by iteration elsewhere."""
    (w, x, clusters, gaps, shift, units), arrays = operands[:6], operands[6:]
    b, x, count = b.reshape(search.k, -1), x.reshape(search.k, -1), search.pencil.array_count
    pairs = Pairs(w, x, clusters, gaps, shift[0], units, *[shift[0]] * 4)
    matrices = search.pencil.load(arrays[:count], units, x)
    size = peaks(b)[:, None]
    b, mx = b * quotient(1, size), matrices.m(x)

    def outside(r: jax.Array) -> jax.Array:
        return only(gaps > 0, r - combine(mx, gram(x, r)))

    same, shares = clusters == clusters[:, None], gram(x, b)
    along = combine(x, quotient(shares, w[:, None] - w + same * _pin(pairs)))
    equation = search.equation(matrices, pairs, *arrays[count:])
    b = outside(outside(b))
    # A second derivative divides the error of z by the square of the closeness.
    limits = tolerances(b.dtype)
    goal = limits.worst_error / 16 * closeness(w, clusters, gaps).min() ** 2
    goal = jnp.clip(goal, 16 * epsilon(b), limits.target_error)
    z = refined(
        equation, lambda z: outside(b - matrices.residuals(z, w)), b, along, goal, search.maxiter
    )
    return jnp.where(size == 0, 0, (along + z) * size)
