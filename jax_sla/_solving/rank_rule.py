"""Decides whether an array holds vectors or columns, and presents both as a batch of vectors."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._arguments import as_flag
from jax_sla._native.batches import broadcasts_to


@dataclasses.dataclass(frozen=True)
class VectorLayout:
    """Columns `[..., m, k]` become vectors `[..., k, m]` that share a matrix along `k`."""

    has_columns: bool
    batch: tuple[int, ...]  # of the result, with `k` last

    @classmethod
    def of(
        cls, name: str, array: jax.Array, batch: tuple[int, ...], length: int, columns: Any = None
    ) -> "VectorLayout":
        """The layout of `array` beside matrices with this `batch` shape, or a `ValueError`."""
        problem = f"{name} has shape {array.shape}"
        if columns is not None:
            has_columns = as_flag("columns", columns)
        elif array.ndim in (1, len(batch) + 1, len(batch) + 2):
            has_columns = array.ndim == len(batch) + 2
        else:
            raise ValueError(
                f"{problem}, but beside a matrix with batch shape {batch} it must be vectors "
                f"{_spell(*batch, length)} or columns {_spell(*batch, length, 'k')}. Add batch "
                "axes of size 1, or pass columns=True or columns=False to solve."
            )

        core = 2 if has_columns else 1
        if array.ndim < core or array.shape[-core] != length:
            expected = _spell("...", length, "k") if has_columns else _spell("...", length)
            raise ValueError(
                f"{problem} and is read as {'columns' if has_columns else 'vectors'}, so it must "
                f"be {expected}. Transpose it, or pass columns={not has_columns} to solve, if it "
                f"holds {'vectors' if has_columns else 'columns'}."
            )
        try:
            joint = jnp.broadcast_shapes(batch, array.shape[:-core])
        except ValueError:
            raise ValueError(
                f"{problem}, whose batch axes {array.shape[:-core]} do not broadcast with the "
                f"matrix's {batch}; each must be equal or 1"
            ) from None
        return cls(has_columns, (*joint, array.shape[-1]) if has_columns else joint)

    def swap(self, array: jax.Array) -> jax.Array:
        """From the caller's layout to a batch of vectors, or back."""
        return jnp.swapaxes(array, -1, -2) if self.has_columns else array

    def share(self, per_matrix: jax.Array) -> jax.Array:
        """An array `[..., length]` for each matrix, made to broadcast against the vectors."""
        return jnp.expand_dims(per_matrix, -2) if self.has_columns else per_matrix

    def result_shape(self, length: int) -> tuple[int, ...]:
        """The shape, in the caller's layout, of one vector of this length for each system."""
        if self.has_columns:
            return (*self.batch[:-1], length, self.batch[-1])
        return (*self.batch, length)


def checked_guess(x0: jax.Array, layout: VectorLayout, length: int) -> jax.Array:
    shape, core = layout.result_shape(length), 2 if layout.has_columns else 1
    if x0.ndim < core or x0.shape[-core] != length or not broadcasts_to(x0.shape, shape):
        raise ValueError(f"x0 has shape {x0.shape}, but must be shaped like x, {shape}")
    return x0


def _spell(*sizes: Any) -> str:
    return f"[{', '.join(map(str, sizes))}]"
