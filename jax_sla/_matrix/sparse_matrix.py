"""A sparse matrix, or a batch of them on one pattern."""

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_dtype, as_numbers, floating_dtype, inexact_dtype
from jax_sla._arguments.narrowing import made_from, sparse_scales
from jax_sla._matrix import duplicates
from jax_sla._matrix.analysis import require_memory
from jax_sla._matrix.pattern import Pattern, check_count, check_pattern
from jax_sla._matrix.products import matvec
from jax_sla._native.batches import align, for_each
from jax_sla._solving.rank_rule import VectorLayout

if TYPE_CHECKING:
    import scipy.sparse
    from jax.experimental.sparse import BCOO


@jax.tree_util.register_pytree_with_keys_class
class SparseMatrix:
    """Values on a `Pattern`: a pytree whose only leaf is `values`.

    It supports `A @ x`, `A + B`, `A - B`, `-A`, and `s * A` and `A / s` for a scalar `s`. These
    make integer and boolean values floating, as does any sum of duplicates, so they never wrap.

    Args:
        pattern: Where the entries are.
        values: An array `[..., nnz]`, in the order of the pattern's `row` and `col`. Leading axes
            make a batch of matrices.
    """

    __slots__ = ("_pattern", "_values")
    __array_ufunc__ = None  # so that NumPy leaves `scalar * A` to us

    def __init__(self, pattern: Pattern, values: Any) -> None:
        check_pattern(pattern)
        scales = sparse_scales(pattern.row, pattern.col, pattern.shape)
        self._pattern, self._values = pattern, as_numbers("values", values, scales=scales)
        check_values(self)

    @property
    def pattern(self) -> Pattern:
        """Where the entries are."""
        return self._pattern

    @property
    def values(self) -> jax.Array:
        """The entries, `[..., nnz]`."""
        return self._values

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of one matrix, without batch axes."""
        return self.pattern.shape

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of `values`."""
        return self.values.shape[:-1]

    @property
    def dtype(self) -> np.dtype:
        """The dtype of `values`."""
        return self.values.dtype

    @property
    def T(self) -> "SparseMatrix":
        """The transpose."""
        return SparseMatrix(self.pattern.T, self.values)

    @property
    def H(self) -> "SparseMatrix":
        """The conjugate transpose."""
        return SparseMatrix(self.pattern.T, made_from(self.values.conj(), self.values))

    def __matmul__(self, x: Any) -> jax.Array:
        """The product with vectors or columns, told apart by rank as in `solve`."""
        if isinstance(x, SparseMatrix):
            raise TypeError("A @ x needs a dense x; for a product with B, use A @ (B @ x)")
        check_values(self)
        x = as_numbers("x", x)
        layout = VectorLayout.of("x", x, self.batch_shape, self.shape[1])
        dtype = floating_dtype(values=self.values, x=x)
        vectors = layout.swap(as_dtype(x, dtype))
        values = layout.share(as_dtype(self.values, dtype))
        precise = duplicates.needs_precise_products(self.pattern)
        y = matvec(self.pattern._indices, vectors, values, length=self.shape[0], precise=precise)
        return layout.swap(y)

    def _with(self, values: jax.Array) -> "SparseMatrix":
        return SparseMatrix(self.pattern, made_from(values, self.values))

    def __mul__(self, scalar: Any) -> "SparseMatrix":
        return self._with(operator.mul(*_inexact(self.values, _checked_scalar(scalar))))

    __rmul__ = __mul__

    def __truediv__(self, scalar: Any) -> "SparseMatrix":
        return self._with(operator.truediv(*_inexact(self.values, _checked_scalar(scalar))))

    def __neg__(self) -> "SparseMatrix":
        return self._with(operator.neg(*_inexact(self.values)))

    def __add__(self, other: "SparseMatrix") -> "SparseMatrix":
        """The sum. If the patterns differ, it has the entries of `self` and then of `other`."""
        return self._plus(other, operator.pos)

    def __sub__(self, other: "SparseMatrix") -> "SparseMatrix":
        return self._plus(other, operator.neg)

    def _plus(self, other: "SparseMatrix", signed: Callable[[Any], Any]) -> "SparseMatrix":
        if not isinstance(other, SparseMatrix):
            return NotImplemented
        if other.shape != self.shape:
            raise ValueError(f"cannot add matrices of shapes {self.shape} and {other.shape}")
        try:
            jnp.broadcast_shapes(self.batch_shape, other.batch_shape)
        except ValueError:
            raise ValueError(
                f"batch shapes {self.batch_shape} and {other.batch_shape} do not broadcast"
            ) from None
        ours, theirs = self.pattern, other.pattern
        first, second = align(_inexact(self.values, other.values), vectors=2)
        if ours == theirs:
            pattern, values = ours, first + signed(second)
        else:
            pattern = Pattern(np.r_[ours.row, theirs.row], np.r_[ours.col, theirs.col], self.shape)
            values = jnp.concatenate([first, signed(second)], axis=-1)
        return SparseMatrix(pattern, made_from(values, self.values, other.values))

    def diagonal(self) -> jax.Array:
        """The main diagonal, `[..., min(shape)]`."""
        return band(self, 0)

    def todense(self) -> jax.Array:
        """The dense matrices, `[..., m, n]`."""
        check_values(self)
        row, col, values = duplicates.merged(self.pattern, self.values)
        size = math.prod(self.shape) * values.itemsize
        require_memory(f"a dense matrix of shape {self.shape}", size)

        def scatter(values: jax.Array) -> jax.Array:
            return jnp.zeros(self.shape, values.dtype).at[row, col].add(values)

        # A vmap, unlike a batched scatter, knows how its result is sharded.
        return made_from(for_each(scatter, len(self.batch_shape))(values), self.values)

    def to_scipy(self) -> "scipy.sparse.csr_array":
        """A SciPy copy of one concrete matrix, with duplicates summed."""
        import scipy.sparse

        if self.batch_shape:
            raise ValueError(
                f"SciPy holds one matrix, but values has batch shape {self.batch_shape}; "
                "pick one with SparseMatrix(A.pattern, A.values[i])"
            )
        require_memory(f"a SciPy matrix of {self.shape[0]} rows", 4 * self.shape[0])
        with jax.ensure_compile_time_eval():
            row, col, values = duplicates.merged(self.pattern, self.values)
        return scipy.sparse.csr_array((np.array(values), (row, col)), shape=self.shape)

    def to_bcoo(self) -> "BCOO":
        """The same entries as a `BCOO`, whose batch members share their indices."""
        from jax.experimental.sparse import BCOO

        indices = np.stack([self.pattern.row, self.pattern.col], axis=-1)
        with jax.ensure_compile_time_eval():  # so that they stay concrete inside jit
            shared = jnp.asarray(indices.reshape((1,) * len(self.batch_shape) + indices.shape))
        # A BCOO would add up duplicates in their own dtype.
        is_summed = duplicates.has_duplicates(self.pattern)
        values = _inexact(self.values)[0] if is_summed else self.values
        return BCOO((values, shared), shape=(*self.batch_shape, *self.shape))

    def __repr__(self) -> str:
        leaf = self.values  # JAX may have put a placeholder there
        is_array = hasattr(leaf, "dtype")
        shown = f"{leaf.dtype}[{','.join(map(str, leaf.shape))}]" if is_array else repr(leaf)
        return f"SparseMatrix({self.pattern}, values={shown})"

    def tree_flatten_with_keys(self) -> tuple[Any, Pattern]:
        return ((jax.tree_util.GetAttrKey("values"), self._values),), self._pattern

    @classmethod
    def tree_unflatten(cls, pattern: Pattern, leaves: Any) -> "SparseMatrix":
        # JAX also fills pytrees with placeholders, so leaves are checked where they are used.
        matrix = object.__new__(cls)
        matrix._pattern, (matrix._values,) = pattern, leaves
        return matrix


def check_values(matrix: SparseMatrix) -> None:
    """Raises `ValueError` unless there is a value for each entry of the pattern."""
    check_count(matrix.values, matrix.pattern.nnz)


def band(matrix: SparseMatrix, offset: int) -> jax.Array:
    """The diagonal that lies `offset` columns to the right of the main one."""
    check_values(matrix)
    (m, n), row, col = matrix.shape, matrix.pattern.row, matrix.pattern.col
    length = max(min(m + min(offset, 0), n - max(offset, 0)), 0)
    values = as_dtype(matrix.values, floating_dtype(values=matrix.values))
    on = np.flatnonzero(col - row == offset)
    return duplicates.sum_into(np.minimum(row[on], col[on]), values[..., on], length)


def _inexact(*operands: Any) -> list[Any]:
    """The operands, with integers in the floating dtype that they all promote to."""
    dtype = inexact_dtype(*operands)
    is_exact = [not jnp.issubdtype(jnp.result_type(each), jnp.inexact) for each in operands]
    return [as_dtype(x, dtype) if exact else x for x, exact in zip(operands, is_exact, strict=True)]


def _checked_scalar(scalar: Any) -> Any:
    if isinstance(scalar, int | float | complex):  # it stays weakly typed
        return scalar if isinstance(scalar, float | complex) else float(scalar)
    array = as_numbers("the factor of a SparseMatrix", scalar)
    if array.ndim:
        raise ValueError(
            f"a SparseMatrix is scaled by a scalar, not by shape {array.shape}; use A @ x for a "
            "product, or jax.vmap for one scalar per matrix"
        )
    return array
