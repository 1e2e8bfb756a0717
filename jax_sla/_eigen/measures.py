"""The passes over a block that its review needs. On a CPU each is one native call."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._eigen.blocks import combine, dots, gram, norms, only, peaks, projected, quotient
from jax_sla._eigen.pencil import Matrices, Pencil
from jax_sla._matrix.linear_map import over_batch
from jax_sla._matrix.products import sorted_lines
from jax_sla._native.ffi_lowering import CpuHandler
from jax_sla._native.implementation import Call, lower_by_choice
from jax_sla._native.jax_lowering import PlainJax
from jax_sla._native.primitive import NO_TABLE, BatchedPrimitive


def projection(matrices: Matrices, x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`X^H M X`, `X^H A X`, and the `noise` of each vector."""
    g, k, noise = _measured(_projection_p, matrices, x, x[:0], jnp.zeros(0, bool))
    return g.reshape(len(x), -1), k.reshape(len(x), -1), noise


def ritz_residuals(
    matrices: Matrices, x: jax.Array, y: jax.Array, is_pair: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`X Y`, and the true residuals of those vectors that are pairs.

    The rows of the last result are the Rayleigh quotients, and the norms of residuals and of `M x`.
    """
    new, r, sizes = _measured(_residuals_p, matrices, x, y, is_pair)
    return new.reshape(x.shape), r.reshape(x.shape), jnp.where(is_pair, sizes.reshape(3, -1), 0)


def correction_sizes(
    matrices: Matrices, x: jax.Array, d: jax.Array, is_pair: jax.Array
) -> jax.Array:
    """The size of each correction outside the pairs, relative to its vector."""
    return _measured(_corrections_p, matrices, x, d, is_pair)[2]


def _projection(matrices: Matrices, x: jax.Array, *_: Any) -> Sequence[jax.Array]:
    return *projected(x, matrices.a(x, True), matrices.m(x, True)), matrices.noise(x)


def _residuals(matrices: Matrices, x: jax.Array, y: jax.Array, is_pair: Any) -> Sequence[jax.Array]:
    x = combine(x, y.reshape(len(x), -1))
    ax, mx = matrices.a(x, True), matrices.m(x, True)
    w = quotient(dots(x, ax), dots(x, mx))
    r = only(is_pair, ax - w[:, None] * mx)
    return x, r, jnp.stack([w, norms(r), norms(mx)])


def _corrections(
    matrices: Matrices, x: jax.Array, d: jax.Array, is_pair: Any
) -> Sequence[jax.Array]:
    d = d.reshape(x.shape)
    d -= combine(x, only(is_pair, gram(x, matrices.m(d))))
    # The second measure sees the unknowns that have no mass.
    sizes = jnp.maximum(jnp.sqrt(abs(dots(d, matrices.m(d)))), quotient(peaks(d), peaks(x)))
    return x[:0], x[:0], sizes


def _measured(
    primitive: BatchedPrimitive, matrices: Matrices, x: jax.Array, second: jax.Array, is_pair: Any
) -> list[jax.Array]:
    pencil = matrices.pencil
    tables = (sorted_lines(each, False) if each else NO_TABLE for each in (pencil.a, pencil.m))
    values = matrices.a_values, matrices.m_values if pencil.m else x[0, :0]
    arrays = x.ravel(), second.ravel(), is_pair, *values
    return primitive(*tables, *arrays, pencil=pencil, width=len(x))


class _Kernel(CpuHandler[Call]):
    def attributes(self, call: Call) -> dict[str, Any]:
        return {"width": np.int64(call.params["width"])}


def _measure(
    name: str, plain: Callable[..., Sequence[jax.Array]], lengths: Callable[[int, int], Any]
) -> BatchedPrimitive:
    """Its results are two arrays and some real sizes, with `lengths(width, n)` of each kind."""

    def result_types(x: Any, *_: Any, pencil: Pencil, width: int) -> list[Any]:
        length, sizes = lengths(width, pencil.n)
        return [(length, x.dtype), (length, x.dtype), (sizes, np.finfo(x.dtype).dtype)]

    def in_jax(_: Any, __: Any, *arrays: jax.Array, pencil: Pencil, width: int) -> Any:
        def one(x: jax.Array, second: Any, is_pair: Any, a: Any, m: Any) -> list[jax.Array]:
            matrices = Matrices(pencil, a, m if pencil.m else None, x)
            return list(map(jnp.ravel, plain(matrices, x.reshape(width, -1), second, is_pair)))

        return over_batch(one, *arrays)

    primitive = BatchedPrimitive(f"jax_sla_block_{name}", result_types, tables=2, vectors=5)
    lower_by_choice(primitive, [_Kernel(), PlainJax(in_jax)])
    return primitive


_projection_p = _measure("projection", _projection, lambda p, n: (p * p, p))
_residuals_p = _measure("residuals", _residuals, lambda p, n: (p * n, 3 * p))
_corrections_p = _measure("corrections", _corrections, lambda p, n: (0, p))
