"""What a factor holds. It stands apart from `Factor` because methods may contain one."""

import dataclasses
from typing import Any

import jax

from jax_sla._sparse.matrix import SparseMatrix


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Prepared:
    """A matrix with the state that a method has made of it."""

    _matrix: SparseMatrix
    _state: tuple[jax.Array, ...]
    _method: Any
    _transposed: bool = dataclasses.field(default=False, metadata={"static": True})
    _conjugated: bool = dataclasses.field(default=False, metadata={"static": True})
