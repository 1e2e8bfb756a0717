"""Each device's own factor, direct or incomplete, of the square block on its diagonal.

That is additive Schwarz without overlap. It needs no communication, but the steps grow with the
number of devices.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from jax_sla._distributed.communicator import Communicator
from jax_sla._distributed.exchange import STATIC
from jax_sla._distributed.local_inverse import Inverse, on_each_device
from jax_sla._distributed.partition import largest, padded
from jax_sla._distributed.row_blocks import SquareBlocks
from jax_sla._distributed.split_entries import SplitEntries
from jax_sla._distributed.strip import Strip
from jax_sla._krylov.probes import irregular
from jax_sla._matrix.compressed_rows import rows_of, sorted_rows
from jax_sla._matrix.entries import Entries, MergedPattern, take
from jax_sla._matrix.linear_map import LinearMap
from jax_sla._matrix.operators import FixedPattern
from jax_sla._matrix.pattern import Pattern
from jax_sla._native.backends import BACKENDS, NATIVE
from jax_sla._native.extension import cpu
from jax_sla._native.ffi_lowering import CpuHandler
from jax_sla._native.implementation import Call, lower_by_choice
from jax_sla._native.loops import any_member, while_loop
from jax_sla._native.primitive import BatchedPrimitive, like_first
from jax_sla._preconditioners import incomplete_factor
from jax_sla._preconditioners.choice import BLOCK_FACTORS
from jax_sla._preconditioners.levels import Schedule, schedule_for
from jax_sla._solving.failure import Policy
from jax_sla._solving.implicit import info_types
from jax_sla._status import LAST_OK, Status

_MOST_SHIFTS = 4


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _BlockFactor:
    """A subclass has `factor(values, sizes)` and `solve` for one device, with the rows' sizes."""

    source: Any  # of each of the block's values, among the device's; padding is one past the last
    diagonal: Any

    def set_up(self, matrix: SplitEntries) -> list[jax.Array]:
        def local(own: Any, blocks: SquareBlocks, values: jax.Array, sizes: jax.Array) -> Any:
            # A row whose entries all lie outside the block gets a diagonal of its own size.
            is_empty = blocks.row_peaks(jnp.where(blocks.rows.col < len(sizes), values, 0)) == 0
            inner, sizes = take(jnp.append(values, 0), own.source), sizes.astype(values.dtype)
            return own.factor(inner.at[own.diagonal].add(jnp.where(is_empty, sizes, 0)), sizes)

        return matrix.devices.each(local, self, matrix.blocks, matrix.values, matrix.row_sizes())

    def linear_map(self, matrix: SplitEntries, *state: jax.Array) -> LinearMap:
        return on_each_device(matrix, type(self).solve, self, state)  # type: ignore[attr-defined]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Direct(_BlockFactor):
    plan: Any
    structure: int = dataclasses.field(metadata=STATIC)
    stored_size: int = dataclasses.field(metadata=STATIC)

    def factor(self, values: jax.Array, sizes: jax.Array) -> list[jax.Array]:
        """A block may be singular though the matrix is not. Its diagonal is then raised."""

        def attempt(tried: Any, shift: Any, *_: Any) -> tuple[Any, ...]:
            shifted = values.at[self.diagonal].add(shift * sizes)
            options = {"structure": self.structure, "size": self.stored_size}
            state = [shifted, *_direct_factor_p(self.plan, shifted, **options)]
            status = self._solved(state, irregular(len(sizes), values) * sizes, False)[1][0]
            has_failed = (status > LAST_OK) & (status != Status.NON_FINITE.value)
            return (
                tried + 1,
                jnp.where(has_failed, jnp.maximum(32 * shift, 0.001), shift),
                has_failed,
                state,
            )

        blank = [values, jnp.zeros(self.stored_size, values.dtype), jnp.zeros(2, np.int32)]
        return while_loop(
            lambda tried, _, has_failed, __: (tried <= _MOST_SHIFTS) & any_member(has_failed),
            attempt,
            (0, jnp.zeros((), values.real.dtype), True, blank),
        )[-1]

    def solve(self, state: Any, r: jax.Array, transpose: bool) -> jax.Array:
        return self._solved(state, r, transpose)[0]

    def _solved(self, state: Any, r: jax.Array, transpose: bool) -> list[jax.Array]:
        options = {
            "structure": self.structure,
            "failure_fill": int(Policy.KEEP.fill),
            "by_columns": False,
        }
        return _direct_solve_p(self.plan, r, *state, transpose=transpose, **options)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Incomplete(_BlockFactor):
    plan: Any
    definite: bool = dataclasses.field(metadata=STATIC)

    def factor(self, values: jax.Array, _: jax.Array) -> list[jax.Array]:
        return _incomplete_factor_p(self.plan, values, definite=self.definite)

    def solve(self, state: Any, r: jax.Array, transpose: bool) -> jax.Array:
        return _incomplete_solve_p(self.plan, r, *state, transpose=transpose)[0]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _PortableIncomplete(_BlockFactor):
    row: Any
    col: Any
    steps: list[Any]  # the tables of a `Schedule`, flattened
    shapes: tuple[tuple[int, ...], ...] = dataclasses.field(metadata=STATIC)
    definite: bool = dataclasses.field(metadata=STATIC)

    def factor(self, values: jax.Array, _: jax.Array) -> list[jax.Array]:
        return [incomplete_factor.set_up(self._entries(values), self.definite, self._schedule)]

    def solve(self, state: Any, r: jax.Array, transpose: bool) -> jax.Array:
        inverse = incomplete_factor.linear_map(self._entries(*state), state[0], self._schedule)
        return inverse.transposed(transpose)(r)

    def _entries(self, values: jax.Array) -> Entries:
        return Entries(self.row, self.col, values, (len(self.diagonal), len(self.diagonal)))

    @property
    def _schedule(self) -> Schedule:
        return Schedule(
            self.diagonal, *(x.reshape(to) for x, to in zip(self.steps, self.shapes, strict=True))
        )


def has_kernels(comm: Communicator) -> bool:
    return BACKENDS.get(comm.mesh.devices.flat[0].platform) == NATIVE


def analyse(strip: Strip, name: str) -> Inverse:
    comm, blocks = strip.rows.comm, _diagonal_blocks(strip)
    (count,) = largest(comm, [each.nnz for each in blocks])
    rows, columns = [rows_of(each) for each in blocks], [each.indices for each in blocks]
    source = padded([each.data for each in blocks], count, strip.entries.block)
    diagonal = np.stack([np.flatnonzero(i == j) for i, j in zip(rows, columns, strict=True)])
    shared, shape, definite = (source, diagonal.astype(np.int32)), blocks[0].shape, name == "ic0"

    def joined(plans: list[np.ndarray]) -> np.ndarray:
        return padded(plans, *largest(comm, list(map(len, plans))))

    if name in BLOCK_FACTORS:
        if not has_kernels(comm):
            raise ValueError(
                f"preconditioner {name!r} runs only on CPUs; use 'amg', 'ilu0' or 'ic0'"
            )
        method = BLOCK_FACTORS[name]

        def plan(row: np.ndarray, col: np.ndarray) -> np.ndarray:
            """Padding is more entries at (0, 0), so that every plan takes as many values."""
            return method._square_solver(FixedPattern(shape), Pattern(row, col, shape)).task.plan

        plans = comm.together(lambda: list(map(plan, padded(rows, count), padded(columns, count))))
        sizes = [cpu.stored_factor_size(each, method._structure) for each in plans]
        return _Direct(*shared, joined(plans), int(method._structure), *largest(comm, sizes))
    if has_kernels(comm):
        plans = [
            cpu.compress_rows(i, j, shape[0], shape[1], True)
            for i, j in zip(rows, columns, strict=True)
        ]
        return _Incomplete(*shared, joined(plans), definite)

    merged = (MergedPattern(i, j, i, shape) for i, j in zip(rows, columns, strict=True))
    schedules = [schedule_for(each)[1:] for each in merged]
    tables = [_padded_steps(comm, kind) for kind in zip(*schedules, strict=True)]
    flat, shapes = [x.reshape(len(x), -1) for x in tables], tuple(x.shape[1:] for x in tables)
    return _PortableIncomplete(
        *shared, padded(rows, count), padded(columns, count), flat, shapes, definite
    )


def _diagonal_blocks(strip: Strip) -> list[csr_array]:
    """Each is padded to one order, and has a diagonal. Its values number the device's entries."""
    order, blocks = strip.rows.block, []
    # The numbers count from 1 until the end, since SciPy's sums drop zeros.
    numbered = strip.with_values(np.arange(1, strip.pattern.nnz + 1))
    for rows, entries in zip(strip.rows.slices, strip.entries.slices, strict=True):
        block = numbered[rows, rows]
        block.resize((order, order))
        is_padding = np.arange(order) >= rows.stop - rows.start
        # A padded row's diagonal gets the number that is one past the device's last entry.
        filling = is_padding * (entries.start + strip.entries.block + 1)
        blocks.append(sorted_rows(block + scipy.sparse.diags_array(filling, dtype=filling.dtype)))
        blocks[-1].data -= entries.start + 1
    return blocks


def _padded_steps(comm: Communicator, tables: Any) -> np.ndarray:
    steps, operands, width = largest(comm, *zip(*(each.shape for each in tables), strict=True))
    result = np.full((len(tables), max(steps, 1), operands, width), -1, np.int32)
    for own, table in zip(result, tables, strict=True):
        own[: len(table), :, : table.shape[-1]] = table
    return result


class _Kernel(CpuHandler[Call]):
    def attributes(self, call: Call) -> dict[str, Any]:
        params = {name: each for name, each in call.params.items() if name != "size"}
        return {name: x if isinstance(x, bool) else np.int64(x) for name, x in params.items()}


def _factor_types(values: Any, *, size: int, **_: Any) -> list[tuple[int, Any]]:
    return [(size, values.dtype), (2, np.int32)]


def _solution_types(b: Any, *_: Any, **__: Any) -> list[tuple[int, Any]]:
    return [*like_first(b), *info_types(b.dtype)]


# Each device has a plan of its own, so these call the CPU's handlers with no pattern in hand.
_direct_factor_p = BatchedPrimitive("jax_sla_direct_factor", _factor_types, tables=1, vectors=1)
_direct_solve_p = BatchedPrimitive("jax_sla_direct_solve", _solution_types, tables=1, vectors=1)
_incomplete_factor_p = BatchedPrimitive(
    "jax_sla_incomplete_factor", like_first, tables=1, vectors=1
)
_incomplete_solve_p = BatchedPrimitive("jax_sla_incomplete_solve", like_first, tables=1, vectors=1)
for _each in (_direct_factor_p, _direct_solve_p, _incomplete_factor_p, _incomplete_solve_p):
    lower_by_choice(_each, [_Kernel()])
