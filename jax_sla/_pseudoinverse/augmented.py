"""Least squares at full rank, by an LDL factor of the augmented system (Bjorck).

Let `T` be the matrix, or its transpose if it is wide, with its columns scaled to about unit size.

    K = [[I, T], [T^H, 0]]

The solution of `K [u, y] = [b, 0]` has the minimiser of `|b - T y|` in `y`, and the residual in
`u`. That of `K^T [u, y] = [0, b]` has the shortest solution of `T^T u = b` in `u`.

The static pivots factor `K` as cheaply as the normal equations, but leave dense rows to the end.
Refinement on `K`, with pivoting if need be, then removes the error that those would leave. A
smaller multiple of `I` would lower the condition of `K`, but would call for pivoting far sooner.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from jax_sla._checks.powers import exponents, magnitude, normaliser, times_power
from jax_sla._checks.probe import irregular
from jax_sla._checks.refinement import relative_error
from jax_sla._direct.solver import DirectSolver
from jax_sla._matrix.analysis import require_entries
from jax_sla._matrix.derived import derived
from jax_sla._matrix.operators import FixedPattern
from jax_sla._matrix.pattern import Pattern, checked_shape
from jax_sla._matrix.products import matvec, precise_residual
from jax_sla._matrix.selection import picked
from jax_sla._native.batches import align
from jax_sla._pseudoinverse.refinement import Solution, refined
from jax_sla._solving.failure import Policy
from jax_sla._solving.projection import null_part
from jax_sla._solving.staging import staged


@derived
def augmented_pattern(pattern: Pattern) -> Pattern:
    """The diagonal, then the entries of `T`, then those of `T^H`."""
    m, n = max(pattern.shape), min(pattern.shape)
    shape = checked_shape((m + n, m + n))
    require_entries("the augmented system", m + 2 * pattern.nnz)
    row, col = (pattern.row, pattern.col)[:: 1 if m == pattern.shape[0] else -1]
    diagonal = np.arange(m, dtype=np.int32)
    return Pattern(np.r_[diagonal, row, m + col], np.r_[diagonal, m + col, row], shape)


@dataclasses.dataclass(frozen=True)
class AugmentedSolver:
    """Its plan and its state are those of the solver for `K`."""

    operator: FixedPattern
    pattern: Pattern
    square: DirectSolver
    null_part = left_null_part = staticmethod(null_part)

    def prepare(self, plan: Any, values: jax.Array) -> list[jax.Array]:
        return self.square.prepare(plan, *staged(AugmentedSolver._entries, self, values))

    def apply(
        self,
        plan: Any,
        b: jax.Array,
        guess: Any,
        values: jax.Array,
        *state: jax.Array,
        transpose: bool,
        policy: Policy,
    ) -> Solution:
        wants_u = transpose != self._is_wide
        found = self._solve(plan, b, values, state, is_given_y=wants_u, wants_u=wants_u)
        r = b - self.operator.product(self.pattern._indices, found.x, values, transpose=transpose)
        return found.reported(found.x, b, r, policy)

    def project(
        self, _: Any, plan: Any, v: jax.Array, values: jax.Array, *state: jax.Array, transpose: bool
    ) -> jax.Array:
        """The part of `v` in the null space of `T^T`, which is a residual for `conj(T)`."""
        found = self._solve(plan, v.conj(), values, state, is_given_y=False, wants_u=True)
        return found.reported(found.x.conj(), v, v, Policy.DERIVATIVE).x

    def _solve(
        self,
        plan: Any,
        b: jax.Array,
        values: jax.Array,
        state: Any,
        is_given_y: bool,
        wants_u: bool,
    ) -> Solution:
        """`u` or `y`, from `K [u, y] = [b, 0]`, or with `is_given_y` from `K^T [u, y] = [0, b]`."""
        m, n = max(self.operator.shape), min(self.operator.shape)
        (k,), scales = self._entries(values), self._column_scales(values)
        indices = self.square.task.pattern._indices  # type: ignore[union-attr]
        eps = np.finfo(b.dtype).eps
        rows, columns = scales if is_given_y else jnp.int32(0), jnp.int32(0) if wants_u else scales
        answer = slice(0, m) if wants_u else slice(m, m + n)

        def solve(rhs: jax.Array) -> Solution:
            options = {"transpose": is_given_y, "policy": Policy.KEEP}
            return Solution(*self.square.apply(plan, rhs, None, k, *state, **options))

        def terms(z: jax.Array) -> jax.Array:
            return matvec(indices, magnitude(z), magnitude(k), length=m + n)

        def residual(z: jax.Array, step: jax.Array) -> jax.Array:
            # A precise residual is rounded too, and by much the same at each step. Noise of that
            # size with a changing sign makes the corrections show the effect.
            noise = terms(z) * irregular(m + n, eps.dtype) * (eps**2 / 2) * (1 - 2 * (step % 2))
            r = precise_residual(indices, rhs, z, k, transpose=is_given_y)
            return r + noise.astype(z.dtype)

        def error_of_answer(error: jax.Array, z: jax.Array) -> jax.Array:
            """An answer may cancel to zero. Its size is then the rounding of its terms."""
            size = abs(z) if is_given_y else abs(z) + eps * terms(z if wants_u else rhs)
            return relative_error(error[..., answer], size[..., answer], columns)

        shift = normaliser(exponents(b) + rows)[..., None]
        widths = [(0, 0)] * (b.ndim - 1) + [(m, 0) if is_given_y else (0, n)]
        rhs = jnp.pad(times_power(b, rows + shift), widths)
        first = solve(rhs)
        size = abs(first.x)
        bound = jnp.broadcast_to(first.error * size.max(-1, keepdims=True, initial=0), size.shape)
        error = relative_error(bound[..., answer], size[..., answer], columns)[..., None]
        error = jnp.where(first.ok, jnp.clip(error, eps, np.finfo(eps).max), jnp.inf)
        found = refined(first._replace(error=error), residual, solve, error_of_answer)
        return found._replace(x=times_power(found.x[..., answer], columns - shift))

    def status(self, values: jax.Array, *state: jax.Array) -> list[jax.Array]:
        """What any solve with this matrix would find, such as that it is singular."""
        return [self.square.status(*self._entries(values), *state)]

    def choice(self, backend: str, b: Any, values: Any) -> Any:
        k: Any = self.square.task.pattern
        sizes = zip((b, values), (k.shape[0], k.nnz), strict=True)
        types = (ShapedArray((*each.shape[:-1], size), each.dtype) for each, size in sizes)
        return self.square.choice(backend, *types)

    @property
    def _is_wide(self) -> bool:
        return self.operator.shape[0] < self.operator.shape[1]

    def _column_scales(self, values: jax.Array) -> jax.Array:
        """The exponents that take the sum of the magnitudes in each column of `T` near 1."""
        sizes = magnitude(values)
        ones = jnp.ones(max(self.operator.shape), sizes.dtype)
        sums = self.operator.product(
            self.pattern._indices, ones, sizes, transpose=not self._is_wide
        )
        return normaliser(exponents(sums)[..., None])

    def _entries(self, values: jax.Array) -> list[jax.Array]:
        """The values of `K`."""
        column = self.pattern.row if self._is_wide else self.pattern.col
        t = times_power(values, picked(self._column_scales(values), column))
        ones = jnp.ones(max(self.operator.shape), t.dtype)
        return [jnp.concatenate(align([ones, t, t.conj()], vectors=3), -1)]
