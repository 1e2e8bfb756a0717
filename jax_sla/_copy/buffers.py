"""Pytrees of buffers as users give them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import is_traced


@dataclasses.dataclass(frozen=True)
class Buffers:
    """The leaves are JAX arrays with at least one axis. Random keys are held as their data."""

    name: str
    structure: Any
    labels: list[str]
    leaves: list[jax.Array]
    key_kinds: list[Any]

    @classmethod
    def of(cls, name: str, tree: Any) -> "Buffers":
        with_paths, structure = jax.tree.flatten_with_path(tree)
        if not with_paths:
            raise ValueError(f"{name} holds no array; give an array or a pytree of them")
        labels = [name + jax.tree_util.keystr(path) for path, _ in with_paths]
        leaves = list(map(_as_buffer, labels, (leaf for _, leaf in with_paths)))
        kinds = [jax.random.key_impl(x) if _is_key(x) else None for x in leaves]
        leaves = [jax.random.key_data(x) if _is_key(x) else x for x in leaves]
        return cls(name, structure, labels, leaves, kinds)

    @property
    def rows(self) -> int:
        return min(map(len, self.leaves))

    def with_leaves(self, leaves: Sequence[jax.Array]) -> "Buffers":
        return dataclasses.replace(self, leaves=list(leaves))

    def tree(self) -> Any:
        pairs = zip(self.leaves, self.key_kinds, strict=True)
        leaves = [
            x if kind is None else jax.random.wrap_key_data(x, impl=kind) for x, kind in pairs
        ]
        return jax.tree.unflatten(self.structure, leaves)

    def require_match(self, other: "Buffers") -> None:
        if self.structure != other.structure:
            raise ValueError(
                f"{self.name} is {self.structure} and {other.name} is {other.structure}; "
                "they must have the same structure"
            )
        for i, (ours, theirs) in enumerate(zip(self.leaves, other.leaves, strict=True)):
            labels = self.labels[i], other.labels[i]
            kinds = [
                f"{x.key_kinds[i]} keys" if x.key_kinds[i] else x.leaves[i].dtype.name
                for x in (self, other)
            ]
            if kinds[0] != kinds[1]:
                raise TypeError(
                    f"{labels[0]} is {kinds[0]} and {labels[1]} is {kinds[1]}; a copy "
                    "converts nothing, so give them one dtype"
                )
            if ours.shape[1:] != theirs.shape[1:]:
                raise ValueError(
                    f"{labels[0]} has shape {ours.shape} and {labels[1]} has {theirs.shape}; "
                    "they may differ only in their first axis"
                )


def require_one_device(*groups: Buffers) -> None:
    """Inside jit, JAX has already put all arrays in one place."""
    placed = [
        (label, leaf.devices())
        for group in groups
        for label, leaf in zip(group.labels, group.leaves, strict=True)
        if not is_traced(leaf) and leaf.committed
    ]
    for label, devices in placed:
        if devices != placed[0][1]:
            raise ValueError(
                f"{placed[0][0]} is on {placed[0][1]} and {label} is on {devices}; bring them to "
                "one device with jax.device_put"
            )


def _is_key(array: jax.Array) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _as_buffer(label: str, leaf: Any) -> jax.Array:
    if not isinstance(leaf, jax.Array | np.ndarray) or not leaf.ndim:
        raise TypeError(f"{label} must be an array with at least one axis, not {leaf!r}")
    if isinstance(leaf, jax.Array):
        return leaf
    is_number = jnp.issubdtype(leaf.dtype, jnp.number) or leaf.dtype == bool
    if not is_number or leaf.dtype.char in "mgG":  # durations and long doubles
        raise TypeError(f"{label} has dtype {leaf.dtype}, which JAX cannot hold")
    dtype = jax.dtypes.canonicalize_dtype(leaf.dtype.newbyteorder("="))
    if dtype.kind in "iu" and dtype != leaf.dtype and (leaf.astype(dtype) != leaf).any():
        raise ValueError(f"{label} has entries beyond {dtype}; set jax_enable_x64 to keep them")
    return jnp.array(leaf.astype(dtype, copy=False))
