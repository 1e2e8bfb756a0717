"""What every sparse method supplies, and what the factor that it makes holds."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import jax
import numpy as np

from jax_sla._arguments import as_dtype
from jax_sla._matrix.operators import Operator
from jax_sla._matrix.pattern import Pattern, Table
from jax_sla._matrix.sparse_matrix import SparseMatrix
from jax_sla._solving.implicit import Solver


class Method(abc.ABC):
    """A way to solve, with the caller's options. It is hashable, and a pytree of any arrays."""

    implementation: str
    _takes_guess: ClassVar[bool] = False
    _takes_any_shape: ClassVar[bool] = False
    _note: ClassVar[str] = ""  # goes before the advice on a failure

    @abc.abstractmethod
    def _solver(
        self,
        operator: Operator,
        pattern: Pattern | None,
        operands: Sequence[jax.Array],
        damping_rows: int,
        /,
    ) -> tuple[Solver, Table, list[jax.Array]]:
        """The solver, its plan, and any arrays that it needs besides the operator's.

        `pattern` is None unless the indices are concrete. `operands` are `b` and the operator's
        arrays. The last `damping_rows` rows of the matrix are `damp I`.
        """

    def _state_as(self, dtype: np.dtype, state: Sequence[jax.Array]) -> list[jax.Array]:
        """A factor's state, for a solve in this dtype."""
        return [as_dtype(each, dtype) for each in state]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Prepared:
    """A matrix with the state that a method has made of it.

    This is the data of a `Factor`. It stands apart because a method may have one as an option.
    """

    _matrix: SparseMatrix
    _state: tuple[jax.Array, ...]
    _method: Method
    _transposed: bool = dataclasses.field(default=False, metadata={"static": True})
    _conjugated: bool = dataclasses.field(default=False, metadata={"static": True})
