"""Evaluates the equations whose operands are all known, which give indices and masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jax_sla._jacobian.dependence import rules
from jax_sla._jacobian.dependence.values import (
    Known,
    PartlyKnown,
    Value,
    holds_numbers,
    partly_known,
    sets_of,
)

# These give a zero only where an operand has one, or by choosing among operands.
_KEEPS_ZEROS = {
    *rules.MOVES,
    *rules.INDEXED,
    *("abs", "complex", "conj", "convert_element_type", "div", "imag", "integer_pow", "iota"),
    *("max", "min", "mul", "neg", "real", "select_n", "sqrt", "square"),
} - {"scatter-add", "scatter-sub"}
# No solve, callback or unknown primitive is run, since it may be costly or have effects.
_EVALUATED = {
    *_KEEPS_ZEROS,
    *rules.INDEXED,
    *rules.ELEMENTWISE,
    *rules.REDUCTIONS,
    *rules.CUMULATIVE,
    *("dot_general", "platform_index", "reduce", "sort", "top_k"),
}


def moves_some_known_integers(eqn: Any, operands: Sequence[Value]) -> bool:
    return (
        eqn.primitive.name in rules.MOVES
        and any(operands)
        and not any(map(sets_of, operands))
        and eqn.outvars[0].aval.dtype.kind in "iu"
    )


def partly_evaluated(eqn: Any, operands: Sequence[Value]) -> list[Value]:
    parts = [partly_known(x, v.aval) for x, v in zip(operands, eqn.invars, strict=True)]
    arrays = rules.run(eqn, *(part.array for part in parts))
    return list(map(PartlyKnown, arrays, rules.run(eqn, *(part.is_known for part in parts))))


def can_evaluate(eqn: Any, operands: Sequence[Value]) -> bool:
    return (
        eqn.primitive.name in _EVALUATED
        and all(isinstance(operand, Known) for operand in operands)
        and all(holds_numbers(result.aval) for result in eqn.outvars)
    )


def evaluated(eqn: Any, operands: Sequence[Any]) -> list[Value]:
    arrays = rules.run(eqn, *(operand.array for operand in operands))
    return [Known(array, _has_exact_zeros(eqn, operands, array)) for array in arrays]


def _has_exact_zeros(eqn: Any, operands: Sequence[Known], result: np.ndarray) -> bool:
    if result.dtype.kind in "biu":
        return True
    if not all(operand.has_exact_zeros for operand in operands):
        return False
    if eqn.primitive.name in ("add", "add_any", "sub"):  # Whole numbers cancel exactly.
        cancelled = np.broadcast_to(operands[0].array, result.shape)[result == 0]
        return bool((cancelled == cancelled.round()).all())
    return eqn.primitive.name in _KEEPS_ZEROS
