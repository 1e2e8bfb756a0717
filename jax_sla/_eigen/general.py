"""The differentiable pairs of one general pencil.

Arnoldi's residuals alone prove little, since a small one may come with a large error. So each pair
is refined by inverse iteration on a factor of its own, which also gives its left vector `y`, with
`y^T A = w y^T M` and `y^T M x = 1`. For a simple value, with `f = (dA - w dM) x`,

    dw = y^T f        (A - w M) dx = dw M x - f        y^T M dx = 0

and likewise for `y`. All three have a tangent, so the rule holds at every order. The caller's
vector `v` is `x` with another tangent, which holds its largest entry still. Getting that from `dx`
could cancel a multiple of `x` that dwarfs the rest.

All of it is in the balanced units, and only the results leave them. But a caller may care for
either those or the given ones, so the error of each vector is measured in both.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import exponents, normaliser, peak, times_power
from jax_sla._checks.tolerances import tolerances
from jax_sla._eigen.arnoldi import Arnoldi
from jax_sla._eigen.balancing import Scaling, balancing, on_entries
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
from jax_sla._eigen.pencil import Matrices, Pencil
from jax_sla._eigen.search import RUNNING, one_member
from jax_sla._native.loops import any_member, select, while_loop
from jax_sla._solving.failed_derivatives import nan_if_failed
from jax_sla._solving.implicit import jvp_along
from jax_sla._solving.own_tangent import held_if, with_tangent
from jax_sla._status import LAST_OK, SolveInfo, Status, first_status

_MOST_STEPS = 24
_SETTLING_STEPS = 8  # spent on small entries, which a derivative may multiply by large ones
# A factor's shift is this power of eps times the gap from its value, so each step gains that much.
_OFFSET_POWER = 0.2
_NOISE_PROBES = 4  # the terms of a single one may happen to cancel


class _Triples(NamedTuple):
    w: jax.Array
    x: jax.Array
    y: jax.Array
    x_error: jax.Array  # of each entry
    is_blurred: jax.Array  # whether the value's gradient is too inaccurate
    offsets: jax.Array  # of each factor's shift from the value; 0 if that is repeated
    scaling: Scaling
    info: SolveInfo


def general_pairs(
    search: Arnoldi, sigma: jax.Array, start: jax.Array, *arrays: jax.Array
) -> tuple[jax.Array, jax.Array, SolveInfo]:
    dtype, real, k, n = start.dtype, start.real.dtype, search.k, search.pencil.n
    values = jax.ShapeDtypeStruct((k,), dtype)
    block = jax.ShapeDtypeStruct((k, n), dtype)
    scalars = (jax.ShapeDtypeStruct((), each) for each in (np.int32, np.int32, real, bool, real))
    scaling = Scaling(*(jax.ShapeDtypeStruct((each,), np.int32) for each in (n, n, 2)))  # type: ignore[arg-type]
    offsets = jax.ShapeDtypeStruct((k,), real)
    errors = jax.ShapeDtypeStruct((k, n), real), jax.ShapeDtypeStruct((k,), bool)
    types = _Triples(values, block, block, *errors, offsets, scaling, SolveInfo(*scalars))  # type: ignore[arg-type,call-arg]
    found = one_member(_find, search, types, sigma, start, *arrays)
    failed = found.info.status > LAST_OK
    operands = *arrays, found.x_error, found.is_blurred, found.offsets, *found.scaling, failed
    w, _, _, v = with_tangent(functools.partial(_tangents, search), (*found[:3], found.x), operands)
    _, columns, units = found.scaling
    return times_power(w, units[1] - units[0]), _normalised(_rescaled(v, v, columns)), found.info


def _is_largest(x: jax.Array) -> jax.Array:
    return jnp.arange(x.shape[-1]) == jnp.argmax(abs(jax.lax.stop_gradient(x)), -1, keepdims=True)


def _normalised(x: jax.Array) -> jax.Array:
    """With unit length and the usual phase.

    The largest entry is first held at 1. Otherwise the derivative of a vector that has little else
    would be the small difference of that entry's and the length's.
    """
    is_top = _is_largest(x)
    x = jnp.where(is_top, 1, x / x.sum(-1, keepdims=True, where=is_top))
    return x * (phases(x) / norms(x)[:, None])


def _find(search: Arnoldi, sigma: jax.Array, start: jax.Array, *arrays: jax.Array) -> _Triples:
    scaling, status = balancing(search.pencil, arrays, start)
    matrices, k = scaling.load(search.pencil, arrays, start), search.k
    value_unit = scaling.units[1] - scaling.units[0]
    target = times_power(sigma[0], -value_unit)
    status = first_status(
        (status != 0, status),
        (~jnp.isfinite(target) | ~jnp.isfinite(start).all(), Status.NON_FINITE),
        (jnp.bool_(True), jnp.int32(RUNNING)),
    )
    guess = start.reshape(-1, search.pencil.n)
    guess = _rescaled(guess, guess, -scaling.columns)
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

    polish = functools.partial(_polished, search, matrices, scaling, has_converged)
    new_w, new_x, y, x_error, errors, blurs = jax.lax.map(
        lambda each: polish(*each), (w, x, offsets)
    )
    extent = jnp.maximum(abs(new_w).max(), gaps.min())
    mx = matrices.m(new_x)
    error = (errors + eps * norms(y) * norms(mx) * abs(new_w) / extent).max()
    # A pair that has moved far was not the one that Arnoldi ranked, and may now be there twice.
    overlaps = jnp.where(is_tied[:, :k] & ~jnp.eye(k, dtype=bool), abs(gram(new_x, new_x)), 0)
    is_same = (abs(new_w - w) <= gaps / 4).all() & (overlaps.max() < 1 - limits.target_error)
    residual = quotient(_share(matrices.residuals(new_x, new_w), mx, -scaling.rows).max(), extent)
    status = first_status(
        (~has_converged, ritz.status),
        (~is_same | ~(error <= limits.worst_error), Status.ILL_CONDITIONED),
        (jnp.isinf(times_power(new_w, value_unit)).any(), Status.NON_FINITE),
        (~search.is_done(residual, error), Status.PRECISION_LIMIT),
    )
    w, x, y = select(status <= LAST_OK, (new_w, new_x, y), (w, x, jnp.zeros_like(y)))
    x = jnp.where(peaks(x)[:, None] > 0, x, 1)
    order = search.order(w, target)
    offsets = jnp.where(is_tied.sum(-1) > 1, 0, offsets)
    info = SolveInfo(
        status, ritz.steps, residual, jnp.bool_(False), jnp.where(has_converged, error, jnp.inf)
    )
    of_pairs = w, x, y, x_error, ~(blurs <= limits.worst_error), offsets
    return _Triples._make([*(each[order] for each in of_pairs), scaling, info])


def _beside(search: Arnoldi, matrices: Matrices, w: jax.Array, offset: jax.Array) -> Shifted:
    return Shifted.of(search.lu, matrices, w + (0.6 + 0.8j) * offset)


def _goal(w: jax.Array, offset: jax.Array) -> jax.Array:
    """Close values make derivatives large, and a loss may cancel them. So they get more digits."""
    eps = epsilon(offset)
    closeness = jnp.minimum(offset / (eps**_OFFSET_POWER * abs(w)), 1)
    return jnp.maximum(tolerances(w.dtype).target_error / 4 * closeness, 64 * eps)


def _rescaled(x: jax.Array, model: jax.Array, scales: jax.Array) -> jax.Array:
    """`x 2^scales`, times the power of two that takes the peak of `model 2^scales` to about 1."""
    sizes = exponents(jax.lax.stop_gradient(model)) + scales
    return times_power(x, scales + normaliser(sizes)[..., None])


def _share(part: jax.Array, whole: jax.Array, scales: jax.Array) -> jax.Array:
    """The ratio of their lengths, balanced or as given, whichever is larger."""
    both = jnp.stack([jnp.zeros_like(scales), scales])[:, None]
    return quotient(*(norms(_rescaled(each, whole, both)) for each in (part, whole))).max(0)


def _blur(
    pencil: Pencil, scaling: Scaling, least: Any, y: Any, x: Any, y_error: Any, x_error: Any
) -> jax.Array:
    """The error of a gradient `y_i x_j` on each pattern, as given, relative to its largest entry.

    The product of the two peaks may lie off the pattern, and be far larger than any on it. A
    gradient of zeros is judged as if it were `least`, at the entry with the finest unit.
    """
    real = x.real.dtype
    left = jnp.stack([abs(y[0]), abs(y_error[0]), scaling.rows.astype(real)])
    right = jnp.stack([abs(x[0]), abs(x_error[0]), scaling.columns.astype(real)])

    def on(pattern: Any) -> jax.Array:
        (u, du, rows), (v, dv, columns) = on_entries(pattern, left, right)
        error, scales = u * dv + du * (v + dv) + np.finfo(real).tiny, rows + columns
        sizes = u * v + jnp.where(scales == scales.min(initial=np.inf), least, 0)
        return peak(_rescaled(error, sizes, scales.astype(np.int32)))

    return jnp.stack([on(each) for each in (pencil.given_a, pencil.given_m) if each]).max()


def _polished(
    search: Arnoldi,
    matrices: Matrices,
    scaling: Scaling,
    is_wanted: Any,
    w: Any,
    x: Any,
    offset: Any,
) -> tuple[jax.Array, ...]:
    """One value, its right and left vectors, their error, and that of the value's gradient."""
    factor, flipped = _beside(search, matrices, w, offset), matrices.transposed()
    goal, size = _goal(w, offset), abs(w) + offset
    blur = functools.partial(_blur, search.pencil, scaling, epsilon(x) ** 0.5)

    def corrected(side: Matrices, v: jax.Array, w: jax.Array, transpose: bool) -> Any:
        new = v - factor.solve(side.residuals(v, w[None]), transpose)
        # An entry that should be zero would only shrink. If it should not, a step brings it back.
        new = jnp.where(abs(new) < jnp.minimum(abs(v) / 2, goal * peaks(new)), 0, new)
        new /= norms(new)
        # An angle in the given units would miss a false entry that shrinks but dwarfs the rest.
        return new, 4 * (new - v * quotient(gram(v, new)[0], norms(v) ** 2))

    def hidden(side: Matrices, v: jax.Array, other: jax.Array, transpose: bool) -> jax.Array:
        """The error that rounding and underflow leave in each entry of `v`.

        Steps cannot show it, since a vector that stays as it is gets the same rounding each time.
        """
        mv, shares = side.m(v), irregular_block((_NOISE_PROBES, v.shape[1]), v)
        floor = float(np.finfo(v.dtype).tiny) / epsilon(v)
        noise = (size * abs(mv) + floor) * quotient(shares, peaks(shares)[:, None])
        d = factor.solve(noise - mv * (other * noise).sum(-1, keepdims=True), transpose)
        d -= v * (other * side.m(d)).sum(-1, keepdims=True)
        return 4 * epsilon(v) * (peak(d, 0)[None] + floor)

    def is_going(_: Any, x: Any, __: Any, dx: Any, errors: Any, steps: Any) -> jax.Array:
        is_settling = (dx > abs(x)).any() & (steps < _SETTLING_STEPS)
        return is_wanted & ((errors > goal).any() | is_settling) & (steps < _MOST_STEPS)

    def step(*state: Any) -> Any:
        w, x, y, _, _, steps = state
        (x, dx), (y, dy) = corrected(matrices, x, w, False), corrected(flipped, y, w, True)
        turn = (_share(dx, x, scaling.columns) + _share(dy, y, scaling.rows))[0]
        drift = blur(y, x, dy, dx)
        y /= (y * matrices.m(x)).sum()
        change = (y * matrices.residuals(x, w[None])).sum()
        errors = jnp.stack([turn + abs(change) / size, drift])
        return select(is_going(*state), (w + change, x, y, abs(dx), errors, steps + 1), state)

    x = x[None]
    y = matrices.m(x).conj() + matrices.irregular(1) * norms(matrices.m(x)) / 64
    start = w, x, y, abs(x), jnp.full_like(offset, jnp.inf, shape=2), jnp.int32(0)
    w, x, y, moves, (error, drift), _ = while_loop(
        lambda *state: any_member(is_going(*state)), step, start
    )
    dx, dy = hidden(matrices, x, y, False), hidden(flipped, y, x, True)
    error += (peak(_rescaled(dx, x, scaling.columns)) + peak(_rescaled(dy, y, scaling.rows)))[0]
    return w, x[0], y[0], (moves + dx)[0], error, drift + blur(y, x, dy, dx)


def _tangents(search: Arnoldi, results: Any, operands: Any, moving: dict[int, Any]) -> list[Any]:
    w, x, y, v = results
    *arrays, x_error, is_blurred, offsets, rows, columns, units, failed = operands
    scaling = Scaling(rows, columns, units)
    arrays, moving = held_if(failed, arrays, {k: d for k, d in moving.items() if k < len(arrays)})
    offsets, values = jnp.where(failed, 0, offsets), w[:, None]

    def products(*own: Any) -> Sequence[jax.Array]:
        matrices = scaling.load(search.pencil, own, x)
        flipped = matrices.transposed()
        return matrices.residuals(x, w), flipped.residuals(y, w), matrices.m(x), flipped.m(y)

    (_, _, mx, my), (f, left_f, dmx, _) = jvp_along(products, arrays, moving)

    def solved(b: jax.Array, transpose: bool, held: jax.Array) -> jax.Array:
        """The solution `z` with `held^T z = 0`."""
        own = my if transpose else mx

        def operator(z: jax.Array) -> jax.Array:
            """The last term makes it regular, and changes no solution that is wanted."""
            matrices = scaling.load(search.pencil, arrays, x)
            side = matrices.transposed() if transpose else matrices
            return side.a(z) - values * side.m(z) + own * (held * z).sum(-1, keepdims=True)

        def solver(is_left: bool, *border: jax.Array) -> Any:
            step = _solve_left if is_left else _solve_right
            block = jax.ShapeDtypeStruct(x.shape, x.dtype)
            blocks = (each.ravel() for each in (x, y, x_error, *border))
            rest = w, *blocks, offsets, *scaling, *arrays
            return lambda _, b: one_member(step, search, block, only(offsets > 0, b).ravel(), *rest)

        solvers = solver(transpose, own, held), solver(not transpose, held, own)
        return jax.lax.custom_linear_solve(operator, b, *solvers)

    dw = (y * f).sum(-1, keepdims=True)
    dx = solved(dw * mx - f, False, my)
    dy = solved(dw * my - left_f, True, mx) - y * (y * dmx).sum(-1, keepdims=True)
    is_top = _is_largest(_rescaled(v, v, columns))
    x_top, v_top = (each.sum(-1, keepdims=True, where=is_top) for each in (x, v))
    dv = solved(dw * mx - f, False, is_top / x_top) * (v_top / x_top)

    def refused(tangent: jax.Array, is_refused: jax.Array) -> jax.Array:
        status = jnp.where(is_refused & ~failed, Status.ILL_CONDITIONED.value, 0)[:, None]
        # This term is not zero unless nothing moves.
        stirred = (f * jnp.cos(jnp.arange(f.shape[1], dtype=offsets.dtype))).sum(-1, keepdims=True)
        return nan_if_failed(tangent + jnp.where(status > 0, stirred, 0), status)

    is_repeated = offsets == 0
    vectors = (refused(each, is_repeated) for each in (dx, dy, dv))
    return [refused(dw, is_repeated | is_blurred)[:, 0], *vectors]


def _solve(transpose: bool, search: Arnoldi, b: Any, w: Any, x: Any, y: Any, *rest: Any) -> Any:
    """Inverts the `operator` above, by refinement on each pair's own factor."""
    x_error, own, held, offsets, rows, columns, units, *arrays = rest
    scaling, limits = Scaling(rows, columns, units), tolerances(b.dtype)
    matrices = scaling.load(search.pencil, arrays, x)
    side, (x, y) = (matrices.transposed(), (y, x)) if transpose else (matrices, (x, y))

    def one(b: Any, x: Any, y: Any, x_error: Any, own: Any, held: Any, w: Any, offset: Any) -> Any:
        factor, mx, size = _beside(search, matrices, w, offset), side.m(x), peaks(b)[0]
        b *= quotient(1, size)
        along, b = x * (y * b).sum(), b - own * (y * b).sum()

        def is_going(_: Any, error: jax.Array, steps: Any) -> jax.Array:
            return (size > 0) & (error > _goal(w, offset)) & (steps < _MOST_STEPS)

        def step(z: jax.Array, error: jax.Array, steps: Any) -> Any:
            r = b - side.residuals(z, w[None])
            # Rounding is taken out along M x. Along `own` that could be ill conditioned.
            d = factor.solve(r - mx * (y * r).sum(), transpose)
            d -= x * (held * d).sum()
            whole = z + d + along
            new_error = _share(d, whole, rows if transpose else columns)[0]
            if transpose:  # a gradient is then z times the right vector, here `y`
                blur = _blur(search.pencil, scaling, peaks(whole), whole, y, d, x_error)
                new_error = jnp.maximum(new_error, blur)
            new = z + d, new_error, steps + 1
            return select(is_going(z, error, steps), new, (z, error, steps))

        start = (jnp.zeros_like(b), jnp.full_like(size, jnp.inf), jnp.int32(0))
        z, error, _ = while_loop(lambda *state: any_member(is_going(*state)), step, start)
        return jnp.where(
            size == 0, 0, jnp.where(error <= limits.worst_error / 4, (z + along) * size, jnp.nan)
        )

    blocks = (each.reshape(search.k, 1, -1) for each in (b, x, y, x_error, own, held))
    return jax.lax.map(lambda each: one(*each), (*blocks, w, offsets))


_solve_right, _solve_left = functools.partial(_solve, False), functools.partial(_solve, True)
