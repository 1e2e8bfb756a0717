"""Evaluates the equations whose operands are all known, which give indices and masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jax_sla._jacobian.dependence import rules
from jax_sla._jacobian.dependence.values import Known, Value, holds_numbers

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
