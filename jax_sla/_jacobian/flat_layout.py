"""A pytree of arrays as one vector, in the order of `jax.flatten_util.ravel_pytree`."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_dtype, floating_dtype


@dataclasses.dataclass(frozen=True)
class FlatLayout:
    """The static side of such a pytree. `dtype` is that of the vector."""

    tree: Any
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[np.dtype, ...]
    dtype: np.dtype

    @classmethod
    def of(cls, name: str, arrays: Any) -> "FlatLayout":
        """The layout of arrays or of `ShapeDtypeStruct`s."""
        leaves, tree = jax.tree.flatten(arrays)
        dtypes = tuple(np.dtype(leaf.dtype) for leaf in leaves)
        if {dtype.kind for dtype in dtypes} not in ({"f"}, {"c"}):
            raise TypeError(
                f"{name} has dtypes {list(map(str, dtypes))}; give it one or more arrays, which "
                "are all real floating or all complex"
            )
        widest: Any = jax.ShapeDtypeStruct((), np.result_type(*dtypes))
        shapes = tuple(tuple(leaf.shape) for leaf in leaves)
        return cls(tree, shapes, dtypes, floating_dtype(**{name: widest}))

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def flatten(self, arrays: Any) -> jax.Array:
        leaves = self.tree.flatten_up_to(arrays)
        return jnp.concatenate([as_dtype(leaf, self.dtype).ravel() for leaf in leaves])

    def unflatten(self, vector: jax.Array) -> Any:
        parts = jax.lax.split(vector, list(map(math.prod, self.shapes)))
        typed = zip(parts, self.shapes, self.dtypes, strict=True)
        return self.tree.unflatten(
            part.reshape(shape).astype(dtype) for part, shape, dtype in typed
        )
