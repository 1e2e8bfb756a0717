"""Smoothed aggregation across devices, with the cycle of `_preconditioners/multigrid.py`."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jax_sla._distributed.devices import Devices
from jax_sla._distributed.exchange import Gather
from jax_sla._distributed.local_inverse import DiagonalBlocks
from jax_sla._distributed.row_blocks import RowBlocks, SquareBlocks
from jax_sla._distributed.sparse_product import FetchingProduct, Product
from jax_sla._distributed.split_entries import SplitEntries, product
from jax_sla._matrix.linear_map import LinearMap
from jax_sla._preconditioners.hierarchy import COARSEST_BLOCK
from jax_sla._preconditioners.multigrid import smoothers, v_cycle, with_raised_diagonal


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Move:
    """Hands a small level to fewer devices, where it exchanges less and coarsens further."""

    values: Gather
    there: Gather
    back: Gather


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Level:
    """The way from a matrix A to `coarse`, which is `P^T A P` with `P = S T` for a smoother S."""

    filtered: RowBlocks | None  # S, if its weak couplings lead to further rows of T
    tentative: Any  # the values of T, as the bits of float32
    prolongation: RowBlocks
    restriction: RowBlocks
    mirror: Gather  # from the values of P to those of P^T
    s_t: Product
    a_p: FetchingProduct
    r_ap: FetchingProduct
    move: Move | None
    coarse: SquareBlocks

    def numbers(self, fine: RowBlocks, a: Any, smoother: Any, axis: Any) -> list[jax.Array]:
        """On one device: the values of P, of P^T and of the coarse matrix."""
        t = jax.lax.bitcast_convert_type(self.tentative, np.float32).astype(smoother.dtype)
        p = self.prolongation.cleared(self.s_t(self.filtered or fine, smoother, t)).astype(a.dtype)
        r = self.mirror(p, axis)
        coarse = self.r_ap(self.restriction, r, self.a_p(fine, a, p, axis), axis)
        return [p, r, self.move.values(coarse, axis) if self.move else coarse]

    def transfer(self, devices: Devices, p: jax.Array, r: jax.Array) -> LinearMap:
        """P, from the coarse matrix's devices."""
        plain = LinearMap(
            product(devices, self.prolongation, p), product(devices, self.restriction, r)
        )
        if self.move is None:
            return plain

        def moving(gather: Gather) -> Any:
            return lambda x: devices.each(lambda own, x: own(x, devices.axis), gather, x)

        return plain @ LinearMap(moving(self.move.back), moving(self.move.there))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Multigrid:
    """Its state: A, then W, P, P^T and the coarse matrix of each level, then the last's inverse."""

    levels: list[Level]

    def set_up(self, matrix: Any) -> list[jax.Array]:
        devices, matrix = matrix.devices, with_raised_diagonal(matrix)
        state = [matrix.values]
        for level in self.levels:
            weights, smoother = smoothers(matrix)
            numbers = functools.partial(Level.numbers, axis=devices.axis)
            operands = level, matrix.blocks.rows, matrix.values, smoother
            p, r, coarse = devices.each(numbers, *operands)
            matrix = SplitEntries.of(devices, level.coarse, coarse)
            state += [weights, p, r, matrix.values]
        return [*state, *_coarsest(matrix).set_up(matrix)]

    def linear_map(self, matrix: SplitEntries, *state: jax.Array) -> LinearMap:
        matrix = matrix.with_values(state[0])
        if not self.levels:
            return _coarsest(matrix).linear_map(matrix, state[1])
        (level, *deeper), (_, weights, p, r, *rest) = self.levels, state
        coarse = SplitEntries.of(matrix.devices, level.coarse, rest[0])
        below, transfer = (
            Multigrid(deeper).linear_map(coarse, *rest),
            level.transfer(matrix.devices, p, r),
        )
        return v_cycle(matrix, weights, transfer @ below @ transfer.transposed())


def _coarsest(matrix: SplitEntries) -> DiagonalBlocks:
    rows = matrix.blocks.rows.sizes.rows
    return DiagonalBlocks(rows if rows <= COARSEST_BLOCK else 1)
