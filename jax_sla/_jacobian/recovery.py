"""Reads the entries of a linear map J from coloured products.

A few more products go with them, from which `pattern_check.py` learns where J may have others.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._jacobian.colouring import colouring
from jax_sla._matrix.analysis import once_per_pattern
from jax_sla._matrix.linear_map import VectorFunction
from jax_sla._matrix.pattern import MAX_SIZE, Pattern
from jax_sla._matrix.products import entries_at
from jax_sla._native.batches import vary_like

# One dense seed misses an entry if it is almost equal at two columns of a colour, so we use three.
_DENSE = 3
_SPARSE = 2
# One control understates a row's noise by the check's margin about once in 512 tries. A row is
# wrongly reported only if all controls do.
_CONTROLS = 3
# This keeps all seeds below 1, so that products with entries near overflow stay finite.
_SHRINK = 1 / 16


class Products(NamedTuple):
    """J times each seed. It is linear in J."""

    colours: jax.Array  # [colours of columns, m]
    dense: jax.Array  # with `dense_seeds`
    controls: jax.Array  # with `mixtures` of the two above
    sparse: jax.Array  # with the vectors of `Layout.is_in_sparse_seed`
    backward: jax.Array  # [colours of long rows, n]


class Layout(NamedTuple):
    """Where the products hold each entry. Compiled code takes it as data, and keeps no pattern."""

    indices: Any  # the pattern's rows, and then its columns
    colour: Any  # of each entry's column
    long: Any  # the entries in long rows
    row_colour: Any  # of each of those
    repeats: Any  # the entries whose position an earlier one has
    is_in_sparse_seed: Any  # [_SPARSE, n]
    is_off_pattern: Any  # for each colour and sparse seed, the rows that have none of its columns


@once_per_pattern
def layout_of(pattern: Pattern) -> Layout:
    """The layout for a pattern, which must have at least one row and one column."""
    (m, n), row, col = pattern.shape, pattern.row, pattern.col
    of_column, of_row, repeats = colouring(pattern)
    long = np.flatnonzero(of_row[row] >= 0).astype(np.int32)
    # At this density a seed is most likely to meet a given column, and none of a row's own.
    is_in_seed = np.random.default_rng(0).random((_SPARSE, n)) < 1 / (1 + pattern.nnz / m)
    is_off_pattern = np.ones((of_column.max() + 1 + _SPARSE, m), bool)
    is_off_pattern[of_column[col], row] = False
    for is_off, is_in in zip(is_off_pattern[-_SPARSE:], is_in_seed, strict=True):
        is_off[row[is_in[col]]] = False
    tables = of_column[col], long, of_row[row[long]], np.flatnonzero(repeats).astype(np.int32)
    return Layout(pattern._indices, *tables, is_in_seed, is_off_pattern)


def irregular(shape: tuple[int, ...], dtype: Any, seed: int = 0) -> np.ndarray:
    """Fixed numbers of magnitude 1 to 2, with no order in their signs or phases."""
    size, turn = np.moveaxis(np.random.default_rng(seed).random((*shape, 2)), -1, 0)
    is_complex = jnp.issubdtype(dtype, jnp.complexfloating)
    direction = np.exp(2j * np.pi * turn) if is_complex else np.where(turn < 0.5, -1, 1)
    return np.asarray((1 + size) * direction, dtype)


def dense_seeds(length: int, dtype: np.dtype) -> np.ndarray:
    return irregular((_DENSE, length), dtype) * _SHRINK


def mixtures(colours: jax.Array, dense: jax.Array) -> jax.Array:
    """Fixed linear combinations of the seeds, or the same combinations of their products."""
    weights = irregular((_CONTROLS, len(colours) + _DENSE), np.float32)
    weights[:, : len(colours)] *= _SHRINK
    basis = jnp.concatenate([colours, dense])
    return jnp.matmul(weights.astype(basis.dtype), basis, precision="highest")


def coloured_products(linear: VectorFunction, like: jax.Array, pattern: Pattern) -> Products:
    """Applies `linear`, which takes vectors such as `like`, to every seed for the pattern."""
    of_column, of_row, _ = colouring(pattern)
    colours, dense = _seeds(of_column, like.dtype), jnp.asarray(dense_seeds(len(like), like.dtype))
    is_in_seed = jnp.asarray(layout_of(pattern).is_in_sparse_seed)
    sparse = jax.lax.optimization_barrier(is_in_seed).astype(like.dtype)
    seeds = [colours, dense, mixtures(colours, dense), sparse]
    forward = jax.vmap(linear)(vary_like(jnp.concatenate(seeds), like))
    parts = jax.lax.split(forward, list(map(len, seeds)))
    return Products._make([*parts, _backward(linear, like, of_row, forward)])


def unchecked_values(linear: VectorFunction, like: jax.Array, pattern: Pattern) -> jax.Array:
    """The entries, from only the products that hold them."""
    of_column, of_row, _ = colouring(pattern)
    forward = jax.vmap(linear)(vary_like(_seeds(of_column, like.dtype), like))
    none, backward = forward[:0], _backward(linear, like, of_row, forward)
    return read_values(Products(forward, none, none, none, backward), layout_of(pattern))


def _backward(
    linear: VectorFunction, like: jax.Array, of_row: np.ndarray, forward: jax.Array
) -> jax.Array:
    """The products of the transpose, for the long rows. They have the type of `forward`."""
    if of_row.max() < 0:
        return jnp.zeros((0, len(like)), forward.dtype)
    transpose = jax.vmap(jax.vjp(linear, jnp.zeros_like(like))[1])
    rows = vary_like(_seeds(of_row, forward.dtype), forward)
    (backward,) = transpose(rows)
    if jnp.iscomplexobj(forward) and not jnp.iscomplexobj(like):  # that was only the real part
        backward = backward - 1j * transpose(1j * rows)[0]
    return backward.astype(forward.dtype)


@jax.jit
def read_values(products: Products, layout: Layout) -> jax.Array:
    """The value of each entry. Among duplicates, the first takes the whole value."""
    # The barrier keeps XLA from constant-folding work on large tables.
    layout = jax.lax.optimization_barrier(layout)
    row, col = jnp.split(layout.indices, 2)
    if products.colours.size <= MAX_SIZE:
        source = layout.colour * products.colours.shape[1] + row
        values = entries_at(source, products.colours.ravel())
    else:
        values = products.colours[layout.colour, row]
    if len(layout.long):
        values = values.at[layout.long].set(products.backward[layout.row_colour, col[layout.long]])
    return values.at[layout.repeats].set(0) if len(layout.repeats) else values


def _seeds(colours: np.ndarray, dtype: np.dtype) -> jax.Array:
    """Ones where each colour is. The barrier keeps XLA from storing them all as a constant."""
    each = np.arange(colours.max() + 1, dtype=colours.dtype)[:, None]
    return (jax.lax.optimization_barrier(jnp.asarray(colours))[None] == each).astype(dtype)
