"""A sparse matrix, or a batch of them on one pattern."""

import math
import operator
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_count, as_dtype, as_numbers, floating_dtype, inexact_dtype
from jax_sla._arguments.narrowing import made_from, sparse_scales
from jax_sla._matrix import algebra, duplicates
from jax_sla._matrix.analysis import require_memory
from jax_sla._matrix.convert import as_pattern, is_sparse, pattern_and_values
from jax_sla._matrix.pattern import Pattern, check_count
from jax_sla._matrix.products import matvec, times_columns
from jax_sla._matrix.selection import picked, selection, selectors_of
from jax_sla._native.batches import for_each
from jax_sla._solving.rank_rule import VectorLayout

if TYPE_CHECKING:
    import scipy.sparse
    from jax.experimental.sparse import BCOO


@jax.tree_util.register_pytree_with_keys_class
class SparseMatrix:
    """Values on a `Pattern`: a pytree whose only leaf is `values`.

    It supports `A @ x`, `x @ A`, `A @ B`, `A + B`, `A - B`, `-A`, and `s * A` and `A / s` for a
    scalar `s`. These make integer and boolean values floating, as does any sum of duplicates, so
    they never wrap. `A[rows]` and `A[:, cols]` take slices, masks and concrete integers.

    Args:
        pattern: Where the entries are: a `Pattern`, or a matrix that has it.
        values: An array `[..., nnz]`, in the order of the pattern's `row` and `col`. Leading axes
            make a batch of matrices.
    """

    __slots__ = ("_pattern", "_values")
    __array_ufunc__ = None  # so that NumPy leaves `scalar * A` to us
    __iter__ = None  # or Python would iterate by `__getitem__`

    def __init__(self, pattern: Any, values: Any) -> None:
        pattern = as_pattern(pattern)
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
    def nnz(self) -> int:
        """The number of stored entries in one matrix, duplicates included."""
        return self.pattern.nnz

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
        return self.T.conj()

    def conj(self) -> "SparseMatrix":
        """The complex conjugate."""
        return self._with(self.values.conj())

    def astype(self, dtype: Any) -> "SparseMatrix":
        """The same entries, with their values converted."""
        return self._with(self.values.astype(dtype))

    def coalesce(self) -> "SparseMatrix":
        """The same matrix with its duplicates summed, and its entries sorted by row and column."""
        return made_of(duplicates.coalesced(*parts_of(self)), self)

    def __getitem__(self, key: Any) -> Any:
        """A submatrix. `A[i, j]`, for two integers, is the value there."""
        pattern, values = parts_of(self)
        for axis, lines in enumerate(selectors_of(key, self.shape)):
            if lines is not None:
                pattern, source = selection(pattern, lines, axis)
                values = picked(values, source)
        part = SparseMatrix(pattern, values)
        is_entry = isinstance(key, tuple) and any(map(jnp.isscalar, key))
        return part.sum() if is_entry else part

    def __matmul__(self, x: Any) -> Any:
        """The product with a sparse matrix, or with vectors or columns as `solve` reads them."""
        if isinstance(x, SparseMatrix) or is_sparse(x):
            other = as_sparse(x)
            return made_of(algebra.product(parts_of(self), parts_of(other)), self, other)
        check_values(self)
        x = as_numbers("x", x)
        layout = VectorLayout.of("x", x, self.batch_shape, self.shape[1])
        dtype = floating_dtype(values=self.values, x=x)
        x, values, pattern = as_dtype(x, dtype), as_dtype(self.values, dtype), self.pattern
        precise = duplicates.needs_precise_products(pattern)
        is_fixed_width = isinstance(x.shape[-1], int) and x.shape[-1] > 0
        # On a mesh the columns are a batch axis instead, so that they can stay sharded.
        if layout.has_columns and is_fixed_width and jax.typeof(x).sharding.mesh.empty:
            return times_columns(pattern, x, values, precise)
        options: dict[str, Any] = {"length": self.shape[0], "precise": precise, "pattern": pattern}
        return layout.swap(
            matvec(pattern._indices, layout.swap(x), layout.share(values), **options)
        )

    def __rmatmul__(self, x: Any) -> Any:
        """The product with a sparse matrix, vectors `[..., m]` or rows `[..., k, m]`."""
        if is_sparse(x):
            return as_sparse(x) @ self
        x = as_numbers("x", x)
        if x.shape[-1:] != self.shape[:1]:
            raise ValueError(
                f"x has shape {x.shape}, but in x @ A it must be [..., {self.shape[0]}]"
            )
        return (self.T @ x.mT).mT if x.ndim == len(self.batch_shape) + 2 else self.T @ x

    def matvec(self, x: Any) -> np.ndarray:
        """`A @ x` as a NumPy array. With `rmatvec`, it lets SciPy's `aslinearoperator` take `A`."""
        self._check_single()
        return np.array(self @ x)

    def rmatvec(self, x: Any) -> np.ndarray:
        """`A.H @ x` as a NumPy array."""
        return self.T.matvec(np.conj(x)).conj()

    def _with(self, values: jax.Array) -> "SparseMatrix":
        return made_of((self.pattern, values), self)

    def __mul__(self, scalar: Any) -> "SparseMatrix":
        return self._with(operator.mul(*_inexact(self.values, checked_scalar(scalar))))

    __rmul__ = __mul__

    def __truediv__(self, scalar: Any) -> "SparseMatrix":
        return self._with(operator.truediv(*_inexact(self.values, checked_scalar(scalar))))

    def __neg__(self) -> "SparseMatrix":
        return self._with(operator.neg(*_inexact(self.values)))

    def __add__(self, other: Any) -> "SparseMatrix":
        """The sum. It has the entries of `self`, and then those of `other` that lie elsewhere."""
        if isinstance(other, int) and other == 0:  # with which `sum` starts
            return self
        other = _as_term(other)
        return made_of(algebra.added(parts_of(self), parts_of(other)), self, other)

    def __radd__(self, other: Any) -> "SparseMatrix":
        return self if isinstance(other, int) and other == 0 else _as_term(other) + self

    def __sub__(self, other: Any) -> "SparseMatrix":
        other = _as_term(other)
        return self + other._with(-_inexact(other.values, self.values)[0])

    def __rsub__(self, other: Any) -> "SparseMatrix":
        return _as_term(other) - self

    def sum(self, axis: int | None = None) -> jax.Array:
        """The sum of each column for axis 0, of each row for axis 1, or of all entries."""
        check_values(self)
        if axis is None:
            return duplicates.Summation.into(np.zeros(self.nnz, np.int32), 1)(self.values)[..., 0]
        kept = 1 - as_count("axis", axis, -2, 1) % 2
        slots = (self.pattern.row, self.pattern.col)[kept]
        return duplicates.Summation.into(slots, self.shape[kept])(self.values)

    def diagonal(self) -> jax.Array:
        """The main diagonal, `[..., min(shape)]`."""
        return band(self, 0)

    def todense(self) -> jax.Array:
        """The dense matrices, `[..., m, n]`."""
        pattern, values = duplicates.merged(*parts_of(self))
        size = math.prod(self.shape) * values.itemsize
        require_memory(f"a dense matrix of shape {self.shape}", size)

        def scatter(values: jax.Array) -> jax.Array:
            return jnp.zeros(self.shape, values.dtype).at[pattern.row, pattern.col].add(values)

        # A vmap, unlike a batched scatter, knows how its result is sharded.
        return made_from(for_each(scatter, len(self.batch_shape))(values), self.values)

    def to_scipy(self) -> "scipy.sparse.csr_array":
        """A SciPy copy of one concrete matrix, with duplicates summed."""
        import scipy.sparse

        self._check_single()
        require_memory(f"a SciPy matrix of {self.shape[0]} rows", 4 * self.shape[0])
        with jax.ensure_compile_time_eval():
            pattern, values = duplicates.merged(self.pattern, self.values)
        return scipy.sparse.csr_array((np.array(values), (pattern.row, pattern.col)), self.shape)

    def _check_single(self) -> None:
        if self.batch_shape:
            raise ValueError(
                f"SciPy holds one matrix, but values has batch shape {self.batch_shape}; "
                "pick one with SparseMatrix(A.pattern, A.values[i])"
            )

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


def as_sparse(m: Any) -> SparseMatrix:
    """`m` as a `SparseMatrix`, differentiable in its values.

    Args:
        m: A SciPy sparse matrix in any format, a `BCOO` or `BCSR` with concrete indices, or a
            dense array `[..., m, n]`. Stored zeros stay entries; padding does not. A dense array
            has an entry wherever any batch member is nonzero, or everywhere if it is traced.
    """
    if isinstance(m, SparseMatrix):
        check_values(m)
        return m
    return SparseMatrix(*pattern_and_values(m))


def parts_of(matrix: SparseMatrix) -> algebra.Matrix:
    check_values(matrix)
    return matrix.pattern, matrix.values


def made_of(parts: algebra.Matrix, *sources: SparseMatrix) -> SparseMatrix:
    """The matrix of these parts, which counts as narrowed if one of its sources does."""
    return SparseMatrix(parts[0], made_from(parts[1], *(each.values for each in sources)))


def _as_term(other: Any) -> SparseMatrix:
    if not isinstance(other, SparseMatrix) and not is_sparse(other) and np.ndim(other) < 2:
        raise TypeError(
            f"a SparseMatrix is added to a matrix, not to {type(other).__name__} of shape "
            f"{np.shape(other)}; to shift its diagonal, add s * eye(n) or diags(v)"
        )
    return as_sparse(other)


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
    return duplicates.Summation.into(np.minimum(row[on], col[on]), length)(values[..., on])


def _inexact(*operands: Any) -> list[Any]:
    """The operands, with integers in the floating dtype that they all promote to."""
    dtype = inexact_dtype(*operands)
    is_exact = [not jnp.issubdtype(jnp.result_type(each), jnp.inexact) for each in operands]
    return [as_dtype(x, dtype) if exact else x for x, exact in zip(operands, is_exact, strict=True)]


def checked_scalar(scalar: Any) -> Any:
    if isinstance(scalar, int | float | complex):  # it stays weakly typed
        return scalar if isinstance(scalar, float | complex) else float(scalar)
    array = as_numbers("the factor of a SparseMatrix", scalar)
    if array.ndim:
        raise ValueError(
            f"a SparseMatrix is scaled by a scalar, not by shape {array.shape}; use A @ x for a "
            "product, or jax.vmap for one scalar per matrix"
        )
    return array
