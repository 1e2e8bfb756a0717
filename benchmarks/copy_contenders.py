"""`sla.copy_ranges`, what XLA can do unaided, and one plain memcpy of as many bytes."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_sla as sla
from benchmarks.contender import Contender, Group, core_count
from benchmarks.copy_workloads import WIDTH, CopyWorkload


def _in_a_scan(library: str, name: str, copy: Callable[..., Any], group: Group) -> Contender:
    @functools.partial(jax.jit, donate_argnums=0)
    def run(dst: jax.Array, src: jax.Array, table: jax.Array) -> jax.Array:
        return jax.lax.scan(lambda dst, entries: (copy(dst, src, *entries), None), dst, table)[0]

    def place(source: np.ndarray, table: np.ndarray) -> tuple[jax.Array, ...]:
        return jnp.ones(source.shape, source.dtype), jnp.array(source), jnp.array(table)

    return Contender(library, name, run, place, group=group)


def _xla_forms(workload: CopyWorkload) -> dict[str, Callable[..., Any]]:
    """They check nothing, and are told the total or the longest length, as static shapes need."""
    slot, mode = workload.slot, "promise_in_bounds"

    def rows(dst: Any, src: Any, dst_starts: Any, src_starts: Any, lengths: Any) -> Any:
        total, before = workload.rows_per_step, jnp.cumsum(lengths) - lengths
        dst_rows, src_rows = (
            jnp.repeat(starts - before, lengths, total_repeat_length=total) + jnp.arange(total)
            for starts in (dst_starts, src_starts)
        )
        return dst.at[dst_rows].set(src.at[src_rows].get(mode=mode), unique_indices=True, mode=mode)

    def window(dst: Any, src: Any, dst_start: Any, src_start: Any, length: Any) -> Any:
        new = jax.lax.dynamic_slice_in_dim(src, src_start, slot, allow_negative_indices=False)
        if not workload.is_ragged:
            return new
        old = jax.lax.dynamic_slice_in_dim(dst, dst_start, slot, allow_negative_indices=False)
        return jnp.where(jnp.arange(slot)[:, None] < length, new, old)

    def windows(dst: Any, src: Any, dst_starts: Any, *others: Any) -> Any:
        updates = jax.vmap(functools.partial(window, dst, src))(dst_starts, *others)
        axes = jax.lax.ScatterDimensionNumbers((1, 2), (), (0,))
        return jax.lax.scatter(
            dst, dst_starts[:, None], updates, axes, unique_indices=True, mode=mode
        )

    def slices(dst: Any, src: Any, *entries: Any) -> Any:
        def step(dst: Any, entry: Any) -> tuple[Any, None]:
            update = window(dst, src, *entry)
            return jax.lax.dynamic_update_slice_in_dim(
                dst, update, entry[0], 0, allow_negative_indices=False
            ), None

        return jax.lax.scan(step, dst, entries)[0]

    scatters = {"scatter of rows": rows, "scatter of windows": windows}
    return {**scatters, "loop of slices": slices} if jax.default_backend() == "cpu" else scatters


def _memcpy(workload: CopyWorkload, threads: int) -> Contender:
    """Each thread repeats its own share, so none waits for another between steps."""
    pool = ThreadPoolExecutor(threads)

    def repeat(dst: np.ndarray, src: np.ndarray) -> None:
        # NumPy lets go of the interpreter's lock; a view does not, but costs less to call.
        target, data = (dst, src) if threads > 1 else (dst.data, src.data)
        for _ in range(workload.steps):
            target[:] = data

    def run(dst: np.ndarray, src: np.ndarray) -> None:
        if threads == 1:
            return repeat(dst, src)
        list(pool.map(repeat, np.array_split(dst, threads), np.array_split(src, threads)))

    def place(source: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, ...]:
        src = source.ravel()[: workload.rows_per_step * WIDTH].copy()
        return np.ones_like(src), src

    group = Group.MEMCPY if threads == 1 else Group.THREADED_MEMCPY
    return Contender("C", "memcpy", run, place, lambda _: None, group)


def copy_contenders(workload: CopyWorkload, with_peers: bool) -> Iterator[Contender]:
    """Ours first."""
    yield _in_a_scan("jax_sla", f"{workload.steps} steps", sla.copy_ranges, Group.OURS)
    if not with_peers:
        return
    for name, form in _xla_forms(workload).items():
        yield _in_a_scan("XLA", name, form, Group.PEER if "scatter" in name else Group.LOOP)
    if jax.default_backend() == "cpu":
        yield _memcpy(workload, 1)
        yield _memcpy(workload, max(core_count(), 2))
