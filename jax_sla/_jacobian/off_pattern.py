"""A term that is added to a Jacobian's values: zero, or NaN if an entry lies outside the pattern.

Such an entry may be zero at this point and yet have a slope, which would be added to the slope of
another entry. So each derivative of the term checks one more derivative of the Jacobian.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jax_sla._jacobian.pattern_check import missed_row
from jax_sla._jacobian.recovery import coloured_products, irregular, layout_of
from jax_sla._matrix.linear_map import VectorFunction
from jax_sla._matrix.pattern import Pattern
from jax_sla._native.batches import vary_like
from jax_sla._native.warning import warn_when_run
from jax_sla._solving.implicit import jvp_along

# Takes `x` and what the function closes over, and gives the product with its Jacobian there.
MapAt = Callable[..., VectorFunction]


def explanation(dtype: np.dtype, subject: str = "the Jacobian") -> str:
    """The message for a missing entry, with `{}` in place of the row."""
    or_else = ", or the function is not holomorphic" if dtype.kind == "c" else ""
    return (
        f"pattern lacks an entry in row {{}} of {subject}{or_else}; add every column that this "
        "number of the result depends on"
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def nan_if_off_pattern(
    map_at: MapAt, pattern: Pattern, zero: Any, missed: jax.Array, x: jax.Array, *captured: Any
) -> jax.Array:
    """A scalar like `zero`. `missed` is the `missed_row` of `map_at(x, *captured)`."""
    nan = complex(jnp.nan, jnp.nan) if zero.dtype.kind == "c" else jnp.nan
    return jnp.where(missed >= 0, nan, zero)


@functools.partial(nan_if_off_pattern.defjvp, symbolic_zeros=True)
def _jvp(
    map_at: MapAt, pattern: Pattern, primals: Any, tangents: Any
) -> tuple[jax.Array, jax.Array]:
    arguments = primals[2:]
    moving = {
        k: tangent
        for k, tangent in enumerate(tangents[2:])
        if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
    }
    own = nan_if_off_pattern(map_at, pattern, *primals)
    if not moving:
        return own, jnp.zeros_like(own)
    slope_at = functools.partial(_slope, map_at, tuple(moving))

    def along(*direction: jax.Array) -> jax.Array:
        slope, x = slope_at(*jax.lax.stop_gradient((*arguments, *direction))), arguments[0]
        products = coloured_products(slope, jax.lax.stop_gradient(x), pattern)
        missed = missed_row(slope, x, products, layout_of(pattern))
        missed = warn_when_run(missed, explanation(x.dtype, "a derivative of the Jacobian"))
        return nan_if_off_pattern(slope_at, pattern, primals[0], missed, *arguments, *direction)

    seed = len(arguments)  # another at each order
    of_slopes = jax.vmap(along)(*(_directions(arguments[k], seed + k) for k in moving)).sum()
    # The result depends on every number in every tangent, so that all of a gradient becomes NaN.
    total = sum(
        (each.real + each.imag if jnp.iscomplexobj(each) else each).sum().astype(own.real.dtype)
        for each in moving.values()
    )
    return own, (own + of_slopes) * total


def _slope(map_at: MapAt, moving: tuple[int, ...], *operands: Any) -> VectorFunction:
    """`operands` holds the arguments of `map_at`, and then a change for each moving one."""
    arguments = operands[: -len(moving)]
    direction = dict(zip(moving, operands[-len(moving) :], strict=True))
    return lambda v: jvp_along(lambda *point: map_at(*point)(v), arguments, direction)[1]


def _directions(point: jax.Array, seed: int) -> jax.Array:
    """One direction of size 1, and one scaled by `point`, lest a steep slope near 0 hide others."""
    point = jax.lax.stop_gradient(point)
    absolute = vary_like(jnp.asarray(irregular(point.shape, point.dtype, seed)), point)
    size = jnp.where(jnp.isfinite(point) & (point != 0), abs(point), 1)
    return jnp.stack([absolute, absolute * size])
