"""A sparse matrix, or a batch of them on one pattern."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_dtype, as_numbers, floating_dtype
from jax_sla._native.batches import align
from jax_sla._solving.rank_rule import VectorLayout
from jax_sla._sparse.pattern import Pattern, as_table, check_count, check_pattern
from jax_sla._sparse.products import matvec

if TYPE_CHECKING:
    import scipy.sparse
    from jax.experimental.sparse import BCOO


@jax.tree_util.register_pytree_with_keys_class
class SparseMatrix:
    """Values on a `Pattern`: a pytree whose only leaf is `values`.

    It supports `A @ x`, `A + B`, `A - B`, `-A`, and `s * A` and `A / s` for a scalar `s`.

    Args:
        pattern: Where the entries are.
        values: An array `[..., nnz]`, in the order of the pattern's `row` and `col`. Leading axes
            make a batch of matrices.
    """

    __slots__ = ("_pattern", "_values")
    __array_ufunc__ = None  # so that NumPy leaves `scalar * A` to us

    def __init__(self, pattern: Pattern, values: Any) -> None:
        check_pattern(pattern)
        self._pattern, self._values = pattern, as_numbers("values", values)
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
        return SparseMatrix(self.pattern.T, self.values.conj())

    def __matmul__(self, x: Any) -> jax.Array:
        """The product with vectors or columns, told apart by rank as in `solve`."""
        if isinstance(x, SparseMatrix):
            raise TypeError("A @ x needs a dense x; for a product with B, use A @ (B @ x)")
        check_values(self)
        x = as_numbers("x", x)
        layout = VectorLayout.of("x", x, self.batch_shape, self.shape[1])
        dtype = floating_dtype(values=self.values, x=x)
        vectors, values = (
            layout.swap(as_dtype(x, dtype)),
            layout.share(as_dtype(self.values, dtype)),
        )
        return layout.swap(matvec(self.pattern._indices, vectors, values, length=self.shape[0]))

    def __mul__(self, scalar: Any) -> "SparseMatrix":
        return SparseMatrix(self.pattern, self.values * _checked_scalar(scalar))

    __rmul__ = __mul__

    def __truediv__(self, scalar: Any) -> "SparseMatrix":
        return SparseMatrix(self.pattern, self.values / _checked_scalar(scalar))

    def __neg__(self) -> "SparseMatrix":
        return SparseMatrix(self.pattern, -self.values)

    def __add__(self, other: "SparseMatrix") -> "SparseMatrix":
        """The sum. If the patterns differ, it has the entries of `self` and then of `other`."""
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
        parts = align([self.values, other.values], vectors=2)
        if ours == theirs:
            return SparseMatrix(ours, parts[0] + parts[1])
        joined = Pattern(np.r_[ours.row, theirs.row], np.r_[ours.col, theirs.col], self.shape)
        return SparseMatrix(joined, jnp.concatenate(parts, axis=-1))

    def __sub__(self, other: "SparseMatrix") -> "SparseMatrix":
        return self + -other if isinstance(other, SparseMatrix) else NotImplemented

    def diagonal(self) -> jax.Array:
        """The main diagonal, `[..., min(shape)]`."""
        check_values(self)
        row, col, length = self.pattern.row, self.pattern.col, min(self.shape)
        # A one-column matrix with the diagonal in its rows, and all else in one spare row.
        indices = as_table(np.where(row == col, row, length), np.zeros_like(col))
        values = as_dtype(self.values, floating_dtype(values=self.values))
        return matvec(indices, jnp.ones(1, values.dtype), values, length=length + 1)[..., :length]

    def todense(self) -> jax.Array:
        """The dense matrices, `[..., m, n]`."""

        def scatter(values: jax.Array) -> jax.Array:
            return (
                jnp.zeros(self.shape, self.dtype).at[self.pattern.row, self.pattern.col].add(values)
            )

        # A vmap, unlike a batched scatter, knows how its result is sharded.
        for _ in self.batch_shape:
            scatter = jax.vmap(scatter)
        return scatter(self.values)

    def to_scipy(self) -> "scipy.sparse.csr_array":
        """A SciPy copy of one concrete matrix, with duplicates summed."""
        import scipy.sparse

        if self.batch_shape:
            raise ValueError(
                f"SciPy holds one matrix, but values has batch shape {self.batch_shape}; "
                "pick one with SparseMatrix(A.pattern, A.values[i])"
            )
        entries = np.array(self.values), (self.pattern.row, self.pattern.col)
        return scipy.sparse.csr_array(entries, shape=self.shape)

    def to_bcoo(self) -> "BCOO":
        """The same entries as a `BCOO`, whose batch members share their indices."""
        from jax.experimental.sparse import BCOO

        indices = np.stack([self.pattern.row, self.pattern.col], axis=-1)
        with jax.ensure_compile_time_eval():  # so that they stay concrete inside jit
            shared = jnp.asarray(indices.reshape((1,) * len(self.batch_shape) + indices.shape))
        return BCOO((self.values, shared), shape=(*self.batch_shape, *self.shape))

    def __repr__(self) -> str:
        return f"SparseMatrix({self.pattern}, values={_describe_leaf(self.values)})"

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


def _describe_leaf(leaf: Any) -> str:
    """Like `float64[8,460]` for an array."""
    if not hasattr(leaf, "dtype"):
        return repr(leaf)
    return f"{leaf.dtype}[{','.join(map(str, leaf.shape))}]"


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
