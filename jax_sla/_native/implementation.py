"""What an implementation is, and the one way in which it is chosen.

Each operation has a table of implementations, in the order of preference. The choice is made when
a program is lowered, since only then are the device and the whole batch known.
"""

import abc
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from jax.core import ShapedArray
from jax.interpreters import mlir

from jax_sla._native import gpu
from jax_sla._native.backends import BACKENDS, NATIVE, PORTABLE
from jax_sla._native.explicit_split import Rule
from jax_sla._native.extension import cpu
from jax_sla._native.primitive import BatchedPrimitive

_SYMBOLIC_COUNT = 4096  # what a batch of unknown size is planned as


@dataclasses.dataclass(frozen=True)
class Call:
    """All that a choice may depend on. An operation's subclass gives names to its parts."""

    primitive: BatchedPrimitive
    backend: str
    operands: Sequence[ShapedArray]  # those after the tables
    params: Mapping[str, Any]
    devices: int = 1  # over which XLA may split the batch
    platform: str | None = None
    is_only_platform: bool = True  # an exported program may be for several
    is_exported: bool = False
    warns_without_extension: ClassVar[bool] = False  # if plain JAX is far slower on a GPU

    @property
    def wanted(self) -> str:
        """The name of the implementation that the user has asked for."""
        return "auto"

    @property
    def advice(self) -> str:
        """What to do if that one cannot run."""
        return "use 'auto'"

    def share_of(self, position: int) -> int:
        """How much of an operand's batch one device has, if it is spread over all of them."""
        count = math.prod(self.operands[position].shape[:-1])
        return max(1, -(-count // self.devices)) if isinstance(count, int) else _SYMBOLIC_COUNT


C = TypeVar("C", bound=Call)


class Implementation(abc.ABC, Generic[C]):
    """One way to carry out an operation. Its reasons are clauses, such as "it takes no float16"."""

    name: str  # as in the argument `implementation`; a CPU's and a GPU's may share one
    summary = ""  # for `explain`
    backends: Sequence[str] | None = None  # on which it runs, if not on all

    def obstacle(self, call: C) -> str | None:
        """Why it cannot run this call, even on one of its back ends."""
        return None

    def drawback(self, call: C) -> str | None:
        """Why it does not suit a call that it could run, so that `"auto"` passes it over."""
        return None

    @abc.abstractmethod
    def lowering(self, call: C) -> Rule:
        """The MLIR lowering rule for this call."""

    def memory(self, call: C) -> float:
        """The bytes of its index tables, and of any workspace that XLA does not allocate."""
        return 0

    def register(self, primitive: BatchedPrimitive) -> None:
        """Tells XLA, at import, what it must know to load a program that was exported."""
        return


def why_not(implementation: Implementation[C], call: C) -> str | None:
    """Why the choice passes over an implementation, or None if it would take it."""
    if call.wanted not in ("auto", implementation.name):
        return f"implementation={call.wanted!r} was asked for"
    backends = implementation.backends
    if backends is None or call.backend in backends:
        is_free = call.wanted == "auto"
        return implementation.obstacle(call) or (implementation.drawback(call) if is_free else None)
    if NATIVE in backends:
        return "it runs only on a CPU"
    if call.backend == PORTABLE:
        return "it needs an extension that this device lacks (see `python -m jax_sla`)"
    return f"it runs only on the platform {' or '.join(map(repr, backends))}"


def choose(table: Sequence[Implementation[C]], call: C) -> Any:
    """The first implementation that has nothing against it. A named one runs or is refused."""
    reason = "there is none"
    for implementation in table:
        if (against := why_not(implementation, call)) is None:
            return implementation
        if call.wanted in ("auto", implementation.name):
            reason = against
    raise ValueError(f"implementation {call.wanted!r} cannot run, as {reason}; {call.advice}")


def names_in(table: Sequence[Implementation[Any]]) -> list[str]:
    """What the argument `implementation` may be."""
    return ["auto", *dict.fromkeys(each.name for each in table)]


def lower_by_choice(
    primitive: BatchedPrimitive, table: Sequence[Implementation[Any]], kind: type[Call] = Call
) -> None:
    """Lowers `primitive` by the implementation that `choose` picks, on every platform."""

    def lower(platform: str | None, ctx: Any, *operands: Any, **params: Any) -> Any:
        cpu.listen_for_ctrl_c()  # here Python's lock is held, and a handler must wait for it
        backend, types = BACKENDS.get(platform or "", PORTABLE), ctx.avals_in[primitive.tables :]
        is_alone = len(ctx.module_context.platforms) == 1
        is_exported = ctx.module_context.lowering_parameters.for_export
        call = kind(
            primitive, backend, types, params, partitions(ctx), platform, is_alone, is_exported
        )
        if (
            kind.warns_without_extension
            and backend == PORTABLE
            and gpu.OBSTACLES.get(platform or "")
        ):
            gpu.warn_of_missing_extension(platform)
        return choose(table, call).lowering(call)(ctx, *operands, **params)

    for platform in (None, *BACKENDS):
        mlir.register_lowering(primitive, functools.partial(lower, platform), platform=platform)
    for implementation in table:
        implementation.register(primitive)


def partitions(ctx: Any) -> int:
    """The number of devices over which XLA may still split an array."""
    context = ctx.module_context.axis_context
    if isinstance(context, mlir.SPMDAxisContext):
        sizes = context.mesh.shape.items()
        return math.prod(size for name, size in sizes if name not in context.manual_axes)
    return context.num_devices
