"""What a kernel keeps where."""

import dataclasses
from typing import Any

from jax_sla._attention.mosaic import gpu
from jax_sla._attention.mosaic.configs import COLUMNS, Config, padded_head_dim
from jax_sla._attention.passes import BACKWARD_QUERIES, FORWARD, Pass
from jax_sla._attention.problem import Field, Problem, Side


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that is static about one kernel."""

    problem: Problem
    step: Pass
    config: Config
    interpret: bool

    @property
    def width(self) -> int:
        return padded_head_dim(self.problem)

    @property
    def heads(self) -> int:
        return self.problem.heads if self.step.side is Side.QUERIES else self.problem.kv_heads

    @property
    def columns(self) -> int:
        """Those in a group of shared memory. A product's inner size must be a multiple of it."""
        return min(COLUMNS, self.config.block)

    @property
    def sweeps(self) -> int:
        return 2 if self.step == BACKWARD_QUERIES else 1

    @property
    def reads(self) -> dict[str, Field]:
        names = [*self.step.reads, *["k_ids"] * self.problem.has_segment_ids]
        return {name: self.problem.field(name) for name in names if name != "out"}

    @property
    def residents(self) -> dict[str, Field]:
        """The tile's own vectors, which stay in shared memory."""
        own = {name: field for name, field in self.reads.items() if field.side is self.step.side}
        return {name: field for name, field in own.items() if field.is_vector}

    @property
    def streams(self) -> dict[str, Field]:
        """The partners' vectors and numbers, which pass through shared memory in blocks."""
        side = self.step.side.other
        return {name: field for name, field in self.reads.items() if field.side is side}

    @property
    def cleaned(self) -> list[str]:
        """The streams whose stray rows are zeroed. The forward pass replaces stray keys' scores."""
        vectors = [name for name, field in self.streams.items() if field.is_vector]
        return ["v"] if self.step == FORWARD else vectors

    def stream_of(self, field: Field) -> str:
        return next(name for name, each in self.streams.items() if each == field)

    def field(self, name: str) -> Field:
        """As the kernel sees it. Numbers have their rows together, and each result is an array."""
        field = self.problem.field(name)
        if field.is_vector:
            axes = field.axes.replace("P", "") if name in self.step.writes else field.axes
            axes = axes if self.config.is_hopper else "BHSD"  # which Ampere's copies need
            return dataclasses.replace(field, axes=axes, dtype=self.problem.dtype)
        return dataclasses.replace(field, axes="BHS" if "H" in field.axes else "BS")

    def shared(self, field: Field, *shape: int) -> Any:
        if field.is_vector:
            return gpu.shared((*shape, self.width), self.problem.dtype, self.columns)
        return gpu.shared(shape, field.dtype)
