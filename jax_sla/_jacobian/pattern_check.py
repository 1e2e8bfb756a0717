"""Checks that a linear map J has no entry outside its pattern.

Such an entry is lost, or added to one of its row and colour. Either way the matrix A that was read
differs from J on irregular vectors v. Rounding makes them differ too, and by far more than
`eps |A| |v|` where terms cancel inside J, as in the derivative of a saturated tanh. So that noise
is measured on *controls*: seeds whose products follow from others by linearity, whatever the
pattern is.

1. A row whose difference is far above its noise has a missing entry.
2. A smaller entry hides behind the rounding of the row's own terms. So the most suspect rows are
   tried again with a seed that is zero on their own columns. That product is zero, or noise, unless
   an entry is missing, however small the entry is.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import peak
from jax_sla._jacobian import recovery
from jax_sla._jacobian.recovery import Layout, Products, irregular
from jax_sla._matrix.linear_map import VectorFunction
from jax_sla._matrix.products import matvec
from jax_sla._native.batches import vary_like

_MARGIN = 512
# The second step has two controls, which are multiples of its seed, and a wider margin.
_MULTIPLES, _WIDE_MARGIN = np.array([1, 0.7390851, -0.5671433]), 8192
# Assembly in double precision leaves entries of this relative size where exact ones cancel.
_NEGLIGIBLE = 16 * float(np.finfo(np.float64).eps)


def missed_row(
    linear: VectorFunction, like: jax.Array, products: Products, layout: Layout
) -> jax.Array:
    """A row in which J has an entry outside the pattern, or -1. `linear` applies J."""
    products = jax.lax.stop_gradient(products)
    certain, suspects, floors = _compare(products, layout, like.dtype)
    seeds = vary_like(_seeds_off_rows(suspects, layout, like.dtype), like)
    found = jax.lax.stop_gradient(jax.vmap(linear)(seeds))
    return _confirm(found, certain, suspects, floors)


@functools.partial(jax.jit, static_argnames="dtype")
def _compare(products: Products, layout: Layout, dtype: np.dtype) -> tuple[jax.Array, ...]:
    """The first step: a certain row or -1, the suspect rows, and what is negligible in those."""
    values, m = recovery.read_values(products, layout), products.dense.shape[1]
    v = recovery.dense_seeds(products.backward.shape[1], dtype)
    expected = matvec(layout.indices, jnp.asarray(v, values.dtype), values, length=m)
    error = peak(products.dense - expected, 0)
    noise = peak(products.controls - recovery.mixtures(products.colours, products.dense), 0)
    size = matvec(layout.indices, jnp.asarray(abs(v).max(0), error.dtype), abs(values), length=m)
    limits = jnp.finfo(values.dtype)
    rounding = noise + limits.eps * size + limits.tiny

    # A row that is not finite is not reported, since its values already show that.
    is_missed = (error / rounding > _MARGIN) & jnp.isfinite(error)
    off_pattern = abs(jnp.concatenate([products.colours, products.sparse]))
    stray = jnp.where(layout.is_off_pattern, off_pattern, 0).max(0)
    ratios = jnp.stack([error / rounding, stray / rounding])
    suspects = jnp.where(jnp.isfinite(ratios), ratios, 0).argmax(1)
    certain = jnp.where(is_missed.any(), is_missed.argmax(), -1)
    return certain, suspects, _NEGLIGIBLE * size[suspects] + _WIDE_MARGIN * limits.tiny


@functools.partial(jax.jit, static_argnames="dtype")
def _seeds_off_rows(rows: jax.Array, layout: Layout, dtype: np.dtype) -> jax.Array:
    """For each row, multiples of an irregular vector that is zero on the row's own columns."""
    m, n = layout.is_off_pattern.shape[1], layout.is_in_sparse_seed.shape[1]
    chosen = (jnp.arange(m, dtype=rows.dtype)[None] == rows[:, None]).astype(np.float32)
    ones = jnp.ones(len(layout.colour), np.float32)
    is_own = matvec(layout.indices, chosen, ones, length=n, transpose=True) > 0
    seeds = jnp.where(is_own, 0, irregular((1, n), dtype, seed=1) / 2)
    return (seeds[:, None] * _MULTIPLES.astype(dtype)[None, :, None]).reshape(-1, n)


@jax.jit
def _confirm(
    found: jax.Array, certain: jax.Array, suspects: jax.Array, floors: jax.Array
) -> jax.Array:
    """The second step: a row that was certain or is now confirmed, or -1."""
    by_suspect = found.reshape(len(suspects), len(_MULTIPLES), -1)
    own = by_suspect[np.arange(len(suspects)), :, suspects]
    noise = peak(own - own[:, :1] * _MULTIPLES.astype(own.dtype)[None], 1)
    is_missed = abs(own[:, 0]) > _WIDE_MARGIN * noise + floors
    confirmed = jnp.where(is_missed.any(), suspects[is_missed.argmax()], -1)
    return jnp.where(certain >= 0, certain, confirmed).astype(np.int32)
