"""All that the kernels take from Pallas's Triton back end, which JAX has up to 0.12.1.

Without it they can still be interpreted: masked loads and stores are then gathers and scatters.
"""

import importlib
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp

Index = tuple[Any, ...]  # of integers and `pl.ds` slices


def _module() -> ModuleType | None:
    try:
        return importlib.import_module("jax.experimental.pallas.triton")
    except ImportError:
        return None


def obstacle() -> str | None:
    """Why the kernels cannot be compiled for a GPU, if so."""
    if _module():
        return None
    return f"Pallas has no Triton back end in JAX {jax.__version__} (the last with one is 0.12.1)"


def knows_device() -> bool:
    """From JAX 0.11 on, it lowers only for GPUs that it knows. Before 0.11.2 those are few."""
    try:
        getattr(_module(), "get_gpu_info", lambda: None)()
    except ValueError:
        return False
    return True


def compiler_params(warps: int, stages: int) -> Any:
    triton = _module()
    return triton and triton.CompilerParams(num_warps=warps, num_stages=stages)


def load(ref: Any, index: Index, mask: jax.Array | None) -> jax.Array:
    """Masked entries are 0, and may lie outside the array."""
    if triton := _module():
        return triton.load(ref.at[index], mask=mask, other=None if mask is None else 0)
    values = ref[...].at[_spelled_out(index)].get(mode="fill")
    return values if mask is None else jnp.where(mask, values, 0)


def store(ref: Any, index: Index, values: jax.Array, mask: jax.Array | None) -> None:
    if triton := _module():
        triton.store(ref.at[index], values, mask=mask)
        return
    target = ref[...].at[_spelled_out(index)]
    values = values if mask is None else jnp.where(mask, values, target.get(mode="clip"))
    ref[...] = target.set(values, mode="drop")


def _spelled_out(index: Index) -> Index:
    slices = [each for each in index if hasattr(each, "stride")]
    grids = iter(jnp.ix_(*(each.start + jnp.arange(each.size, dtype="int32") for each in slices)))
    return tuple(next(grids) if hasattr(each, "stride") else each for each in index)
