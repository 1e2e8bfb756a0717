from collections.abc import Callable

import numpy as np
import numpy.typing as npt

_BlockPlan = tuple[npt.NDArray[np.int32], npt.NDArray[np.int32]]

class TooLargeError(ValueError): ...

ffi_version: tuple[int, int]

def instruction_set() -> str: ...
def forced_dense_kernels() -> str: ...
def memory_limit() -> int: ...
def analyse(
    row: npt.NDArray[np.int32],
    column: npt.NDArray[np.int32],
    n: int,
    symmetric: bool,
    kernels: int,
    dissect: Callable[..., npt.NDArray[np.int32]],
    /,
) -> npt.NDArray[np.int32]: ...
def compress_rows(
    row: npt.NDArray[np.int32],
    column: npt.NDArray[np.int32],
    rows: int,
    columns: int,
    symmetric: bool,
    /,
) -> npt.NDArray[np.int32]: ...
def aggregate(
    start: npt.NDArray[np.int32], neighbours: npt.NDArray[np.int32], /
) -> npt.NDArray[np.int32]: ...
def colour_sets(
    start: npt.NDArray[np.int32], members: npt.NDArray[np.int32], member_count: int, /
) -> npt.NDArray[np.int32]: ...
def state_size(plan: npt.NDArray[np.int32], kind: int, block_size: int, /) -> int: ...
def stored_factor_size(plan: npt.NDArray[np.int32], structure: int, /) -> int: ...
def describe_plan(plan: npt.NDArray[np.int32], /) -> tuple[bool, bool, float]: ...
def krylov_block_plan(plan: npt.NDArray[np.int32], /) -> _BlockPlan: ...
def direct_block_plan(
    plan: npt.NDArray[np.int32],
    row: npt.NDArray[np.int32],
    column: npt.NDArray[np.int32],
    factorer: int,
    /,
) -> _BlockPlan: ...
def block_workspace(
    words: npt.NDArray[np.int32],
    outline: npt.NDArray[np.int32],
    dtype: int,
    members: int,
    columns: int,
    attributes: dict[str, object],
    /,
) -> int: ...
def describe_first_failure(status: npt.NDArray[np.int32], causes: str, /) -> str: ...
def tolerances(bits: int, /) -> dict[str, float]: ...
def handlers() -> dict[str, object]: ...
