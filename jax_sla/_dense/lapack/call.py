"""Checks and promotes a user's arrays, and makes one compiled call of a routine."""

import dataclasses
import functools
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_choice, as_flag, as_numbers
from jax_sla._dense.arguments import promote
from jax_sla._dense.routine import Routine
from jax_sla._solving.rank_rule import VectorLayout


def transposition(trans: Any) -> dict[str, bool]:
    """The options of a routine for LAPACK's letter."""
    letter = as_choice("trans", trans, "N", "T", "C")
    return {"transpose": letter != "N", "conjugate": letter == "C"}


@dataclasses.dataclass(frozen=True)
class Caller:
    """Calls a routine on arrays that are named as the user knows them, in the routine's order.

    An array named `b` follows the rank rule, `pivots` become int32, and the others are promoted.
    """

    routine: Routine
    instead: str  # what to differentiate in its place
    conjugated: bool = False  # conjugate the first operand and the result

    def __call__(
        self, arrays: dict[str, Any], columns: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        columns = None if columns is None else as_flag("columns", columns)
        if "b" in arrays:
            arrays = {**arrays, "b": as_numbers("b", arrays["b"])}
        return _compiled(self, tuple(arrays), columns, tuple(options.items()), *arrays.values())


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2, 3))
def _run(
    caller: Caller, names: tuple[str, ...], columns: bool | None, options: Any, *arrays: jax.Array
) -> tuple[jax.Array, ...]:
    named = dict(zip(names, arrays, strict=True))
    batch = _joint_batch(named)
    pivots = [_narrowed(named.pop("pivots"))] if "pivots" in named else []
    first, *others = *promote(**named), *pivots
    is_vector = False
    if "b" in named:
        layout = VectorLayout.of("b", first, batch, others[0].shape[-1], columns)
        is_vector = not layout.has_columns

    first = first[..., None] if is_vector else first
    first = first.conj() if caller.conjugated else first
    result, *rest = caller.routine(first, *others, **dict(options))
    result = result.conj() if caller.conjugated else result
    return result[..., 0] if is_vector else result, *rest


@_run.defjvp
def _refuse_derivative(caller: Caller, *_: Any) -> NoReturn:
    raise TypeError(
        f"sla.dense.{caller.routine.name} has no derivative; use {caller.instead}, or pass its "
        "inputs through jax.lax.stop_gradient"
    )


_compiled = jax.jit(lambda *arguments: _run(*arguments), static_argnums=(0, 1, 2, 3))


def _joint_batch(arrays: dict[str, jax.Array]) -> tuple[int, ...]:
    """The broadcast batch shape of all arrays but `b`."""
    batches = {
        name: array.shape[: -1 if name in ("pivots", "tau") else -2]
        for name, array in arrays.items()
        if name != "b"
    }
    try:
        return jnp.broadcast_shapes(*batches.values())
    except ValueError:
        given = " and ".join(f"{batch} of {name}" for name, batch in batches.items())
        raise ValueError(
            f"the batch axes {given} do not broadcast; each must be equal or 1"
        ) from None


def _narrowed(pivots: jax.Array) -> jax.Array:
    """A pivot that is too large for int32 stays invalid, and does not wrap."""
    if not np.can_cast(pivots.dtype, np.int32):
        beyond = pivots.shape[-1] + 1
        pivots = jnp.clip(pivots, -beyond if pivots.dtype.kind == "i" else 0, beyond)
    return pivots.astype(np.int32)
