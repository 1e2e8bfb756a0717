"""The differentiable pairs of one general pencil.

Arnoldi's residuals alone prove little, since a small one may come with a large error. So each pair
is refined by inverse iteration on a factor of its own, which also gives its left vector `y`, with
`y^T A = w y^T M` and `y^T M x = 1`. For a simple value, with `f = (dA - w dM) x`,

    dw = y^T f        (A - w M) dx = dw M x - f        y^T M dx = 0

and likewise for `y`. All three have a tangent, so the rule holds at every order.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.tolerances import tolerances
from jax_sla._eigen.arnoldi import Arnoldi
from jax_sla._eigen.balancing import Balanced, balanced
from jax_sla._eigen.blocks import (
    epsilon,
    gram,
    irregular_block,
    norms,
    only,
    peaks,
    phases,
    quotient,
)
from jax_sla._eigen.factors import Shifted
from jax_sla._eigen.pencil import Matrices, underflows
from jax_sla._eigen.search import RUNNING, one_member
from jax_sla._native.loops import any_member, select, while_loop
from jax_sla._solving.failed_derivatives import nan_if_failed
from jax_sla._solving.implicit import jvp_along
from jax_sla._solving.own_tangent import held_if, with_tangent
from jax_sla._status import LAST_OK, SolveInfo, Status, first_status

_MOST_STEPS = 24
# A factor's shift is this power of eps times the gap from its value, so each step gains that much.
_OFFSET_POWER = 0.2
_NOISE_PROBES = 4  # the terms of a single one may happen to cancel


class _Triples(NamedTuple):
    w: jax.Array
    x: jax.Array
    y: jax.Array
    offsets: jax.Array  # of each factor's shift from the value; 0 if that is repeated
    units: jax.Array
    info: SolveInfo


def general_pairs(
    search: Arnoldi, sigma: jax.Array, start: jax.Array, *arrays: jax.Array
) -> tuple[jax.Array, jax.Array, SolveInfo]:
    dtype, real, k = start.dtype, start.real.dtype, search.k
    values = jax.ShapeDtypeStruct((k,), dtype)
    block = jax.ShapeDtypeStruct((k, search.pencil.n), dtype)
    scalars = (jax.ShapeDtypeStruct((), each) for each in (np.int32, np.int32, real, bool, real))
    sizes = (jax.ShapeDtypeStruct((length,), real) for length in (k, 2))
    types = _Triples(values, block, block, *sizes, SolveInfo(*scalars))  # type: ignore[arg-type,call-arg]
    found = one_member(_find, search, types, sigma, start, *arrays)
    operands = *arrays, found.offsets, found.units, found.info.status > LAST_OK
    w, x, _ = with_tangent(functools.partial(_tangents, search), found[:3], operands)
    x *= phases(x) / jnp.linalg.norm(x, axis=-1, keepdims=True)
    return w * (found.units[1] / found.units[0]), x, found.info


def _find(search: Arnoldi, sigma: jax.Array, start: jax.Array, *arrays: jax.Array) -> _Triples:
    units, status = search.pencil.inspect(arrays, start)
    scaled = balanced(search.pencil.load(arrays, units, start))
    is_lost = jnp.stack(list(map(underflows, arrays, units))).any() & ~scaled.is_mild
    matrices, units, k = scaled.matrices, units * scaled.units, search.k
    target = sigma[0] * (units[0] / units[1])
    status = first_status(
        (status != 0, status),
        (~jnp.isfinite(target) | ~jnp.isfinite(start).all(), Status.NON_FINITE),
        (is_lost, Status.ILL_CONDITIONED),
        (jnp.bool_(True), jnp.int32(RUNNING)),
    )
    guess = start.reshape(-1, search.pencil.n) / scaled.columns
    ritz = search.find(
        matrices, status, target, search.filled(guess, matrices.irregular(search.width))
    )

    eps, limits, has_converged = epsilon(start), tolerances(start.dtype), ritz.status <= LAST_OK
    w, x = jnp.where(jnp.isfinite(ritz.w[:k]), ritz.w[:k], 0), ritz.x[:k]
    noise = quotient(matrices.noise(x), norms(matrices.m(x)))
    widths = noise + 16 * ritz.doubt[:k] + 8 * eps / limits.worst_error * abs(w)
    apart = abs(w[:, None] - ritz.w)
    is_tied = apart <= widths[:, None]
    gaps = jnp.where(is_tied, jnp.inf, apart).min(-1)
    gaps = jnp.where(jnp.isfinite(gaps), gaps, 1 + abs(w))
    offsets = jnp.minimum(jnp.maximum(gaps * eps**_OFFSET_POWER, 256 * noise), gaps / 4)

    polish = functools.partial(_polished, search, scaled, has_converged)
    new_w, new_x, y, errors = jax.lax.map(lambda each: polish(*each), (w, x, offsets))
    extent = jnp.maximum(abs(new_w).max(), gaps.min())
    mx = matrices.m(new_x)
    error = (errors + eps * norms(y) * norms(mx) * abs(new_w) / extent).max()
    # A pair that has moved far was not the one that Arnoldi ranked, and may now be there twice.
    overlaps = jnp.where(is_tied[:, :k] & ~jnp.eye(k, dtype=bool), abs(gram(new_x, new_x)), 0)
    is_same = (abs(new_w - w) <= gaps / 4).all() & (overlaps.max() < 1 - limits.target_error)
    r, given = matrices.residuals(new_x, new_w), _to_given(mx, 1 / scaled.rows)
    shares = quotient(norms(r), norms(mx)), quotient(norms(r * given), norms(mx * given))
    residual = quotient(jnp.maximum(*shares).max(), extent)
    status = first_status(
        (~has_converged, ritz.status),
        (~is_same | ~(error <= limits.worst_error), Status.ILL_CONDITIONED),
        (jnp.isinf(new_w * (units[1] / units[0])).any(), Status.NON_FINITE),
        (~search.is_done(residual, error), Status.PRECISION_LIMIT),
    )
    w, x, y = select(status <= LAST_OK, (new_w, new_x, y), (w, x, jnp.zeros_like(y)))
    size = peaks(x * scaled.columns)[:, None]
    x, y = jnp.where(size > 0, quotient(x * scaled.columns, size), 1), y * scaled.rows * size
    order = search.order(w, target)
    offsets = jnp.where(is_tied.sum(-1) > 1, 0, offsets)
    info = SolveInfo(
        status, ritz.steps, residual, jnp.bool_(False), jnp.where(has_converged, error, jnp.inf)
    )
    return _Triples(w[order], x[order], y[order], offsets[order], units, info)


def _beside(search: Arnoldi, matrices: Matrices, w: jax.Array, offset: jax.Array) -> Shifted:
    return Shifted.of(search.lu, matrices, w + (0.6 + 0.8j) * offset)


def _goal(w: jax.Array, offset: jax.Array) -> jax.Array:
    """Close values make derivatives large, and a loss may cancel them. So they get more digits."""
    eps = epsilon(offset)
    closeness = jnp.minimum(offset / (eps**_OFFSET_POWER * abs(w)), 1)
    return jnp.maximum(tolerances(w.dtype).target_error / 4 * closeness, 64 * eps)


def _to_given(x: jax.Array, scales: jax.Array) -> jax.Array:
    """Factors that take each vector to the given units, at a size whose squares stay in range."""
    return quotient(scales, peaks(x * scales)[:, None])


def _turn(old: jax.Array, new: jax.Array, scales: jax.Array) -> jax.Array:
    """The relative change across `old`, both balanced and as given, whichever is larger.

    An angle in the given units would miss a false entry that shrinks but still dwarfs the rest.
    """
    across = new - old * quotient(gram(old, new)[0], norms(old) ** 2)
    given = _to_given(new, scales)
    return jnp.maximum(norms(across) / norms(new), norms(across * given) / norms(new * given))[0]


def _polished(
    search: Arnoldi, scaled: Balanced, is_wanted: Any, w: Any, x: Any, offset: Any
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """One value, its right and left vectors, and their error, both balanced and as given."""
    matrices = scaled.matrices
    factor, flipped = _beside(search, matrices, w, offset), matrices.transposed()
    goal, size = _goal(w, offset), abs(w) + offset

    def corrected(side: Matrices, v: jax.Array, w: jax.Array, transpose: bool) -> Any:
        new = v - factor.solve(side.residuals(v, w[None]), transpose)
        new /= norms(new)
        return new, _turn(v, new, scaled.rows if transpose else scaled.columns)

    def hidden(side: Matrices, v: jax.Array, other: jax.Array, transpose: bool) -> jax.Array:
        """The error that the rounding of the residual leaves in `v`, in the given units.

        Steps cannot show it, since a vector that stays as it is gets the same rounding each time.
        """
        mv, shares = side.m(v), irregular_block((_NOISE_PROBES, v.shape[1]), v)
        noise = abs(mv) * quotient(shares, peaks(shares)[:, None])
        d = factor.solve(noise - mv * (other * noise).sum(-1, keepdims=True), transpose)
        d -= v * (other * side.m(d)).sum(-1, keepdims=True)
        given = _to_given(v, scaled.rows if transpose else scaled.columns)
        return epsilon(v) * size * peaks(d * given).max()

    def is_going(_: Any, __: Any, ___: Any, error: jax.Array, steps: Any) -> jax.Array:
        return is_wanted & (error > goal) & (steps < _MOST_STEPS)

    def step(*state: Any) -> Any:
        w, x, y, _, steps = state
        (x, turn), (y, left_turn) = corrected(matrices, x, w, False), corrected(flipped, y, w, True)
        y /= (y * matrices.m(x)).sum()
        change = (y * matrices.residuals(x, w[None])).sum()
        error = 4 * (turn + left_turn) + abs(change) / size
        return select(is_going(*state), (w + change, x, y, error, steps + 1), state)

    x = x[None]
    y = matrices.m(x).conj() + matrices.irregular(1) * norms(matrices.m(x)) / 64
    start = w, x, y, jnp.full_like(offset, jnp.inf), jnp.int32(0)
    w, x, y, error, _ = while_loop(lambda *state: any_member(is_going(*state)), step, start)
    error += 4 * (hidden(matrices, x, y, False) + hidden(flipped, y, x, True))
    return w, x[0], y[0], error


def _tangents(search: Arnoldi, results: Any, operands: Any, moving: dict[int, Any]) -> list[Any]:
    (w, x, y), (*arrays, offsets, units, failed) = results, operands
    arrays, moving = held_if(failed, arrays, {k: d for k, d in moving.items() if k < len(arrays)})
    offsets, values = jnp.where(failed, 0, offsets), w[:, None]

    def products(*own: Any) -> Sequence[jax.Array]:
        matrices = search.pencil.load(own, units, x)
        flipped = matrices.transposed()
        return matrices.residuals(x, w), flipped.residuals(y, w), matrices.m(x), flipped.m(y)

    (_, _, mx, my), (f, left_f, dmx, _) = jvp_along(products, arrays, moving)

    def solver(transpose: bool) -> Any:
        step = _solve_left if transpose else _solve_right
        block = jax.ShapeDtypeStruct(x.shape, x.dtype)
        rest = w, x.ravel(), y.ravel(), offsets, units, *arrays
        return lambda _, b: one_member(step, search, block, only(offsets > 0, b).ravel(), *rest)

    def solved(b: jax.Array, transpose: bool) -> jax.Array:
        def operator(z: jax.Array) -> jax.Array:
            """The last term makes it regular, and changes no solution that is wanted."""
            matrices = search.pencil.load(arrays, units, x)
            side, own, other = (matrices.transposed(), my, mx) if transpose else (matrices, mx, my)
            return side.a(z) - values * side.m(z) + own * (other * z).sum(-1, keepdims=True)

        return jax.lax.custom_linear_solve(operator, b, solver(transpose), solver(not transpose))

    dw = (y * f).sum(-1, keepdims=True)
    dx = solved(dw * mx - f, False)
    dy = solved(dw * my - left_f, True) - y * (y * dmx).sum(-1, keepdims=True)
    # A repeated value has no derivative. These terms are not zero unless nothing moves.
    status = jnp.where((offsets == 0) & ~failed, Status.ILL_CONDITIONED.value, 0)[:, None]
    stirred = jnp.where(
        status > 0,
        (f * jnp.cos(jnp.arange(f.shape[1], dtype=offsets.dtype))).sum(-1, keepdims=True),
        0,
    )
    dw, dx, dy = (nan_if_failed(each + stirred, status) for each in (dw, dx, dy))
    return [dw[:, 0], dx, dy]


def _solve(transpose: bool, search: Arnoldi, b: Any, w: Any, x: Any, y: Any, *rest: Any) -> Any:
    """Inverts the `operator` above, by refinement on each pair's own factor."""
    (offsets, units, *arrays), limits = rest, tolerances(b.dtype)
    matrices = search.pencil.load(arrays, units, x)
    side, (x, y) = (matrices.transposed(), (y, x)) if transpose else (matrices, (x, y))

    def one(b: jax.Array, x: jax.Array, y: jax.Array, w: jax.Array, offset: jax.Array) -> jax.Array:
        factor, mx, size = _beside(search, matrices, w, offset), side.m(x), peaks(b)[0]
        b *= quotient(1, size)

        def is_going(_: Any, error: jax.Array, steps: Any) -> jax.Array:
            return (size > 0) & (error > _goal(w, offset)) & (steps < _MOST_STEPS)

        def step(z: jax.Array, error: jax.Array, steps: Any) -> Any:
            r = b - side.residuals(z, w[None])
            d = factor.solve(r - mx * (y * r).sum(), transpose)
            d -= x * (y * side.m(d)).sum()
            new = z + d, norms(d)[0] / norms(z + d + along)[0], steps + 1
            return select(is_going(z, error, steps), new, (z, error, steps))

        along = x * (y * b).sum()
        start = (jnp.zeros_like(b), jnp.full_like(size, jnp.inf), jnp.int32(0))
        z, error, _ = while_loop(lambda *state: any_member(is_going(*state)), step, start)
        return jnp.where(
            size == 0, 0, jnp.where(error <= limits.worst_error / 4, (z + along) * size, jnp.nan)
        )

    blocks = (each.reshape(search.k, 1, -1) for each in (b, x, y))
    return jax.lax.map(lambda each: one(*each), (*blocks, w, offsets))


_solve_right, _solve_left = functools.partial(_solve, False), functools.partial(_solve, True)
