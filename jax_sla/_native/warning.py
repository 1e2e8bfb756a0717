"""Warnings, from Python and from programs that are running on a CPU.

A running program does not call Python. Its handler leaves the message for the main thread, so the
program costs no more while all is well, and can still be cached and sharded.
"""

import inspect
import warnings
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import zero_from_primal
from jax.interpreters import ad

from jax_sla._native.extension import cpu
from jax_sla._native.ffi_lowering import CpuHandler
from jax_sla._native.implementation import lower_by_choice
from jax_sla._native.jax_lowering import PlainJax
from jax_sla._native.primitive import BatchedPrimitive
from jax_sla._status import SolveWarning


def warn(message: str) -> None:
    """Issues a `SolveWarning` at the caller's own line."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("jax", "jax_sla"):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, SolveWarning, stacklevel=level)


def warn_when_run(number: jax.Array, message: str) -> jax.Array:
    """`number`, an int32. If it is not negative, a CPU warns, with it in place of the `{}`."""
    return _warn_p(number[..., None], message=message)[0][..., 0]


def _warn_for_a_program(message: str) -> None:
    """This runs between any two lines of the main thread, where an error would make no sense."""
    try:
        warn(message)
    except SolveWarning as error:
        warnings.showwarning(error, SolveWarning, "jax_sla", 0)


def _jvp(primals: Any, _: Any, message: str) -> tuple[Any, Any]:
    return _warn_p(*primals, message=message), [zero_from_primal(primals[0], symbolic_zeros=True)]


_warn_p = BatchedPrimitive("jax_sla_warn", lambda *_, **__: [(1, np.int32)], tables=0, vectors=1)
ad.primitive_jvps[_warn_p] = _jvp
lower_by_choice(_warn_p, [CpuHandler(), PlainJax(lambda number, message: [number])])
cpu.warn_by(_warn_for_a_program)
