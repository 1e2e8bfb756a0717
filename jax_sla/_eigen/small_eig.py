"""The eigenpairs of a small complex matrix, on every platform."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jax_sla._eigen.blocks import epsilon, quotient
from jax_sla._native.loops import while_loop

_MOST_STEPS_FOR_EACH = 40


def small_eig(h: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The values, and unit vectors as columns. JAX has its own routine only on some devices."""
    return jax.lax.platform_dependent(
        h, cpu=lambda h: tuple(jnp.linalg.eig(h)), default=by_qr_iteration
    )


def by_qr_iteration(h: jax.Array) -> tuple[jax.Array, jax.Array]:
    index, identity = jnp.arange(len(h)), jnp.eye(len(h), dtype=h.dtype)
    small = epsilon(h) * jnp.maximum(jnp.linalg.norm(h), epsilon(h))

    def step(t: jax.Array, z: jax.Array, last: jax.Array, steps: jax.Array) -> Any:
        """Rows after `last` are already triangular."""
        a, b, c, d = t[last - 1, last - 1], t[last - 1, last], t[last, last - 1], t[last, last]
        half = (a - d) / 2
        root = jnp.sqrt(half**2 + b * c)
        # Wilkinson's shift. Now and then another breaks the cycles that a symmetry can cause.
        shift = d - quotient(b * c, half + jnp.where((half.conj() * root).real < 0, -root, root))
        is_open = (index <= last) & (index <= last)[:, None]
        is_left = (index < last) & (index == last)[:, None]
        shift += (steps % 8 == 7) * (0.6 + 0.4j) * jnp.linalg.norm(jnp.where(is_left, t, 0))
        q = jnp.linalg.qr(jnp.where(is_open, t - shift * identity, identity))[0]
        t = q.conj().T @ t @ q
        is_settled = ~(jnp.linalg.norm(jnp.where(is_left, t, 0)) > small) | (
            steps >= _MOST_STEPS_FOR_EACH
        )
        return (
            jnp.where(is_left & is_settled, 0, t),
            z @ q,
            last - is_settled,
            (steps + 1) * ~is_settled,
        )

    start = h, identity, jnp.int32(len(h) - 1), jnp.int32(0)
    t, z, *_ = while_loop(lambda _, __, last, ___: last > 0, step, start)

    def vector(j: jax.Array) -> jax.Array:
        pivots = t.diagonal() - t[j, j]
        pivots = jnp.where(index >= j, 1, jnp.where(abs(pivots) < small, small, pivots))
        system = jnp.where(index[:, None] < j, jnp.triu(t, 1), 0) + jnp.diag(pivots)
        return solve_triangular(system, identity[j])

    y = z @ jax.vmap(vector, out_axes=1)(index)
    return t.diagonal(), y / jnp.linalg.norm(y, axis=0)
