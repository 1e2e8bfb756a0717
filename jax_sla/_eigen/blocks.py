"""Dense algebra on a block: an array `[p, n]` with a vector in each row.

Small matrices are indexed as in the textbooks, where the vectors are the columns of `X`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import magnitude
from jax_sla._krylov.probes import irregular
from jax_sla._native.batches import vary_like
from jax_sla._native.loops import scan

BlockFunction = Callable[[jax.Array], jax.Array]


def epsilon(like: jax.Array) -> float:
    return float(np.finfo(like.dtype).eps)


def gram(x: jax.Array, y: jax.Array) -> jax.Array:
    """`X^H Y`"""
    return jnp.matmul(x.conj(), y.T, precision="highest")


def combine(x: jax.Array, coefficients: jax.Array) -> jax.Array:
    """`X C`"""
    return jnp.matmul(coefficients.T, x, precision="highest")


def dots(x: jax.Array, y: jax.Array) -> jax.Array:
    """The real diagonal of `X^H Y`."""
    return (x.conj() * y).real.sum(-1)


def norms(x: jax.Array) -> jax.Array:
    return jnp.sqrt(dots(x, x))


def peaks(x: jax.Array) -> jax.Array:
    return magnitude(x).max(-1, initial=0)


def quotient(top: Any, bottom: jax.Array) -> jax.Array:
    """0 where the divisor is."""
    return jnp.where(bottom == 0, 0, top / jnp.where(bottom == 0, 1, bottom))


def only(mask: jax.Array, x: jax.Array) -> jax.Array:
    """The block with zeros for the other vectors."""
    return jnp.where(mask[:, None], x, 0)


def irregular_block(shape: tuple[int, ...], like: jax.Array, salt: Any = 0) -> jax.Array:
    return irregular(shape[0] * shape[1], like, salt).reshape(shape)


def orthonormal_coefficients(g: jax.Array, floor: Any = 0) -> jax.Array:
    """`C` with `C^H G C = I`, by Gram-Schmidt in the given order.

    A column is zero if its vector depends on the earlier ones, or its square is below `floor`.
    """
    squares, index = g.diagonal().real, jnp.arange(len(g))
    unit = quotient(1, jnp.sqrt(jnp.where(squares > floor, squares, 0)))

    def step(carry: Any, i: jax.Array) -> Any:
        g, c = carry
        pivot = g[i, i].real
        scale = quotient(1, jnp.sqrt(jnp.where(pivot > 256 * epsilon(g), pivot, 0)))
        shares, own = g[i] * scale, c[:, i, None] * scale
        c = jnp.where(index == i, own, c - own * jnp.where(index > i, shares, 0))
        return g - jnp.outer(shares.conj(), shares), c

    return scan(step, (g * unit * unit[:, None], jnp.diag(unit).astype(g.dtype)), index)[1]


def orthonormalised(
    x: jax.Array, basis: jax.Array, mass: BlockFunction, mass_diagonal: Any
) -> jax.Array:
    """The part of the block outside an orthonormal basis, made orthonormal in `x^H M y`.

    Vectors that add nothing but rounding errors become zero.
    """
    eps = epsilon(x)

    def one_pass(x: jax.Array, least_share: jax.Array) -> jax.Array:
        shares = gram(basis, mass(x))
        x = x - combine(basis, shares)
        floor = least_share * dots(shares.T, shares.T) + 16 * eps * dots(x, x * mass_diagonal)
        return combine(x, orthonormal_coefficients(gram(x, mass(x)), floor))

    # A vector that the second pass shrinks again was only noise after the first.
    shares = jnp.array([(4 * eps) ** 2, 1 / 4], x.real.dtype)
    return scan(one_pass, vary_like(x * quotient(1, peaks(x))[:, None], basis), shares)


def masked_eigh(h: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The eigenpairs of a principal part of `h`, from its lower triangle, and which they are.

    They come first and ascend. The other columns are zero.
    """
    h = jnp.tril(jnp.where(mask & mask[:, None], h, 0))
    h += jnp.tril(h, -1).conj().T
    bound = 2 * abs(h).sum(-1).max()
    w, y = jnp.linalg.eigh(h + jnp.diag(jnp.where(mask, 0, jnp.where(bound > 0, bound, 1))))
    is_pair = jnp.arange(len(h)) < mask.sum()
    return jnp.where(is_pair, w, 0), jnp.where(is_pair, y, 0), is_pair


def projected(x: jax.Array, ax: jax.Array, mx: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`X^H M X` and `X^H A X`"""
    g = gram(x, mx)
    w = quotient(dots(x, ax), g.diagonal().real)
    # Through the residuals, the rounding of long sums is the same in both matrices, and cancels.
    return g, g * w + gram(x, ax - w[:, None] * mx)


def rayleigh_ritz(g: jax.Array, k: jax.Array) -> tuple[Any, Any, Any]:
    """As `masked_eigh`, for the `projected` pencil."""
    c = orthonormal_coefficients(g / 2 + g.conj().T / 2)
    w, y, is_pair = masked_eigh(c.conj().T @ (k / 2 + k.conj().T / 2) @ c, c.diagonal() != 0)
    return w, c @ y, is_pair


def phases(x: jax.Array) -> jax.Array:
    """The factors that make each vector positive at its first entry within 1% of the largest.

    The largest itself would be left to rounding in every mode of a symmetric structure.
    """
    sizes = abs(jax.lax.stop_gradient(x))
    first = jnp.argmax(sizes >= 0.99 * sizes.max(-1, keepdims=True), -1, keepdims=True)
    entry = jnp.take_along_axis(x, first, -1)
    if not jnp.iscomplexobj(x):
        return jnp.where(entry < 0, -1, 1).astype(x.dtype)
    entry = jnp.where(entry == 0, 1, entry)
    return entry.conj() / abs(entry)
