"""All that the kernels take from Pallas's Mosaic GPU back end, whose interface changes often.

A *warpgroup* is 128 threads that run as one. A *ref* is a view of global or shared memory.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from jax_sla._attention.mosaic.configs import ALIGNMENT, COLUMNS

Ref = Any
Layout = Any
# JAX declares these as abstract, although they are not.
_Tiling: Any = plgpu.TilingTransform
_Swizzle: Any = plgpu.SwizzleTransform

start_load = plgpu.copy_gmem_to_smem
start_store = plgpu.copy_smem_to_gmem
arrive = plgpu.barrier_arrive
wait = plgpu.barrier_wait
# Orders this warpgroup's reads and writes of shared memory before later copies and products.
fence = plgpu.commit_smem
in_layout = plgpu.layout_cast

# How a product's operands and result are spread over a warpgroup's registers.
WGMMA_LAYOUT = plgpu.Layout.WGMMA
MMA_LAYOUT = plgpu.Layout.MMA_ACC(jnp.bfloat16)
_MMA_LEFT, _MMA_RIGHT = plgpu.Layout.MMA_LHS(jnp.bfloat16), plgpu.Layout.MMA_RHS(jnp.bfloat16)
# A row of 64 entries or more, of which each warp holds a copy.
ROW_LAYOUT = plgpu.Layout.TILED(
    plgpu.Tiling(((64,), (2,))), warp_dims=(plgpu.Replicated(4),), lane_dims=(-2,), vector_dim=-1
)


def kernel(
    body: Callable[..., None],
    name: str,
    results: Any,
    scratch: Any,
    programs: int,
    warpgroups: int,
    interpret: bool,
) -> Callable[..., Any]:
    """`body` gets its program and warpgroup, and then refs to the operands, results and scratch."""

    def located(*refs: Any) -> None:
        body(jax.lax.axis_index("program"), jax.lax.axis_index("warpgroup"), *refs)

    # Only these semantics refuse a copy from a row that is not aligned.
    semantics = plgpu.LoweringSemantics.Warpgroup
    return plgpu.kernel(
        located,
        out_type=[results],
        scratch_types=[scratch],
        grid=(programs,),
        grid_names=("program",),
        num_threads=warpgroups,
        thread_name="warpgroup",
        kernel_name=name,
        compiler_params=plgpu.CompilerParams(approx_math=True, lowering_semantics=semantics),
        interpret=plgpu.InterpretGPUParams(detect_races=True) if interpret else None,
    )


def shared(shape: Sequence[int], dtype: np.dtype, columns: int | None = None) -> Any:
    """Shared memory. Products need it in groups of `columns`, with its banks swizzled."""
    if columns is None or dtype.itemsize > 2:  # only the interpreter takes wider operands
        return plgpu.SMEM(shape, dtype)
    transforms = _Tiling((ALIGNMENT, columns)), _Swizzle(2 * columns)
    return plgpu.SMEM(shape, dtype, transforms=transforms)


def plain(shape: Sequence[int], dtype: np.dtype) -> Any:
    """Shared memory with its rows in order. Left to itself, Mosaic might swizzle them."""
    return plgpu.SMEM(shape, dtype, transforms=(_Tiling((1, shape[-1])),))


def barriers(count: int, arrivals: int = 1) -> Any:
    """Each opens after so many arrivals. The end of a load counts as one."""
    return plgpu.Barrier(num_arrivals=arrivals, num_barriers=count)


def aligned(row: jax.Array, rows: int) -> Any:
    """The rows from the last aligned one up to `row`."""
    return pl.ds(pl.multiple_of(row & -ALIGNMENT, ALIGNMENT), rows)


def start_plain_load(source: Ref, target: Ref) -> None:
    """Ampere's load, which has no barrier and must stay inside its source."""
    plgpu.copy_gmem_to_smem(source, target, oob_mode=plgpu.OOBFillMode.PROMISE_IN_BOUNDS)


def wait_for_plain_loads() -> None:
    plgpu.wait_gmem_to_smem(0)


def wait_for_stores() -> None:
    """Until they have read their shared memory."""
    plgpu.wait_smem_to_gmem(0, wait_read_only=True)


def set_registers(count: int, gives_up: bool) -> None:
    plgpu.set_max_registers(count, action="decrease" if gives_up else "increase")


def load(ref: Ref, layout: Layout, is_global: bool = False) -> jax.Array:
    return plgpu.load(ref, layout=layout, optimized=not is_global)


def load_rows(ref: Ref) -> jax.Array:
    """In a layout that stores well to plain memory, shared or global."""
    return plgpu.load(ref, layout=copy_layout((64, COLUMNS), COLUMNS), optimized=False)


def iota(shape: Sequence[int], layout: Layout) -> jax.Array:
    """Counts along the first axis."""
    return plgpu.broadcasted_iota(np.int32, shape, 0, layout=layout)


def copy_layout(shape: Sequence[int], columns: int) -> Layout:
    """The layout in which each thread moves 16 adjacent bytes of shared memory."""
    return plgpu.Layout.SMEM_GMEM_COPY(tuple(shape), jnp.bfloat16, 2 * columns)


def mma(onto: jax.Array, a: Ref, b: Ref, interpret: bool) -> jax.Array:
    """`onto + a b`, with both operands in registers. The interpreter lacks the instruction."""
    left, right = load(a, _MMA_LEFT), load(b, _MMA_RIGHT)
    if interpret:
        return onto + jnp.dot(left, right, preferred_element_type=np.float32)
    return plgpu.mma(in_layout(onto, MMA_LAYOUT), left, right)


def observe(*operands: jax.Array | Ref) -> None:
    """Reads the operands of a finished product, as the interpreter's race detector sees none."""
    for each in operands:
        if not isinstance(each, jax.Array):
            load(each, None)
    fence()


def products(
    terms: Sequence[tuple[jax.Array | None, jax.Array | Ref, Ref]],
    meanwhile: Callable[[], None] = lambda: None,
) -> Sequence[jax.Array]:
    """`onto + a b` for each `(onto, a, b)`, queued on the tensor cores with no pause between."""

    def multiply(sums: Sequence[Ref]) -> None:
        for total, (_, a, b) in zip(sums, terms, strict=True):
            plgpu.wgmma(total, a, b)
        meanwhile()

    starts = [
        jnp.zeros((a.shape[0], b.shape[1]), np.float32) if onto is None else onto
        for onto, a, b in terms
    ]
    return pl.run_state(multiply)([plgpu.ACC.init(each) for each in starts])
