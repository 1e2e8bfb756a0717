"""The preconditioners of a distributed matrix, and the choice among them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax

from jax_sla._distributed import block_factors, hierarchy
from jax_sla._distributed.layout import Layout
from jax_sla._distributed.local_inverse import DiagonalBlocks, Inverse
from jax_sla._distributed.tables import Tables
from jax_sla._matrix.linear_map import LinearMap
from jax_sla._matrix.operators import FixedPattern
from jax_sla._preconditioners.choice import BLOCK_FACTORS, BuiltIn, Kind, built_in
from jax_sla._preconditioners.options import AMG, BlockJacobi


@dataclasses.dataclass(frozen=True)
class WithTables(BuiltIn):
    """Its arrays are the leaves of an `Inverse`, and then that one's state."""

    structure: Any = None

    def prepare(self, matrix: Any, *tables: jax.Array) -> Sequence[jax.Array]:
        return self.structure.unflatten(tables).set_up(matrix)

    def linear_map(self, matrix: Any, *stored: jax.Array) -> LinearMap:
        count = self.structure.num_leaves
        return self.structure.unflatten(stored[:count]).linear_map(matrix, *stored[count:])


def analysed(method: Any, layout: Layout) -> Tables | None:
    """The `Inverse` for a Krylov method's preconditioner, unless that is diagonal or absent."""
    given, comm = method.preconditioner, layout.comm
    if given is not None and not isinstance(given, str | BlockJacobi | AMG):
        raise TypeError(
            f"preconditioner is {given!r}, but a distributed matrix takes no function or factor; "
            "use 'amg', 'jacobi', 'block_jacobi', 'ilu0', 'ic0', 'lu', 'cholesky' or 'ldl'"
        )
    if given == "amg" or isinstance(given, AMG):
        options = given if isinstance(given, AMG) else AMG()
        return layout.kept(options, lambda: Tables(comm, hierarchy.analyse(layout, options)))
    if given in ("ilu0", "ic0", *BLOCK_FACTORS):
        key = given, block_factors.has_kernels(comm)
        return layout.kept(key, lambda: Tables(comm, block_factors.analyse(layout.strip, given)))
    choice = built_in(given, method, FixedPattern((layout.order, layout.order)), None)
    return (
        Tables(comm, DiagonalBlocks(choice.block_size))
        if choice.kind is Kind.BLOCK_JACOBI
        else None
    )


def choice_for(method: Any, inverse: Inverse | None, order: int) -> tuple[BuiltIn, list[jax.Array]]:
    """The preconditioner as the Krylov methods see it, and its tables."""
    if inverse is None:
        return built_in(method.preconditioner, method, FixedPattern((order, order)), None), []
    tables, structure = jax.tree.flatten(inverse)
    # The iteration reads from the kind only that there is a state, and that it is no diagonal.
    return WithTables(Kind.BLOCK_JACOBI, structure=structure), tables
