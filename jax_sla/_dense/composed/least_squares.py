"""Checked least squares at full rank, by QR of a tall matrix `A` with scaled columns.

Both problems are the augmented system `u + A v = f`, `A^H u = g`. With `g = 0`, `v` minimises
`|f - A v|` and `u` is the residual. With `f = 0`, `u` is the shortest solution of `A^H u = g`.
Refining `u` and `v` together removes even the error that grows with the square of the condition
number, which refining `v` alone cannot (Bjorck).
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.extra_precision import Pair, add
from jax_sla._checks.powers import exponents, norm, normaliser, peak, times_power
from jax_sla._checks.probe import irregular, probe_function
from jax_sla._checks.products import precise_residual, times
from jax_sla._checks.refinement import attempt, relative_error
from jax_sla._checks.scaled_matrix import with_unit_columns
from jax_sla._checks.tolerances import tolerances
from jax_sla._dense import routines
from jax_sla._dense.composed.factors import by_substitution
from jax_sla._dense.composed.orthogonal import ordered_qr
from jax_sla._dense.composed.report import report_solutions

_LIGHT_BELOW = 2.0**-6


def tall_condition(a: jax.Array, q: jax.Array, r: jax.Array) -> list[jax.Array]:
    """Rounding can leave `r` regular where `a` is not, so it is probed as a factor of `q^H a`."""
    unit = normaliser(exponents(r), -2)[..., None, :]
    a, r = times_power(a, unit), times_power(r, unit)
    size = abs(r).sum(-1).max(-1, keepdims=True, initial=0).astype(r.dtype)
    sizes = jnp.broadcast_to(size, r.shape[:-1])
    found = probe_function(lambda z: times(q.mT.conj(), times(a, z)), by_substitution(r), sizes)
    has_full_rank = found.singularity_score < tolerances(a.dtype).singular_from
    return [jnp.where(has_full_rank, jnp.maximum(found.condition, 1), jnp.inf)]


def tall_factor(tall: jax.Array) -> list[jax.Array]:
    scaled = with_unit_columns(tall).values
    n, sizes = tall.shape[-1], abs(scaled).max(-1, initial=0)
    # A reflector that turns a heavy row into a light one's place wipes out what that one held.
    q, r = jax.lax.cond(
        (sizes[..., :n] < _LIGHT_BELOW).any(),
        lambda: list(ordered_qr(scaled)[:2]),
        lambda: routines.qr(scaled, width=n),
    )
    return [q, r, *tall_condition(scaled, q, r)]


def solve_augmented(
    b: jax.Array, tall: jax.Array, *factors: jax.Array, transpose: bool, failure_fill: int
) -> list[jax.Array]:
    """`[u, v]` for `b = [f, g]`, and the fields of `SolveInfo`.

    With `D` the column scales, the matrix is `[[I, A], [(A D)^H, 0]]` or its transpose. So the
    status and the error are those of `v`, or with `transpose` of `u`, in the units of `A`.
    """
    matrix, (q, r, condition) = with_unit_columns(tall), factors
    a, q, r = (each.conj() if transpose else each for each in (matrix.values, q, r))
    system = _AugmentedSystem(a, q, r, condition, matrix.columns, transpose)
    found = attempt(system, b, jnp.isfinite(condition))
    # The other part serves only derivatives, so its overflow is no failure.
    is_answer = (np.arange(b.shape[-1]) < a.shape[-2]) == transpose
    answer = found._replace(x=jnp.where(is_answer, found.x, 0))
    is_finite = matrix.is_finite & jnp.isfinite(b).all(-1)
    x, status, *rest = report_solutions(
        answer, b, is_finite, jnp.zeros_like(is_finite), failure_fill
    )
    return [jnp.where(~is_answer & (status == 0)[..., None], found.x, x), status, *rest]


@dataclasses.dataclass(frozen=True)
class _AugmentedSystem:
    """A `System` whose vectors are `[u, v]` and `[f, g]`."""

    a: jax.Array
    q: jax.Array
    r: jax.Array
    condition: jax.Array
    columns: jax.Array
    wants_u: bool

    @property
    def scales(self) -> Pair:
        of_u = jnp.zeros_like(self.columns, shape=self.a.shape[:-1])
        some = _join(of_u, self.columns)
        return (some, 0 * some) if self.wants_u else (0 * some, some)

    def first_solution(self, b: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The bound is perturbation theory's, plus one plain correction for very long sums."""
        x = self._solve(b)
        u, v = self._split(x)
        image = _join(u + times(self.a, v), times(self.a.mT.conj(), u))
        correction = self._solve(b - image)
        lengths, condition = self._column_lengths, self.condition[..., None]
        size = norm(self._split(b)[0]) + norm(lengths * v) + self.condition * norm(u)
        of_u = np.finfo(b.dtype).eps * size[..., None]
        bound = _join(jnp.broadcast_to(of_u, u.shape), of_u * condition / lengths)
        return x + correction, bound + abs(correction), jnp.zeros_like(size)

    def correction(self, b: jax.Array, x: Pair) -> tuple[jax.Array, jax.Array]:
        (f, g), (u, v), (u_low, v_low) = map(self._split, (b, *x))
        top = precise_residual(add((f, 0 * f), (-u, -u_low)), self.a, (v, v_low))
        bottom = precise_residual((g, 0 * g), self.a.mT.conj(), (u, u_low))
        return self._solve(_join(top, bottom)), jnp.zeros_like(b.real, shape=b.shape[:-1])

    def relative_error(self, error: jax.Array, x: jax.Array) -> jax.Array:
        """An answer may cancel to zero. It then counts as large as the rounding of its terms.

        Derivatives use the other part too. It matters at the size that would show in the answer.
        """
        (u_error, v_error), (u, v) = self._split(error), self._split(abs(x))
        eps, lengths = np.finfo(x.dtype).eps, self._column_lengths
        size = peak(u) + peak(lengths * v) / self.condition
        if self.wants_u:
            of_answer = relative_error(u_error, u + eps * times(abs(self.a), v), jnp.int32(0))
            other = peak(lengths * v_error) / self.condition
        else:
            terms = times(abs(self.a).mT, u) / lengths**2
            of_answer = relative_error(v_error, v + eps * terms, self.columns)
            other = peak(u_error)
        return jnp.maximum(of_answer, jnp.where(other == 0, 0, other / size))

    def hidden_error(self, x: jax.Array) -> jax.Array:
        """The rounding of `A^H u` reaches `v` with the square of the condition.

        A first solve finds the signs that make it worst.
        """
        u, eps = self._split(x)[0], np.finfo(x.dtype).eps
        rounding, substitute = eps**2 / 2 * times(abs(self.a).mT, abs(u)), by_substitution(self.r)
        v = irregular(self.a.shape[-1], x.dtype)
        for _ in range(2):
            v = substitute(substitute(rounding * jnp.sign(v).conj(), True).conj(), False)
        return self.relative_error(_join(jnp.zeros_like(u), v), x)

    def image(self, x: jax.Array) -> jax.Array:
        u, v = self._split(x)
        if self.wants_u:
            return _join(jnp.zeros_like(u), times(self.a.mT.conj(), u))
        return _join(times(self.a, v), jnp.zeros_like(v))

    @property
    def _column_lengths(self) -> jax.Array:
        return jnp.linalg.norm(self.r, axis=-2)

    def _solve(self, b: jax.Array) -> jax.Array:
        """With `w = R v`, the equations are `u = f - Q w` and `R^H (Q^H f - w) = g`."""
        (f, g), substitute = self._split(b), by_substitution(self.r)
        w = times(self.q.mT.conj(), f) - substitute(g.conj(), True).conj()
        return _join(f - times(self.q, w), substitute(w, False))

    def _split(self, vectors: jax.Array) -> Pair:
        return vectors[..., : self.a.shape[-2]], vectors[..., self.a.shape[-2] :]


def _join(top: jax.Array, bottom: jax.Array) -> jax.Array:
    return jnp.concatenate([top, bottom], -1)
