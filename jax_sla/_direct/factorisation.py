"""What a direct method asks for, on one pattern."""

import dataclasses

from jax_sla._direct.analysis import direct_plan, pivot_order
from jax_sla._matrix.operators import Shape
from jax_sla._matrix.pattern import Pattern, Table
from jax_sla._native.extension import cpu
from jax_sla._native.primitive import NO_TABLE


@dataclasses.dataclass(frozen=True)
class Factorisation:
    """`pattern` is None if the indices are traced.

    The array of a stored factor is sized for `layout`. An implementation may put a smaller layout
    in it, and the factor's tag then says so.
    """

    structure: cpu.Structure
    wanted: str  # the method's `implementation`
    shape: Shape
    pattern: Pattern | None
    spare: int = 0  # as for `pivot_order`
    layout: cpu.FactorLayout = cpu.FactorLayout.EMPTY
    is_for_cpu: bool = False  # only its kernels take a matrix in block triangular form

    def in_layout(self, layout: cpu.FactorLayout) -> "Factorisation":
        return dataclasses.replace(self, layout=layout)

    @property
    def is_symmetric(self) -> bool:
        return self.structure != cpu.Structure.GENERAL

    @property
    def freedom(self) -> cpu.Freedom:
        if self.is_symmetric:
            return cpu.Freedom.SYMMETRIC
        return cpu.Freedom.BLOCK_TRIANGULAR if self.is_for_cpu else cpu.Freedom.ANY_PIVOTS

    def for_gpu(self) -> "Factorisation":
        return dataclasses.replace(self, is_for_cpu=False) if self.order.has_stages else self

    @property
    def is_dense(self) -> bool:
        return self.layout == cpu.FactorLayout.DENSE

    @property
    def order(self) -> cpu.PivotOrder:
        assert self.pattern is not None
        return pivot_order(self.pattern, self.freedom, self.spare)

    @property
    def plan(self) -> Table:
        if self.pattern is None:
            return NO_TABLE
        return direct_plan(self.pattern, self.freedom, self.spare, self.layout)

    @property
    def stored_size(self) -> int:
        """The numbers in one member's factor, with its condition estimates and its scales."""
        return cpu.stored_factor_size(self.plan, self.structure)

    @property
    def triangle_size(self) -> float:
        """The numbers in one triangle of that factor, which may include explicit zeros."""
        return self.stored_size / (1 if self.is_symmetric else 2) - self.shape[0]
