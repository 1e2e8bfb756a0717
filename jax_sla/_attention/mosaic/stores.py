"""Writes a consumer's results, and no row beyond its tile's. A copy's size is static."""

from collections.abc import Sequence

import jax
from jax.experimental import pallas as pl

from jax_sla._attention.mosaic import gpu
from jax_sla._attention.mosaic.configs import ALIGNMENT, COLUMNS
from jax_sla._attention.mosaic.consumer import Consumer


def write(space: Consumer, results: Sequence[jax.Array]) -> None:
    vectors, numbers = space.guarded_results(results)
    first, stop = space.written_rows
    is_split = space.plan.config.splits_columns
    if is_split:
        # Both consumers read all columns of the residents, which are about to be overwritten.
        gpu.arrive(space.scratch.turns.at[1 - space.index])
        gpu.wait(space.scratch.turns.at[space.index])
    parked = space.park(vectors)

    def all_at_once() -> None:
        gpu.fence()
        for name, ref in parked.items():
            gpu.start_store(ref, space.stored(name, space.own_rows, columns=space.columns))

    def in_pieces() -> None:
        for name, ref in parked.items():
            _write_pieces(space, name, ref)

    if is_split:  # some columns of each row are not adjacent in shared memory
        in_pieces()
    else:
        jax.lax.cond(stop - first == space.tile_size, all_at_once, in_pieces)
    space.write_numbers(numbers, space.scratch.numbers.at[space.index])
    gpu.wait_for_stores()
    gpu.fence()


def _write_pieces(space: Consumer, name: str, parked: gpu.Ref) -> None:
    """Only plain shared memory can be copied from any row. It holds a few columns at a time."""
    staging, (first, stop) = space.scratch.staging.at[space.index], space.written_rows
    rest = stop - ((stop - first) & (ALIGNMENT - 1))

    @pl.when(first < stop)
    def _() -> None:
        @pl.loop(0, space.columns.size // COLUMNS)
        def _(group: jax.Array) -> None:
            gpu.wait_for_stores()
            staging[...] = gpu.load_rows(parked.at[:, pl.ds(group * COLUMNS, COLUMNS)])
            gpu.fence()

            def store(row: jax.Array, size: int) -> None:
                rows = pl.ds(space.tile.row - space.own_lead + row, size)
                columns = pl.ds(space.columns.start + group * COLUMNS, COLUMNS)
                target = space.stored(name, rows, columns=columns)
                gpu.start_store(staging.at[pl.ds(row, size)], target)

            pl.loop(first, rest, step=ALIGNMENT)(lambda row: store(row, ALIGNMENT))
            pl.loop(rest, stop)(lambda row: store(row, 1))
