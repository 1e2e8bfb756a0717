"""Reads the entries of a linear map J from coloured products, and checks that there are no others.

An entry outside the pattern is lost, or added to one of its row and colour. Either way the matrix
A that was read differs from J on irregular vectors v. Rounding makes them differ too, and by far
more than `eps |A| |v|` where terms cancel inside J, as in the derivative of a saturated tanh. So
that noise is measured, row by row, on *controls*: mixtures of these and the colours, whose products
follow from theirs by linearity whatever the pattern is.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._jacobian.colouring import colouring
from jax_sla._native.batches import vary_like
from jax_sla._sparse.linear_map import VectorFunction
from jax_sla._sparse.matrix import SparseMatrix
from jax_sla._sparse.pattern import Pattern

# One v hides an entry if it is almost equal at two columns of a colour.
_IRREGULAR = 2
# One control understates a row's noise by the margin about once in as many tries. All must do so
# for a false alarm.
_CONTROLS = 3
_MARGIN = 512


class Products(NamedTuple):
    """All that is known of J. It is linear in J."""

    forward: jax.Array  # [products, m]: with each colour, then each v, then each control
    backward: jax.Array  # [colours of long rows, n]


def irregular(shape: tuple[int, ...], dtype: Any, seed: int = 0) -> np.ndarray:
    """Fixed numbers of magnitude 1 to 2, with no order in their signs or phases."""
    size, turn = np.moveaxis(np.random.default_rng(seed).random((*shape, 2)), -1, 0)
    is_complex = jnp.issubdtype(dtype, jnp.complexfloating)
    direction = np.exp(2j * np.pi * turn) if is_complex else np.where(turn < 0.5, -1, 1)
    return np.asarray((1 + size) * direction, dtype)


def coloured_products(linear: VectorFunction, like: jax.Array, pattern: Pattern) -> Products:
    """Applies a map on vectors of the type of `like`."""
    forward = jax.vmap(linear)(vary_like(_probes(pattern, like.dtype), like))
    of_row = colouring(pattern).of_row
    if of_row.max() < 0:
        return Products(forward, jnp.zeros((0, len(like)), forward.dtype))
    transpose = jax.vmap(jax.vjp(linear, jnp.zeros_like(like))[1])
    seeds = vary_like(_seeds(of_row, forward.dtype), forward)
    (backward,) = transpose(seeds)
    if jnp.iscomplexobj(forward) and not jnp.iscomplexobj(like):  # that was only the real part
        backward = backward - 1j * transpose(1j * seeds)[0]
    return Products(forward, backward.astype(forward.dtype))


@functools.partial(jax.jit, static_argnames="pattern")
def read_values(products: Products, pattern: Pattern) -> jax.Array:
    """The value of each entry. The first at a position takes it all."""
    of_column, of_row, repeats = colouring(pattern)
    row, col = pattern.row, pattern.col
    values = products.forward[of_column[col], row]
    if len(long := np.flatnonzero(of_row[row] >= 0)):
        values = values.at[long].set(products.backward[of_row[row[long]], col[long]])
    return jnp.where(repeats, 0, values) if repeats.any() else values


@functools.partial(jax.jit, static_argnames=("pattern", "dtype"))
def missed_row(products: Products, pattern: Pattern, dtype: np.dtype) -> jax.Array:
    """The first row in which J, on vectors of `dtype`, has an entry outside the pattern, or -1."""
    products = jax.lax.stop_gradient(products)
    values = read_values(products, pattern)
    basis, controls = products.forward[:-_CONTROLS], products.forward[-_CONTROLS:]
    noise = abs(controls - _mixtures(basis)).max(axis=0)
    v = irregular((_IRREGULAR, pattern.shape[1]), dtype).T
    error = abs(basis[-_IRREGULAR:].T - SparseMatrix(pattern, values) @ v).max(axis=1)
    size = SparseMatrix(pattern, abs(values)) @ abs(v).max(axis=1)
    limits = jnp.finfo(values.dtype)
    is_explained = error <= _MARGIN * (noise + limits.eps * size + limits.tiny)
    # A row that is not finite speaks for itself.
    is_missed = ~is_explained & jnp.isfinite(size)
    return jnp.where(is_missed.any(), is_missed.argmax(), -1).astype(np.int32)


@functools.partial(jax.jit, static_argnames=("pattern", "dtype"))
def _probes(pattern: Pattern, dtype: np.dtype) -> jax.Array:
    seeds = _seeds(colouring(pattern).of_column, dtype)
    basis = jnp.concatenate([seeds, irregular((_IRREGULAR, pattern.shape[1]), dtype)])
    return jnp.concatenate([basis, _mixtures(basis)])


def _seeds(colours: np.ndarray, dtype: np.dtype) -> jax.Array:
    """Ones where each colour is. The barrier keeps XLA from storing them all as a constant."""
    each = np.arange(colours.max() + 1, dtype=colours.dtype)[:, None]
    return (jax.lax.optimization_barrier(jnp.asarray(colours)) == each).astype(dtype)


def _mixtures(basis: jax.Array) -> jax.Array:
    weights = irregular((_CONTROLS, len(basis)), np.float32).astype(basis.dtype)
    return jnp.matmul(weights, basis, precision="highest")
