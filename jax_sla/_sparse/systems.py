"""From a matrix, a method and a right-hand side to one call of `implicit_solve`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_dtype, as_numbers, as_system_dtype, floating_dtype
from jax_sla._direct.solver import DirectSolver
from jax_sla._krylov.methods import LeastSquares
from jax_sla._matrix.operators import Coefficients, OnPattern
from jax_sla._matrix.pattern import Table
from jax_sla._method import Method
from jax_sla._native.batches import align, broadcasts_to
from jax_sla._native.primitive import NO_TABLE
from jax_sla._solving.failure import Policy
from jax_sla._solving.implicit import Solver, implicit_solve
from jax_sla._solving.rank_rule import VectorLayout, checked_guess
from jax_sla._status import SolveInfo


def make_solver(
    matrix: Coefficients, method: Method, b: jax.Array, damping_rows: int = 0
) -> tuple[Solver, Table, list[jax.Array]]:
    """The solver for right-hand sides of the type of `b`, its plan, and its arrays."""
    operator, arrays = matrix.operands(b)
    solver, plan, borrowed = method._solver(operator, matrix.pattern, (b, *arrays), damping_rows)
    return solver, plan, [*arrays, *borrowed]


@dataclasses.dataclass(frozen=True)
class Systems:
    """Matrices, or their transposes, with the method for them and any state that it has made."""

    matrix: Coefficients
    method: Method
    state: Sequence[jax.Array] = ()
    transposed: bool = False

    def solve(
        self,
        b: jax.Array,
        policy: Policy,
        x0: Any = None,
        columns: bool | None = None,
        rule: Callable[..., tuple[jax.Array, SolveInfo]] = implicit_solve,
    ) -> tuple[jax.Array, SolveInfo]:
        """Checks the arguments, and solves by `rule`."""
        m, n = self.matrix.shape[:: -1 if self.transposed else 1]
        layout = VectorLayout.of("b", b, self.matrix.batch_shape, m, columns)
        dtype = floating_dtype(A=self.matrix.values, b=b)
        vectors = layout.swap(as_dtype(b, dtype))
        systems = self._damped(dtype, layout)
        damping_rows = n if systems is not self and m >= n else 0
        if damping_rows:
            vectors = jnp.pad(vectors, [(0, 0)] * (vectors.ndim - 1) + [(0, n)])

        guess = None if x0 is None else checked_guess(as_numbers("x0", x0), layout, n)
        # A guess would leave its part in the null space of a wide matrix.
        is_ignored = not self.method._takes_guess or m < n
        if guess is not None:
            guess = None if is_ignored else layout.swap(as_system_dtype("x0", guess, dtype))

        matrix = systems.matrix
        solver, plan, arrays = make_solver(matrix, self.method, vectors, damping_rows)
        if layout.has_columns and isinstance(solver, DirectSolver):
            solver = dataclasses.replace(solver, by_columns=True)
        arrays += self.method._state_as(dtype, self.state)
        for array in arrays[solver.operator.array_count :]:
            _check_batch("the preconditioner", array.shape[:-1], layout)
        operands = _indices(matrix), plan, vectors, guess, *map(layout.share, arrays)
        x, info = rule(solver, *operands, transpose=systems.transposed, policy=policy)
        if x.shape[-1] > n:
            x = x[..., :n]
            info = self._with_own_residual(info, x, vectors, layout)
        return layout.swap(x), info

    def _with_own_residual(
        self, info: SolveInfo, x: jax.Array, b: jax.Array, layout: VectorLayout
    ) -> SolveInfo:
        """Reports `b - A x`, not the residual of the widened system, wherever x is at hand."""
        operator, arrays = self.matrix.operands(b)
        x, b, *arrays = jax.lax.stop_gradient(align([x, b, *map(layout.share, arrays)], 2, False))
        r = b - operator.product(_indices(self.matrix), x, *arrays, transpose=self.transposed)
        peak = abs(b).max(-1, keepdims=True, initial=0)
        r, b = (jnp.linalg.norm(each / jnp.where(peak == 0, 1, peak), axis=-1) for each in (r, b))
        residual = r / jnp.where(b == 0, 1, b)
        residual = jnp.where(jnp.isnan(residual), info.residual, residual)
        return dataclasses.replace(info, residual=residual)

    def _damped(self, dtype: np.dtype, layout: VectorLayout) -> "Systems":
        """Damped least squares is solved as ordinary least squares on `[A; damp I]`.

        For a wide matrix that would add singular values as small as `damp`, so there `x` is
        the first part of the shortest solution of `[A, damp I] z = b`.
        """
        damp = self.method.damp if isinstance(self.method, LeastSquares) else 0.0
        if isinstance(damp, float) and damp == 0:
            return self
        matrix, damp = self.matrix, as_dtype(jnp.asarray(damp), dtype)
        _check_batch("damp", damp.shape, layout)
        if self.transposed:
            assert isinstance(matrix, OnPattern)  # only a factor is transposed
            matrix = matrix.transposed()
        return Systems(matrix.damped(damp), self.method)


def _indices(matrix: Coefficients) -> Table:
    return NO_TABLE if matrix.pattern is None else matrix.pattern._indices


def _check_batch(name: str, shape: tuple[int, ...], layout: VectorLayout) -> None:
    batch = layout.batch[: len(layout.batch) - layout.has_columns]
    if not broadcasts_to(shape, batch):
        raise ValueError(
            f"{name} has batch shape {shape}, which does not broadcast to the systems' {batch}"
        )
