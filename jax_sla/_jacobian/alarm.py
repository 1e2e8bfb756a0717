"""A term that is zero, or NaN in each derivative of a Jacobian that has an entry off the pattern.

A missing entry may be zero here and yet have a slope, which would be added to that of another. So
each derivative of the term checks one more derivative of the Jacobian.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jax_sla._jacobian.recovery import Products, irregular, missed_row
from jax_sla._native.batches import vary_like
from jax_sla._sparse.pattern import Pattern

ProductsAt = Callable[..., Products]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def alarm(
    products_at: ProductsAt, pattern: Pattern, products: Products, x: jax.Array, *captured: Any
) -> jax.Array:
    """`products` is `products_at(x, *captured)`, without its derivative."""
    is_missed = missed_row(products, pattern, x.dtype) >= 0
    dtype = products.forward.dtype
    return jnp.where(
        is_missed, complex(jnp.nan, jnp.nan) if dtype.kind == "c" else jnp.nan, 0
    ).astype(dtype)


@functools.partial(alarm.defjvp, symbolic_zeros=True)
def _alarm_jvp(
    products_at: ProductsAt, pattern: Pattern, primals: Any, tangents: Any
) -> tuple[jax.Array, jax.Array]:
    arguments = primals[1:]
    moving = {
        k: tangent
        for k, tangent in enumerate(tangents[1:])
        if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
    }
    own = alarm(products_at, pattern, *primals)
    if not moving:
        return own, jnp.zeros_like(own)
    slopes_at = functools.partial(_slopes, products_at, tuple(moving))

    def along(*direction: jax.Array) -> jax.Array:
        slopes = slopes_at(*jax.lax.stop_gradient((*arguments, *direction)))
        return alarm(slopes_at, pattern, slopes, *arguments, *direction)

    seed = len(arguments)  # another at each order
    of_slopes = jax.vmap(along)(*(_directions(arguments[k], seed + k) for k in moving)).sum()
    # Every part of every tangent has a share, so that all of a gradient is NaN.
    total = sum(
        (each.real + each.imag if jnp.iscomplexobj(each) else each).sum().astype(own.real.dtype)
        for each in moving.values()
    )
    return own, (own + of_slopes) * total


def _slopes(products_at: ProductsAt, moving: tuple[int, ...], *operands: Any) -> Products:
    """`operands` holds the arguments of `products_at`, and then a change for each moving one."""
    arguments, direction = operands[: -len(moving)], operands[-len(moving) :]

    def moved_to(*moved: jax.Array) -> Products:
        new = dict(zip(moving, moved, strict=True))
        return products_at(*(new.get(k, each) for k, each in enumerate(arguments)))

    return jax.jvp(moved_to, [arguments[k] for k in moving], list(direction))[1]


def _directions(point: jax.Array, seed: int) -> jax.Array:
    """One of size 1, and a relative one, in which a tiny number's steep slope hides no other."""
    point = jax.lax.stop_gradient(point)
    absolute = vary_like(jnp.asarray(irregular(point.shape, point.dtype, seed)), point)
    size = jnp.where(jnp.isfinite(point) & (point != 0), abs(point), 1)
    return jnp.stack([absolute, absolute * size])
