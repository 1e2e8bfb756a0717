"""Which form a direct method takes. No threshold for a GPU has been timed on one."""

import enum

import numpy as np

from jax_sla._direct import dense
from jax_sla._direct.factorisation import Factorisation
from jax_sla._direct.methods import LIBRARIES
from jax_sla._native import cudss
from jax_sla._native.backends import NATIVE, PORTABLE

# A dense factor of a half-full pattern is at most some four times the work, and needs no indices.
_DENSE_FROM_ORDER, _DENSE_FROM_FILL = 16, 0.5
# Our kernel gives each member one block, so a few large ones leave most of a GPU idle.
# A library factors again in each solve, so a factor that is kept must be larger still.
_LARGE, _LARGE_IF_STORED = 2**24, 2**28  # multiply-adds
_WORK_PER_UNKNOWN = 2**8  # for a chain, which has few of those but many levels
_MOST_MEMBERS = {"cuda": 64, "rocm": 4}  # rocSOLVER takes them one by one
# A CPU's lanes beat its blocked kernels on a batch that fills them, while columns are short and
# a group of factors is of modest size.
_LANES_FROM_MEMBERS, _LANES_TO_WORK_PER_ENTRY, _LANES_TO_ENTRIES = 8, 120, 2**24


class Form(enum.Enum):
    SPARSE = enum.auto()  # our own kernels, which on a CPU also take what is dense
    IN_LANES = enum.auto()  # the same, though the analysis chose the blocked ones
    DENSE = enum.auto()
    LIBRARY = enum.auto()


def choose_form(
    task: Factorisation, backend: str, members: int, dtype: np.dtype, is_stored: bool
) -> Form:
    """For so many `members` on one device. `is_stored` if the factor passes through an array."""
    wanted, n = task.method.implementation, task.shape[0]
    _refuse_unavailable(task, backend, dtype)
    if backend == NATIVE:
        return Form.IN_LANES if _suits_lanes(task, members) else Form.SPARSE
    if backend == PORTABLE or task.pattern is None or task.is_dense:
        return Form.DENSE
    if wanted != "auto":
        return Form.LIBRARY if wanted in LIBRARIES and n > 0 else Form.SPARSE

    is_full = n >= _DENSE_FROM_ORDER and task.triangle_size >= _DENSE_FROM_FILL * n * (n + 1) / 2
    # The stored array has room for the sparse factor only.
    if is_full and not is_stored and dense.fits(task, members, dtype):
        return Form.DENSE
    work = max(task.multiply_adds, _WORK_PER_UNKNOWN * n)
    is_large = work >= (_LARGE_IF_STORED if is_stored else _LARGE)
    if is_large and members <= _MOST_MEMBERS[backend] and _has_library(backend, dtype):
        return Form.LIBRARY
    return Form.IN_LANES if task.is_blocked else Form.SPARSE  # a GPU has no blocked kernel


def _suits_lanes(task: Factorisation, members: int) -> bool:
    if task.pattern is None or task.method.implementation != "auto" or not task.is_blocked:
        return False
    is_modest = (
        task.multiply_adds / _LANES_TO_WORK_PER_ENTRY < task.triangle_size < _LANES_TO_ENTRIES
    )
    return is_modest and members >= _LANES_FROM_MEMBERS


def _has_library(backend: str, dtype: np.dtype) -> bool:
    return cudss.obstacle() is None if backend == "cuda" else dtype.kind != "c"


def _refuse_unavailable(task: Factorisation, backend: str, dtype: np.dtype) -> None:
    wanted = task.method.implementation
    if wanted in ("auto", "dense") or (backend == NATIVE and wanted not in LIBRARIES):
        return
    if wanted == "blocked":
        reason = "runs only on a CPU"
    elif backend == PORTABLE:
        reason = "needs an extension that this device lacks (see `python -m jax_sla`)"
    elif LIBRARIES.get(wanted, backend) != backend:
        reason = f"runs only on the platform {LIBRARIES[wanted]!r}, and the data is elsewhere"
    elif task.pattern is None:
        reason = "needs concrete indices on a GPU, and these are traced"
    elif wanted == "rocsolver" and dtype.kind == "c":
        reason = f"takes only real numbers, not {dtype}"
    else:
        return
    raise ValueError(
        f"implementation {wanted!r} {reason}; use method={type(task.method).__name__.lower()!r}"
    )
