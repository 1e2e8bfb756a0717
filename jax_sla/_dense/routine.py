"""A dense routine: one primitive on shaped arrays. `implementations.py` says what runs it."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.interpreters import ad

from jax_sla._native.batches import flatten, unflatten
from jax_sla._native.primitive import BatchedPrimitive

Shape = tuple[int, ...]
# The shape and dtype of each result for one member, from the dtype and the operands' shapes.
Results = Callable[..., Sequence[tuple[Shape, Any]]]
Rule = Callable[..., tuple[Sequence[jax.Array], Sequence[jax.Array | None]]]


class Routine:
    """Takes row-major arrays of one floating dtype, and int32 pivots. Batch axes broadcast.

    `ranks` counts the axes that each operand has for one member. With `has_rhs` the first operand
    is a right-hand side, and the others may have batch axes of size 1 where it has not: they are
    shared, not copied. Options are Python flags and integers.
    """

    def __init__(self, name: str, ranks: Shape, results: Results, *, has_rhs: bool = False) -> None:
        self.name, self._ranks, self._results = name, ranks, results
        self.primitive = BatchedPrimitive(
            f"jax_sla_{name}", self._flat_types, tables=0, vectors=1 if has_rhs else len(ranks)
        )

    def __call__(self, *arrays: jax.Array, **options: bool | int) -> list[jax.Array]:
        ranks = self._ranks[: len(arrays)]
        shapes = tuple(a.shape[a.ndim - rank :] for a, rank in zip(arrays, ranks, strict=True))
        flat = self.primitive(*map(flatten, arrays, ranks), shapes=shapes, **options)
        wanted = self._results(arrays[0].dtype, *shapes, **options)
        return [unflatten(each, shape) for each, (shape, _) in zip(flat, wanted, strict=True)]

    def derivative(self, rule: Rule) -> Rule:
        """A decorator for `rule(operands, tangents, **options)`, giving results and their tangents.

        A tangent that is zero is None, and trailing ones may be left out of those returned. The
        rule sits on the primitive, since JAX may inline a `custom_jvp` before a second derivative.
        """

        def on_flat(operands: Any, tangents: Any, *, shapes: Any, **options: Any) -> Any:
            moves = [
                None if type(tangent) is ad.Zero else unflatten(tangent, shape)
                for tangent, shape in zip(tangents, shapes, strict=True)
            ]
            results, changes = rule(list(map(unflatten, operands, shapes)), moves, **options)
            flat = [_flat(each, operands[0]) for each in results]
            return flat, [
                ad.Zero(jax.typeof(result).to_tangent_aval())
                if change is None
                else _flat(change, result)
                for result, change in itertools.zip_longest(flat, changes)
            ]

        ad.primitive_jvps[self.primitive] = on_flat
        return rule

    def _flat_types(self, first: Any, *_: Any, shapes: Any, **options: Any) -> list[Any]:
        results = self._results(first.dtype, *shapes, **options)
        return [(math.prod(shape), dtype) for shape, dtype in results]


def on_flat_arrays(function: Callable[..., Sequence[jax.Array]]) -> Callable[..., list[jax.Array]]:
    """From a function with the signature of a routine, to one with that of its primitive."""

    def run(*flat: jax.Array, shapes: Any, **options: Any) -> list[jax.Array]:
        results = function(*map(unflatten, flat, shapes), **options)
        return [_flat(each, flat[0]) for each in results]

    return run


def _flat(result: jax.Array, model: jax.Array) -> jax.Array:
    """With one axis after the batch axes, like the model."""
    return flatten(result, result.ndim - model.ndim + 1)
