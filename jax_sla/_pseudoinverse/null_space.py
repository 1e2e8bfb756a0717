"""`A^+ b` for a square matrix whose null space is known, and is that of `A^H` too.

With `P` the projector off the null space, `x = P y` for any solution of `A y = P b`. A Krylov
method finds one by itself. A direct method needs a regular matrix, so `k` unknowns are *pinned* by
adding to their diagonal entries. The load `P b` is balanced, so the pins take none of it.

The basis is checked once for each matrix. If it is incomplete, the pinned matrix is singular, or a
random `P b` lies outside the range. If it is wrong, `A` does not annihilate it.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from jax_sla._checks.powers import magnitude, norm, peak
from jax_sla._checks.probe import irregular
from jax_sla._checks.products import times
from jax_sla._checks.tolerances import tolerances
from jax_sla._direct.solver import DirectSolver
from jax_sla._krylov.solver import KrylovSolver
from jax_sla._matrix.algebra import added, diagonal_pattern, restricted
from jax_sla._matrix.operators import Operator
from jax_sla._matrix.pattern import Pattern
from jax_sla._matrix.products import precise_residual
from jax_sla._native.batches import align
from jax_sla._pseudoinverse.null_basis import NullBasis
from jax_sla._pseudoinverse.refinement import Solution, refined
from jax_sla._pseudoinverse.turning import guarded
from jax_sla._solving.failed_derivatives import stand_in
from jax_sla._solving.failure import Policy
from jax_sla._solving.implicit import Linearisation, size_and_inverse
from jax_sla._solving.projection import null_part
from jax_sla._solving.staging import staged
from jax_sla._status import LAST_OK, Status, first_status

# `N^H A N` may be this many times the rounding of the entries of `A`.
_ROUNDINGS = 32
# A random load can understate the response to the worst one by this much, besides sqrt(n).
_CONDITION_MARGIN = 16
# Where the diagonal is zero, the row's size may understate what a pin must hold.
_SADDLE_POINT_MARGIN = 1024


@dataclasses.dataclass(frozen=True)
class NullSpaceSolver:
    """Its arrays are the operator's, the basis, those of a preconditioner, and then its state.

    The state is the findings on the basis, what the pins add, and the square solver's own. The
    findings are a status, the error of the basis, how far that moves `x` for each unit of `b` in
    the null space, and a bound on the condition number.
    """

    pattern: Pattern | None
    square: DirectSolver | KrylovSolver
    checking: DirectSolver | KrylovSolver  # the same, but at the default tolerances
    given_count: int

    @property
    def operator(self) -> Operator:
        return self.square.operator

    def prepare(self, plan: Any, *arrays: jax.Array) -> list[jax.Array]:
        return staged(NullSpaceSolver._state, self, *arrays)

    def apply(
        self, plan: Any, b: jax.Array, guess: Any, *arrays: Any, transpose: bool, policy: Policy
    ) -> Solution:
        given, state = arrays[: self.given_count], arrays[self.given_count :]
        findings, pins, *of_square = state or self._state(*given)
        status, wrong_by, leak, condition = jnp.split(findings.real, 4, -1)
        basis, eps = self._basis(given).of_transpose(transpose), np.finfo(b.dtype).eps
        operands = *self._square_arrays(given, pins), *of_square
        quiet = Policy.DERIVATIVE if policy is Policy.DERIVATIVE else Policy.KEEP

        def solve(rhs: jax.Array, guess: Any = None) -> Solution:
            rhs = jnp.where(status > LAST_OK, 0, basis.without(rhs))
            options = {"transpose": transpose, "policy": quiet}
            found = Solution(*self.square.apply(plan, rhs, guess, *operands, **options))
            x = basis.without(found.x)
            return found._replace(x=x, error=found.error * _ratio(found.x, x))

        def residual(x: jax.Array, _: Any) -> jax.Array:
            return self._residual(given, high, x, transpose) + low

        def relative_error(error: jax.Array, x: jax.Array) -> jax.Array:
            """An answer may cancel to zero. It then counts as large as the rounding of `b`."""
            floor = eps * peak(b) / peak(self._row_sizes(given))
            return _ratio(error, abs(x) + floor[..., None])[..., 0]

        high, low = basis.reduced(b)
        first = solve(high, guess)
        # The square solver does not see the rounding of `P b`, nor that of the null space itself.
        first = first._replace(error=first.error + eps * condition)
        found = refined(first, residual, solve, relative_error)
        status = jnp.where(status > LAST_OK, status.astype(np.int32), found.status)
        status = jnp.where(jnp.isfinite(b).all(-1, keepdims=True), status, Status.NON_FINITE.value)
        wrong_by += relative_error(leak * abs(b - high), found.x)[..., None] * (leak > 0)
        found = found._replace(status=status, error=jnp.maximum(found.error, wrong_by))
        rest = basis.without(high)
        return found.reported(found.x, rest, rest - self._times(given, found.x, transpose), policy)

    def solution_tangent(
        self, matrix: Linearisation, b: jax.Array, db: Any, results: Any, dbasis: Any, *_: Any
    ) -> jax.Array:
        """`dx = A^+ (db - dA x + dP b) + dP x`. `dP` is best had from the basis, if that moves."""
        failed = results[1] > LAST_OK
        x, b = stand_in(results[0], failed), stand_in(b, failed)
        rhs = jnp.zeros_like(b) if type(db) is ad.Zero else db
        if any(type(each) is not ad.Zero for each in matrix.tangents):
            rhs -= matrix.change_times(x)
        if type(dbasis) is ad.Zero:
            r = null_part(matrix, jnp.where(failed, 0, b))
            size, inverse = size_and_inverse(r)
            of_b = matrix.T.solve(matrix.T.change_times(r.conj() * inverse))[0].conj() * size
            of_b = self.guard_null_part(matrix, jnp.where(failed, 0, of_b), b, lambda _: x)
            multipliers = stand_in(matrix.T.solve(x.conj())[0], failed)
            of_x = jnp.where(failed, 0, matrix.T.change_times(multipliers).conj())
            return matrix.solve(rhs + of_b)[0] + jnp.where(failed, 0, null_part(matrix, of_x))

        def parts(given: jax.Array) -> tuple[jax.Array, jax.Array]:
            n = b.shape[-1]
            sound = jnp.eye(given.shape[-1] // n, n, dtype=b.dtype).ravel()
            basis = NullBasis.of(jnp.where(failed, sound, given), n).of_transpose(matrix.transpose)
            return basis.part(b), basis.part(x)

        of_b, of_x = jax.jvp(parts, (matrix.arrays[self.operator.array_count],), (dbasis,))[1]
        return matrix.solve(rhs - of_b)[0] - of_x

    def project(
        self, _: Any, __: Any, v: jax.Array, *arrays: jax.Array, transpose: bool
    ) -> jax.Array:
        return self._basis(arrays).of_transpose(transpose).part(v)

    def guard_null_part(
        self, matrix: Linearisation, term: jax.Array, v: jax.Array, solution: Any = None
    ) -> jax.Array:
        """See `guarded`."""
        arrays, rhs = jax.lax.stop_gradient((matrix.arrays, v))
        fixed = dataclasses.replace(matrix, arrays=arrays)
        solution = solution or (lambda wanted: fixed.solve(jnp.where(wanted, rhs, 0))[0])
        basis = self._basis(arrays).of_transpose(matrix.transpose)
        size = peak(self._row_sizes(arrays))[..., None]
        condition = arrays[self.given_count][..., 3:].real / _CONDITION_MARGIN
        return guarded(term, v, solution, basis, size, condition)

    def _basis(self, arrays: Sequence[jax.Array]) -> NullBasis:
        return NullBasis.of(arrays[self.operator.array_count], self.operator.shape[0])

    @property
    def _indices(self) -> Any:
        return self.pattern and self.pattern._indices

    def _times(self, arrays: Sequence[jax.Array], x: jax.Array, transpose: bool) -> jax.Array:
        x, *own = align([x, *arrays[: self.operator.array_count]], 1, joint_matrices=False)
        return self.operator.product(self._indices, x, *own, transpose=transpose)

    def _residual(
        self, arrays: Sequence[jax.Array], b: jax.Array, x: jax.Array, transpose: bool
    ) -> jax.Array:
        """It is precise, unless the matrix is a function."""
        if self.pattern is None:
            return b - self._times(arrays, x, transpose)
        return precise_residual(self._indices, b, x, arrays[0], transpose=transpose)

    def _row_sizes(self, arrays: Sequence[jax.Array]) -> jax.Array:
        """The sum of the magnitudes in each row. A function has one guess for all."""
        n, dtype = self.operator.shape[0], arrays[self.operator.array_count].dtype
        ones = jnp.ones(n, np.finfo(dtype).dtype)
        if self.pattern is None:
            sizes = 2 * peak(self._times(arrays, irregular(n, dtype), False))[..., None] * ones
        else:
            sizes = self._times([magnitude(arrays[0])], ones, False)
        largest = sizes.max(-1, keepdims=True)
        return jnp.where(sizes > 0, sizes, jnp.where(largest > 0, largest, 1))

    def _square_arrays(self, given: Sequence[jax.Array], pins: jax.Array) -> list[jax.Array]:
        count = self.operator.array_count
        if isinstance(self.square, KrylovSolver) or self.pattern is None:
            return [*given[:count], *given[count + 1 :]]
        return [added((self.pattern, given[0]), (diagonal_pattern(pins.shape[-1]), pins))[1]]

    def _pins(self, values: jax.Array, basis: NullBasis, sizes: jax.Array) -> jax.Array:
        """What is added to the diagonal. It has the sign of the entry, so that nothing cancels."""
        assert self.pattern is not None
        diagonal = restricted((self.pattern, values), diagonal_pattern(sizes.shape[-1])).real
        strength = jnp.where(diagonal == 0, _SADDLE_POINT_MARGIN, jnp.sign(diagonal)) * sizes
        return jnp.where(basis.pins(jnp.sqrt(sizes)), strength, 0).astype(values.dtype)

    def _state(self, *given: jax.Array) -> list[jax.Array]:
        basis, sizes = self._basis(given), self._row_sizes(given)
        (k, n), dtype = basis.q.shape[-2:], basis.q.dtype
        is_direct, eps = isinstance(self.square, DirectSolver), np.finfo(dtype).eps
        pins = self._pins(given[0], basis, sizes) if is_direct else jnp.zeros(0, dtype)
        plan = self.square.task.plan if isinstance(self.square, DirectSolver) else self.square.plan
        operands = self._square_arrays(given, pins)
        of_square = self.square.prepare(plan, *operands)

        def solve(rhs: jax.Array, transpose: bool) -> Solution:
            own = basis.of_transpose(transpose)
            options = {"transpose": transpose, "policy": Policy.KEEP}
            rhs = align([own.without(rhs), *operands], 1, joint_matrices=False)[0]
            found = Solution(
                *self.checking.apply(plan, rhs, None, *operands, *of_square, **options)
            )
            return found._replace(x=own.without(found.x))

        roots = jnp.sqrt(sizes)
        probe = solve(roots * irregular(n, dtype), False)
        condition = _CONDITION_MARGIN * math.sqrt(n) * (peak(probe.x) * peak(roots))[..., None]
        # A direct method has a sharper test of its own.
        growth = norm(roots * probe.x)[..., None] * (not is_direct)

        def check(transpose: bool) -> tuple[jax.Array, ...]:
            """Whether `N^H A N` is 0, how far `A^+ A` moves `N`, and whether `A N` is not 0."""
            q = basis.of_transpose(transpose).q
            v = times(q.mT, irregular(k, dtype))
            v = align([v, sizes], 2)[0]
            image = self._residual(given, jnp.zeros_like(v), v, transpose)
            allowed = _ROUNDINGS * eps * times(abs(q), sizes) * peak(v)[..., None]
            is_null = (abs(times(q.conj(), image)) <= allowed).all(-1, keepdims=True)
            misfit = _ratio(image / sizes, v)
            bound, is_inexact = condition * misfit, misfit > _ROUNDINGS * eps
            is_needed = is_null & probe.ok & (is_inexact | (bound > tolerances(dtype).target_error))
            move = solve(jnp.where(is_needed, image, 0), transpose)
            error = jnp.where(is_needed & move.ok, _ratio(move.x, v), bound)
            return is_null, error, is_inexact

        (right, right_error, _), (left, left_error, is_inexact) = check(False), check(True)
        error = jnp.maximum(right_error, left_error)
        # A basis that is right to the rounding of `A` defines the null space, and so leaks nothing.
        gain = math.sqrt(n) * peak(probe.x)[..., None] / roots.mean(-1, keepdims=True)
        leak = jnp.where(is_inexact, left_error * gain, 0)
        is_finite = jnp.isfinite(given[self.operator.array_count]).all(-1, keepdims=True)
        is_of_matrix = jnp.isin(probe.status, np.int32([Status.NON_FINITE, Status.NOT_SYMMETRIC]))
        status = first_status(
            (~is_finite, Status.NON_FINITE),
            (is_of_matrix & basis.is_sound, probe.status),
            (~(basis.is_sound & right & left), Status.BREAKDOWN),
            (~probe.ok, probe.status),
            (eps * growth > tolerances(dtype).singular_from, Status.SINGULAR),
            (error > tolerances(dtype).worst_error, Status.BREAKDOWN),
        )
        numbers = (jnp.where(status > LAST_OK, 0, each) for each in (error, leak, condition))
        findings = jnp.concatenate(jnp.broadcast_arrays(status.astype(error.dtype), *numbers), -1)
        return [findings.astype(dtype), jnp.where(jnp.isfinite(pins), pins, 0), *of_square]


def _ratio(top: jax.Array, bottom: jax.Array) -> jax.Array:
    """Of the largest magnitudes. It is finite, and 1 if both are zero."""
    top, bottom = peak(top), peak(bottom)
    ratio = jnp.fmin(top / bottom, 1 / np.finfo(top.dtype).eps ** 2)
    return jnp.where(top == bottom, 1, ratio)[..., None]
