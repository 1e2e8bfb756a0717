"""Plain JAX that depends on its operands as a primitive does, for primitives without a rule.

Only the dependence counts. Where a stand-in adds values that the primitive multiplies, a stored
zero of a sparse matrix stays an entry.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.sparse import csr_array

from jax_sla._jacobian.dependence.values import Known, Value
from jax_sla._matrix.analysis import require_entries
from jax_sla._matrix.compressed_rows import rows_of
from jax_sla._matrix.pattern import ranks

StandIn = Callable[..., Any]

# JAX defines these by plain JAX. Some also give indices, which a later product needs.
JAX_SPARSE = """
    bcoo_dot_general_sampled bcoo_extract bcoo_sort_indices bcoo_todense bcoo_transpose
    bcsr_extract bcsr_todense
""".split()  # noqa: SIM905


def stand_in(eqn: Any, operands: Sequence[Value]) -> StandIn | None:
    """A function of the equation's operands, if there is one."""
    name, params = eqn.primitive.name, eqn.params
    if name in JAX_SPARSE:
        return functools.partial(eqn.primitive.impl, **params)
    if name == "jax_sla_sparse_product":
        tables = [table.array for table in operands[:3] if isinstance(table, Known)]
        return functools.partial(_sparse_product, tables, **params) if len(tables) == 3 else None
    return functools.partial(_BY_NAME[name], **params) if name in _BY_NAME else None


def _by_rows(x: Any, width: int) -> Any:
    return x.reshape(*x.shape[:-1], x.shape[-1] // width, width)


def _matvec(
    indices: Any, x: Any, values: Any, *, length: int, transpose: bool, width: int, **others: Any
) -> Any:
    pattern = others["pattern"]
    row, col = ((pattern.row, pattern.col) if pattern else jnp.split(indices, 2))[
        :: -1 if transpose else 1
    ]
    y = jnp.zeros((*x.shape[:-1], length), x.dtype)
    terms = values[..., None] + _by_rows(x, width)[..., col, :]
    return _by_rows(y, width).at[..., row, :].add(terms).reshape(y.shape)


def _sampled_outer(indices: Any, y: Any, x: Any, *, width: int, **_: Any) -> Any:
    row, col = jnp.split(indices, 2)
    return (_by_rows(y, width)[..., row, :] + _by_rows(x, width)[..., col, :]).sum(-1)


def _sparse_product(tables: Sequence[np.ndarray], *operands: Any, sizes: Any, wanted: int) -> Any:
    """Lists the entries of A, B and C in each term of `C = A B`."""
    require_entries("the pattern", sizes.terms)

    def compressed(table: np.ndarray, count: int, width: int) -> csr_array:
        starts, columns = np.split(table, [len(table) - count])
        return csr_array((np.ones(count, bool), columns, starts), (len(starts) - 1, width))

    b, c = (compressed(tables[k], sizes.entries[k], sizes.columns) for k in (1, 2))
    a = compressed(tables[0], sizes.entries[0], b.shape[0])
    counts = np.diff(b.indptr)[a.indices]
    in_a = np.repeat(np.arange(a.nnz), counts)
    in_b = np.repeat(b.indptr[a.indices], counts) + ranks(counts)
    width = np.int64(sizes.columns)
    keys = rows_of(a)[in_a] * width + b.indices[in_b]
    places = [in_a, in_b, np.searchsorted(rows_of(c) * width + c.indices, keys)]
    target, (first, second) = places.pop(wanted), operands[3:]
    terms = first[..., places[0]] + second[..., places[1]]
    return (
        jnp.zeros((*terms.shape[:-1], sizes.entries[wanted]), terms.dtype)
        .at[..., target]
        .add(terms)
    )


def _bcoo_product(
    data: Any, indices: Any, dense: Any, *, dimension_numbers: Any, lhs_spinfo: Any, **_: Any
) -> Any:
    """Gives each stored number its place on every axis, whether that is batch, sparse or dense."""
    (summed, dense_summed), (batch, dense_batch) = dimension_numbers
    shape, lead = lhs_spinfo.shape, indices.ndim - 2
    data = jnp.broadcast_to(data, (*shape[:lead], *data.shape[lead:]))
    places = list(jnp.indices(data.shape, indices.dtype))
    stored = jnp.expand_dims(jnp.moveaxis(indices, -1, 0), range(lead + 2, data.ndim + 1))
    places[lead : lead + 1] = [jnp.broadcast_to(each, data.shape) for each in stored]
    kept = [*batch, *(axis for axis in range(len(shape)) if axis not in (*batch, *summed))]
    shared, first = (*dense_batch, *dense_summed), jnp.zeros(data.size, indices.dtype)
    dense = jnp.moveaxis(dense, shared, range(len(shared)))[None]
    factors = dense.at[first, *(places[axis].ravel() for axis in (*batch, *summed))].get(
        mode="fill"
    )
    terms = factors + jnp.expand_dims(data.ravel(), range(1, factors.ndim))
    total = jnp.zeros((1, *(shape[axis] for axis in kept), *terms.shape[1:]), terms.dtype)
    return total.at[first, *(places[axis].ravel() for axis in kept)].add(terms, mode="drop")[0]


def _bcsr_product(data: Any, col: Any, starts: Any, dense: Any, **params: Any) -> Any:
    def rows(starts: Any) -> Any:
        return jnp.zeros(col.shape[-1], col.dtype).at[starts[1:]].add(1).cumsum(dtype=col.dtype)

    row = jnp.vectorize(rows, signature="(m)->(k)")(starts)
    return _bcoo_product(data, jnp.stack(jnp.broadcast_arrays(row, col), -1), dense, **params)


def _windows(
    array: Any,
    *,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
    **_: Any,
) -> Any:
    """For windows over the last axes, with one more axis for the elements of each window."""
    rank = len(window_dimensions)
    lead, ones = array.shape[: array.ndim - rank], [1] * rank
    gaps = [(*ends, step - 1) for ends, step in zip(padding, base_dilation or ones, strict=True)]
    padded = lax.pad(array, np.zeros((), array.dtype), [(0, 0, 0)] * len(lead) + gaps)
    places = np.zeros((1, 1), np.int64)  # in the padded array, for each window and each element
    counts = []
    for size, width, stride, step in zip(
        padded.shape[len(lead) :],
        window_dimensions,
        window_strides,
        window_dilation or ones,
        strict=True,
    ):
        own = np.arange(0, size - step * (width - 1), stride)[:, None] + step * np.arange(width)
        require_entries("the pattern", math.prod(lead) * places.size * own.size)
        places = size * places[:, None, :, None] + own[None, :, None, :]
        places = places.reshape(math.prod(places.shape[:2]), math.prod(places.shape[2:]))
        counts.append(len(own))
    return padded.reshape(*lead, -1)[..., places].reshape(*lead, *counts, places.shape[1])


def _window_sums(array: Any, *_: Any, **params: Any) -> Any:
    return _windows(array, **params).sum(-1)


def _spread_over_windows(source: Any, operand: Any, **params: Any) -> Any:
    return jax.linear_transpose(functools.partial(_window_sums, **params), operand)(source)


def _convolution(
    image: Any,
    kernel: Any,
    *,
    dimension_numbers: Any,
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    feature_group_count: int,
    batch_group_count: int,
    **params: Any,
) -> Any:
    image_axes, kernel_axes, result_axes = dimension_numbers
    kernel = kernel.transpose(kernel_axes)
    windows = _windows(
        image.transpose(image_axes),
        window_dimensions=kernel.shape[2:],
        base_dilation=lhs_dilation,
        window_dilation=rhs_dilation,
        **params,
    )
    (outputs, features), places = kernel.shape[:2], windows.shape[2:-1]
    # At most one of the two counts of groups is above 1.
    groups, batch = batch_group_count * feature_group_count, len(windows) // batch_group_count
    rest = features, math.prod(places), windows.shape[-1]
    windows = windows.reshape(batch_group_count, batch, feature_group_count, *rest)
    windows = windows.swapaxes(0, 1).reshape(batch, groups, *rest)
    result = jnp.einsum("bgfpk,gofk->bgop", windows, kernel.reshape(groups, -1, features, rest[2]))
    return result.reshape(batch, outputs, *places).transpose(tuple(np.argsort(result_axes)))


_BY_NAME: dict[str, StandIn] = {
    "bcoo_dot_general": _bcoo_product,
    "bcsr_dot_general": _bcsr_product,
    "conv_general_dilated": _convolution,
    "jax_sla_matvec": _matvec,
    "jax_sla_sampled_outer": _sampled_outer,
    "reduce_window_sum": _window_sums,
    "select_and_gather_add": _window_sums,
    "select_and_scatter_add": _spread_over_windows,
}
