"""The tolerances of `ffi/core/checks/tolerances.h`, which gives the reason for each."""

import types

import jax.numpy as jnp
import numpy.typing as npt

from jax_sla._native.extension import cpu


def tolerances(dtype: npt.DTypeLike) -> types.SimpleNamespace:
    """Each constant for this precision, named as in Python: `kWorstError` is `worst_error`."""
    return types.SimpleNamespace(**cpu.tolerances(jnp.finfo(dtype).bits))
