"""`Factor`: solves with a factored matrix, and what else its factor knows."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jax_sla._arguments import as_count, as_numbers, checked_numbers
from jax_sla._arguments.narrowing import is_narrowed
from jax_sla._direct.methods import LDL, Cholesky, Direct
from jax_sla._direct.solver import DirectSolver
from jax_sla._distributed.matrix import DistributedMatrix
from jax_sla._distributed.solver import SplitSystems
from jax_sla._matrix.algebra import diagonal_pattern
from jax_sla._matrix.duplicates import coalescing, has_duplicates
from jax_sla._matrix.operators import FixedPattern, OnPattern
from jax_sla._matrix.pattern import Pattern
from jax_sla._matrix.sparse_matrix import SparseMatrix, check_values
from jax_sla._method import Prepared
from jax_sla._solving.checked import reported, run_checked, with_wording
from jax_sla._solving.failure import OnFailure, Policy, Wording
from jax_sla._sparse import hermitian
from jax_sla._sparse.eager import compiled_solve, is_small_and_concrete, own_copy
from jax_sla._sparse.inverse import inverse_at
from jax_sla._sparse.slogdet import slogdet
from jax_sla._sparse.systems import Systems


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Factor(Prepared):
    """What `factor` returns: a pytree of arrays, each with the matrix's batch axes.

    Its contents are private and change between releases. It is no storage format: save the
    matrix, and factor it again.
    """

    @property
    def T(self) -> "Factor":
        """The factor of the transpose, at no cost."""
        return dataclasses.replace(self, _transposed=not self._transposed)

    @property
    def H(self) -> "Factor":
        """The factor of the conjugate transpose, at no cost."""
        return dataclasses.replace(self.T, _conjugated=not self._conjugated)

    def solve(
        self,
        b: Any,
        *,
        x0: Any = None,
        columns: bool | None = None,
        on_failure: OnFailure = "nan",
        return_info: bool = False,
    ) -> Any:
        """Like `jax_sla.solve`, and as differentiable in the matrix that was factored."""
        matrix, b = self._matrix, checked_numbers("b", b)
        policy = Policy.of(on_failure, return_info)
        wording = Wording(is_narrowed(matrix.values), self._method._note)
        systems = self._systems()
        arrays, is_plain = (b, matrix.values, *self._state), x0 is None and columns is None
        if (
            is_plain
            and not self._conjugated
            and isinstance(systems, Systems)
            and is_small_and_concrete(matrix.pattern, self._method, arrays)
        ):
            options = self._method, self._transposed, policy.quiet, bool(return_info)
            x, info = compiled_solve(matrix.pattern, *options)(*map(own_copy, arrays))
            results = (x, info) if return_info else x
            return reported(info.status if return_info else info, policy, results, wording)

        b = as_numbers("b", b)

        def run(policy: Policy) -> Any:
            if not self._conjugated:
                return systems.solve(b, policy, x0, columns)
            guess = None if x0 is None else as_numbers("x0", x0).conj()
            x, info = systems.solve(b.conj(), policy, guess, columns)
            return x.conj(), info

        x, info = with_wording(run, wording, policy)
        return (x, info) if return_info else x

    def _systems(self) -> Systems | SplitSystems:
        matrix, method = self._matrix, self._method
        if isinstance(matrix, DistributedMatrix):
            return SplitSystems(matrix.T if self._transposed else matrix, method, self._state)
        check_values(matrix)
        return Systems(
            OnPattern(matrix.values, matrix.pattern), method, self._state, self._transposed
        )

    def slogdet(self, *, on_failure: OnFailure = "nan", return_info: bool = False) -> Any:
        """The sign and the logarithm of the size of each determinant, as in `numpy.linalg`.

        It is differentiable in the matrix that was factored. A gradient costs about two
        factorisations.

        Args:
            on_failure: As for `solve`. With `"keep"` a singular matrix gives `(0, -inf)`.
            return_info: Whether to return a `SolveInfo` too. Its `iterations` and `residual` are 0.

        Returns:
            `(sign, logabsdet)`, or `((sign, logabsdet), info)`.
        """
        solver, state = self._direct("a determinant", Direct, "'lu', 'cholesky' or 'ldl'")

        def run(values: jax.Array, policy: Policy) -> Any:
            (sign, log_size), info = slogdet(solver, values, state, policy)
            return (sign.conj() if self._conjugated else sign, log_size), info

        return self._checked(run, on_failure, return_info)

    def inertia(self, *, on_failure: OnFailure = "nan", return_info: bool = False) -> Any:
        """The numbers of negative and of positive eigenvalues, for Cholesky and LDL.

        A singular matrix is a failure. Both numbers are -1 for a matrix that has failed.

        Args:
            on_failure: As for `solve`.
            return_info: Whether to return a `SolveInfo` too.

        Returns:
            `(negative, positive)` as int32, or `((negative, positive), info)`.
        """
        solver, state = self._direct("an inertia", Cholesky | LDL, "'ldl' or 'cholesky'")
        if self._matrix.dtype.kind == "c" and not getattr(self._method, "hermitian", True):
            raise TypeError("a complex symmetric matrix has no inertia; it must be Hermitian")
        return self._checked(
            lambda values, _: hermitian.inertia(solver, values, state), on_failure, return_info
        )

    def inverse_diagonal(self, *, on_failure: OnFailure = "nan", return_info: bool = False) -> Any:
        """The diagonal of the inverse, `[..., n]`, such as the variances of a Gaussian field.

        It is differentiable in the matrix, and costs about two factorisations.

        Args:
            on_failure: As for `solve`. A matrix that has failed gives NaN even with `"keep"`.
            return_info: Whether to return a `SolveInfo` too.
        """
        return self._inverse_at(diagonal_pattern(self._matrix.shape[0]), on_failure, return_info)

    def inverse_on_pattern(
        self, *, on_failure: OnFailure = "nan", return_info: bool = False
    ) -> Any:
        """A `SparseMatrix` that holds the inverse wherever the matrix has an entry.

        It has no duplicates. Its arguments and its cost are those of `inverse_diagonal`.
        """
        self._direct("an inverse", Direct, "'lu', 'cholesky' or 'ldl'")
        pattern = self._matrix.pattern
        pattern = coalescing(pattern)[0] if has_duplicates(pattern) else pattern
        found = self._inverse_at(pattern, on_failure, return_info)
        inverse = SparseMatrix(
            pattern.T if self._transposed else pattern, found[0] if return_info else found
        )
        return (inverse, found[1]) if return_info else inverse

    def sample(
        self,
        key: jax.Array,
        shape: int | tuple[int, ...] = (),
        *,
        on_failure: OnFailure = "nan",
        return_info: bool = False,
    ) -> Any:
        """Normal vectors with mean 0 and covariance `A^-1`, for Cholesky.

        For a fixed key they are differentiable in the matrix. Each costs one substitution.

        Args:
            key: A key from `jax.random.key`.
            shape: How many to draw for each matrix.
            on_failure: As for `inverse_diagonal`.
            return_info: Whether to return a `SolveInfo` too, with one entry for each matrix. Its
                error is the relative error of the covariance.

        Returns:
            An array `[*shape, ..., n]`, or that and `info`.
        """
        solver, state = self._direct("a sample", Cholesky, "'cholesky'")
        sizes = tuple(as_count("shape", each, 0) for each in (shape if np.ndim(shape) else [shape]))  # type: ignore[union-attr]

        def run(values: jax.Array, _: Policy) -> Any:
            x, info = hermitian.sample(solver, values, state, key, sizes)
            return x.conj() if self._transposed == self._conjugated else x, info

        return self._checked(run, on_failure, return_info)

    def _inverse_at(self, wanted: Pattern, on_failure: OnFailure, return_info: bool) -> Any:
        _, state = self._direct("an inverse", Direct, "'lu', 'cholesky' or 'ldl'")
        method: Any = self._method

        def run(values: jax.Array, _: Policy) -> Any:
            entries, info = inverse_at(wanted, method, self._matrix.pattern, values, state)
            return entries.conj() if self._conjugated else entries, info

        return self._checked(run, on_failure, return_info)

    def _direct(self, wanted: str, kinds: Any, names: str) -> tuple[DirectSolver, list[jax.Array]]:
        """The solver and its state, if the method is of a kind that gives what is wanted."""
        matrix, method = self._matrix, self._method
        if not isinstance(method, Direct) or not isinstance(method, kinds):
            raise TypeError(
                f"{wanted} needs the factor of a regular matrix by {names}, but this one is by "
                f"{method}"
            )
        check_values(matrix)
        solver = method._square_solver(FixedPattern(matrix.shape), matrix.pattern)
        return solver, method._state_as(matrix.dtype, self._state)

    def _checked(self, run: Any, on_failure: OnFailure, return_info: bool) -> Any:
        return run_checked(run, self._matrix.values, on_failure=on_failure, return_info=return_info)

    def __repr__(self) -> str:
        suffix = ["", ".T", ".T.H", ".H"][self._transposed + 2 * self._conjugated]
        return f"factor({self._matrix}, {self._method}){suffix}"
