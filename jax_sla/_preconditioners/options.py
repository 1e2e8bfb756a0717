"""The preconditioners that have options."""

import dataclasses
import hashlib
from typing import Any

import jax
import numpy as np

from jax_sla._arguments import as_count, as_size


@dataclasses.dataclass(frozen=True)
class BlockJacobi:
    """A preconditioner that inverts the diagonal blocks; `"block_jacobi"` is `BlockJacobi(4)`.

    Attributes:
        size: The rows in each block. The unknowns of one mesh node make a good block.
    """

    size: int = 4

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", as_count("size", self.size, 1, 1024))


class AMG:
    """A preconditioner by smoothed aggregation; `"amg"` is `AMG()`.

    Its arrays are concrete, and fix the structure of the hierarchy once for each pattern. The
    numbers in the hierarchy come from each matrix that is solved.

    Args:
        values: Those of a typical matrix on the pattern, `[nnz]`. They show which couplings are
            weak, which matters for anisotropy and for jumps in a coefficient.
        near_null_space: Real vectors `[n, k]` that the matrix maps to nearly zero, away from the
            boundary: for elasticity, the rigid motions. By default, the constant.
        strength: With `values`, a coupling is weak below this share of the strongest beside it.
            The default is 0.1.
    """

    def __init__(
        self, values: Any = None, *, near_null_space: Any = None, strength: float | None = None
    ) -> None:
        self._values = None if values is None else _frozen("values", values, 1)
        vectors = near_null_space
        self._vectors = None if vectors is None else _frozen("near_null_space", vectors, 2)
        if values is None and strength is not None:
            raise ValueError("strength needs values to compare; pass AMG(A.values, strength=...)")
        self._strength = 0.1 if strength is None else as_size("strength", strength)
        if self._strength > 1:
            raise ValueError(f"strength is {strength}, but must be from 0 to 1")
        vectors = self._vectors
        if vectors is not None and (vectors.dtype.kind == "c" or not vectors.shape[1]):
            raise ValueError("near_null_space must hold one or more real columns")
        self._key = _digest(self._values), _digest(vectors), self._strength

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AMG) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        arrays = {"values": self._values, "near_null_space": self._vectors}
        shown = [f"{name}=<{list(a.shape)}>" for name, a in arrays.items() if a is not None]
        if self._values is not None:
            shown.append(f"strength={self._strength}")
        return f"AMG({', '.join(shown)})"


def _digest(array: np.ndarray | None) -> Any:
    return None if array is None else (array.shape, hashlib.sha256(array.data).digest())


def _frozen(name: str, given: Any, rank: int) -> np.ndarray:
    try:
        array = np.asarray(given)
    except jax.errors.TracerArrayConversionError:
        raise TypeError(
            f"{name} is traced, but AMG needs it concrete; make the AMG outside jit"
        ) from None
    if array.dtype.kind not in "iufc":
        found = type(given).__name__ + ("; pass A.values" if rank == 1 else "")
        raise TypeError(f"{name} must be a dense array of numbers, not {found}")
    if array.ndim != rank:
        wanted = "[nnz]" if rank == 1 else "[n, k]"
        raise ValueError(f"{name} has shape {array.shape}, but must be {wanted}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity, but must be finite")
    copy = np.array(array, np.result_type(array.dtype, np.float64), order="C")
    copy.flags.writeable = False
    return copy
