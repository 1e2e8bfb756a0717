"""A dense routine: one primitive on shaped arrays, with a form for each back end."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.interpreters import ad

from jax_sla._native.backends import NATIVE, PORTABLE, lower_by_backend
from jax_sla._native.batches import flatten, unflatten
from jax_sla._native.ffi_lowering import ffi_rule
from jax_sla._native.jax_lowering import jax_rule
from jax_sla._native.primitive import BatchedPrimitive

Shape = tuple[int, ...]
# The shape and dtype of each result for one member, from the dtype and the operands' shapes.
Results = Callable[..., Sequence[tuple[Shape, Any]]]
Form = TypeVar("Form", bound=Callable[..., Sequence[jax.Array]])
Rule = Callable[..., tuple[Sequence[jax.Array], Sequence[jax.Array | None]]]


class Routine:
    """Takes row-major arrays of one floating dtype, and int32 pivots. Batch axes broadcast.

    `ranks` counts the axes that each operand has for one member. With `has_rhs` the first operand
    is a right-hand side, and the others may have batch axes of size 1 where it has not: they are
    shared, not copied. Options are Python flags and integers.
    """

    def __init__(self, name: str, ranks: Shape, results: Results, *, has_rhs: bool = False) -> None:
        self.name = name
        self._ranks = ranks
        self.results = results
        self._matrix = int(has_rhs)  # the operand whose shape the CPU handler is told
        self._forms: dict[str, Callable[..., Sequence[jax.Array]]] = {}
        self.primitive = BatchedPrimitive(
            f"jax_sla_{name}", self._flat_types, tables=0, vectors=1 if has_rhs else len(ranks)
        )
        self._native_rule = ffi_rule(self.primitive, self._attributes)
        lower_by_backend(self.primitive, self._lower)

    def __call__(self, *arrays: jax.Array, **options: bool | int) -> list[jax.Array]:
        ranks = self._ranks[: len(arrays)]
        shapes = tuple(a.shape[a.ndim - rank :] for a, rank in zip(arrays, ranks, strict=True))
        flat = self.primitive(*map(flatten, arrays, ranks), shapes=shapes, **options)
        wanted = self.results(arrays[0].dtype, *shapes, **options)
        return [unflatten(each, shape) for each, (shape, _) in zip(flat, wanted, strict=True)]

    def form(self, *backends: str) -> Callable[[Form], Form]:
        """A decorator for a function that has the signature of `__call__` and may call others.

        Its operands have equally many batch axes, and its results have those of the first. A back
        end without a form of its own uses the portable one, and the CPU its handler.
        """

        def register(function: Form) -> Form:
            self._forms.update(dict.fromkeys(backends, function))
            return function

        return register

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
        results = self.results(first.dtype, *shapes, **options)
        return [(math.prod(shape), dtype) for shape, dtype in results]

    def _attributes(self, shapes: Any, **options: Any) -> dict[str, Any]:
        rows, columns = shapes[self._matrix]
        given = {"rows": rows, "columns": columns, **options}
        return {key: x if isinstance(x, bool) else np.int64(x) for key, x in given.items()}

    def _lower(self, backend: str, ctx: Any, *operands: Any, **params: Any) -> Any:
        if backend == NATIVE and NATIVE not in self._forms:
            return self._native_rule(ctx, *operands, **params)
        form = self._forms.get(backend) or self._forms[PORTABLE]

        def on_flat(*flat: jax.Array, shapes: Any, **options: Any) -> list[jax.Array]:
            results = form(*map(unflatten, flat, shapes), **options)
            return [_flat(each, flat[0]) for each in results]

        return jax_rule(on_flat)(ctx, *operands, **params)


def _flat(result: jax.Array, model: jax.Array) -> jax.Array:
    """With one axis after the batch axes, like the model."""
    return flatten(result, result.ndim - model.ndim + 1)
