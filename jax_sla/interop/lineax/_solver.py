"""`factor` and its solves as a lineax solver. Derivatives are lineax's own."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx

from jax_sla._jacobian.detection import pattern_of_map
from jax_sla._jacobian.flat_layout import FlatLayout
from jax_sla._jacobian.off_pattern import explanation
from jax_sla._jacobian.pattern_check import missed_row
from jax_sla._jacobian.recovery import coloured_products, layout_of, read_values
from jax_sla._krylov.methods import Krylov, LeastSquares
from jax_sla._matrix.algebra import with_diagonal
from jax_sla._matrix.convert import as_pattern
from jax_sla._matrix.pattern import Pattern
from jax_sla._matrix.sparse_matrix import SparseMatrix
from jax_sla._method import Method
from jax_sla._native.warning import warn_when_run
from jax_sla._pseudoinverse.methods import Augmented, AugmentedOrLSMR
from jax_sla._sparse.methods import resolve_method
from jax_sla._sparse.solve import Factor, factor
from jax_sla._status import Status
from jax_sla.interop.lineax._operator import SparseOperator

# Every other failure becomes `singular`, which lineax also uses when a declared property, such as
# the pattern, does not hold. Its `breakdown` would not do, since that message is about GMRES.
_RESULTS = {
    Status.ILL_CONDITIONED: lx.RESULTS.conlim,
    Status.MAX_ITERATIONS: lx.RESULTS.max_steps_reached,
    Status.BREAKDOWN: lx.RESULTS.breakdown,
    Status.NON_FINITE: lx.RESULTS.nonfinite_input,
}


class _State(eqx.Module):
    factor: Factor
    missed_row: jax.Array
    inputs: FlatLayout = eqx.field(static=True)
    outputs: FlatLayout = eqx.field(static=True)


class SparseSolver(lx.AbstractLinearSolver):
    """Solves with any sparse lineax operator. No dense matrix is formed.

    `init` reads the entries from a few coloured products, as `jacobian` does, and factors them. A
    `SparseOperator` is factored as it is.

    A failed solve is NaN. Its `stats` hold `"num_steps"`, the `Status` as `"status"`, and
    `"missed_row"`: a row with an entry outside the pattern, or -1. Such an entry gives
    `RESULTS.singular` and `INVALID_INDEX`, and on a CPU a `SolveWarning` that names the row.

    Args:
        pattern: Where the operator may be nonzero: a `Pattern` or a matrix, with pytrees numbered
            as by `jax.flatten_util.ravel_pytree`. By default it is found from each operator, as by
            `jacobian_pattern`. A square one also gets the whole diagonal, so the pattern of `J`
            serves for `I - h J`.
        method: As for `jax_sla.solve`, but without `atol` or `damp`. If there is no pattern,
            `"auto"` needs an operator of full rank.
    """

    pattern: Pattern | None = eqx.field(static=True)
    method: Method | None  # None for "auto", until the shape is known

    def __init__(self, pattern: Any = None, method: str | Method = "auto") -> None:
        self.pattern = None if pattern is None else _with_diagonal(as_pattern(pattern))
        if pattern is None and isinstance(method, str) and method == "auto":
            self.method = None
            return
        self.method = method = resolve_method(
            method, self.pattern.shape if self.pattern else (1, 1)
        )
        # lineax differentiates by further solves, and takes each for the exact pseudo-inverse.
        if isinstance(method, Krylov) and method.atol:
            raise ValueError(
                f"method has atol={method.atol}, which would round small gradients to zero; "
                "use rtol"
            )
        if isinstance(method, LeastSquares) and (type(method.damp) is not float or method.damp):
            raise ValueError(
                f"method has damp={method.damp}, which lineax cannot differentiate; add rows "
                "damp * I to the operator, or use jax_sla.solve"
            )

    def init(self, operator: lx.AbstractLinearOperator, options: dict[str, Any]) -> _State:
        inputs = FlatLayout.of("the operator's input", operator.in_structure())
        outputs = FlatLayout.of("the operator's output", operator.out_structure())
        shape = outputs.size, inputs.size
        if self.pattern and self.pattern.shape != shape:
            raise ValueError(
                f"pattern has shape {self.pattern.shape}, but the operator maps {inputs.size} "
                f"numbers to {outputs.size}; give it shape {shape}"
            )
        if inputs.dtype.kind != outputs.dtype.kind:
            raise TypeError(
                f"operator maps {inputs.dtype} to {outputs.dtype}; make both real or both complex"
            )

        def product(vector: jax.Array) -> jax.Array:
            return outputs.flatten(operator.mv(inputs.unflatten(vector)))

        missed = jnp.int32(-1)
        if isinstance(operator, SparseOperator):
            matrix = operator.matrix
        elif 0 in shape:
            matrix = SparseMatrix(Pattern([], [], shape), jnp.zeros(0, outputs.dtype))
        else:
            like = jnp.zeros(shape[1], inputs.dtype)
            pattern = self.pattern or _with_diagonal(pattern_of_map(product, like))
            products, layout = coloured_products(product, like, pattern), layout_of(pattern)
            matrix = SparseMatrix(pattern, read_values(products, layout))
            message = "SparseSolver's " + explanation(inputs.dtype, "the operator")
            missed = warn_when_run(missed_row(product, like, products, layout), message)
        # lineax asks about the rank without naming an operator, so the default must need full rank.
        method = self.method or ("auto" if shape[0] == shape[1] else Augmented())
        return _State(factor(matrix, method), missed, inputs, outputs)

    def compute(
        self, state: _State, vector: Any, options: dict[str, Any]
    ) -> tuple[Any, lx.RESULTS, dict[str, Any]]:
        x, info = state.factor.solve(state.outputs.flatten(vector), return_info=True)
        is_missed = state.missed_row >= 0
        status = jnp.where(is_missed, int(Status.INVALID_INDEX), info.status)
        result = lx.RESULTS.where(info.ok & ~is_missed, lx.RESULTS.successful, lx.RESULTS.singular)
        for failure, named in _RESULTS.items():
            result = lx.RESULTS.where(status == int(failure), named, result)
        stats = {"num_steps": info.iterations, "status": status, "missed_row": state.missed_row}
        return state.inputs.unflatten(jnp.where(is_missed, jnp.nan, x)), result, stats

    def transpose(self, state: _State, options: dict[str, Any]) -> tuple[_State, dict[str, Any]]:
        return _State(state.factor.T, state.missed_row, state.outputs, state.inputs), options

    def conj(self, state: _State, options: dict[str, Any]) -> tuple[_State, dict[str, Any]]:
        return _State(state.factor.H.T, state.missed_row, state.inputs, state.outputs), options

    def assume_full_rank(self) -> bool:
        return not isinstance(self.method, LeastSquares | AugmentedOrLSMR)


def _with_diagonal(pattern: Pattern) -> Pattern:
    return with_diagonal(pattern) if pattern.shape[0] == pattern.shape[1] else pattern
