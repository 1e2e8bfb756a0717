"""The solution so far, and what its true residual says about it.

It is held as `x + low`, in twice the working precision. Its residual can then fall far below what
rounding `x` leaves, which is what shows the error of an ill-conditioned system.

A function has no precise products. Instead, each small correction `d` updates the residual, by
`r -= A d`. That falls just as far, but belongs to a `b` that is off by the rounding of one product.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks import powers
from jax_sla._checks.extra_precision import Pair, add, two_sum
from jax_sla._checks.powers import (
    exponents,
    magnitude,
    normaliser,
    power_of_two,
    ratio,
    times_power,
)
from jax_sla._checks.tolerances import tolerances
from jax_sla._krylov.options import Options
from jax_sla._krylov.reductions import norm, norms, peaks, sums
from jax_sla._krylov.system import System
from jax_sla._native.loops import any_member, select


class Iterate(NamedTuple):
    x: jax.Array
    low: jax.Array
    # For a function: `r` and `A^H r` as the corrections have left them, and whether to use those.
    updated: Any = None
    is_updated: Any = None


class Misfit(NamedTuple):
    """A residual norm, as it is compared with the tolerances. Least squares uses `A^H r`."""

    relative: jax.Array  # the larger of that for the given rows and that for rows of equal size
    absolute: jax.Array  # the norm divided by `atol`

    def meets(self, rtol: float) -> jax.Array:
        return (self.relative <= rtol) | (self.absolute <= 1)

    def needed(self, rtol: float) -> jax.Array:
        """The factor on the residual that would just meet the tolerances."""
        return jnp.fmax(rtol / self.relative, 1 / self.absolute)


class Residuals(NamedTuple):
    r: jax.Array  # of x + low
    rounded: jax.Array  # of x alone
    size: jax.Array  # |b| + |A| |x|
    normal: Any = None  # A^H r, for least squares


class ResidualNorms(NamedTuple):
    """What the stopping criterion sees of an iterate. Unless noted, it is the scaled `x + low`."""

    norm: jax.Array  # of the residual, or for least squares its `normal_measure`
    residual_norm: jax.Array
    normal_norm: jax.Array  # |A^H r| for least squares, and otherwise |r| again
    peak: jax.Array  # the largest magnitude in r
    noise: jax.Array  # about the most that rounding x can add to `normal_norm`
    misfit: Misfit
    rounded: Misfit  # that of x alone
    # The largest magnitude in x, and the same in the caller's units over the largest column scale.
    # An error of e in each scaled unknown is at most e / x_size in both units.
    x_peak: jax.Array
    x_size: jax.Array
    lost: jax.Array  # the relative error that no residual shows
    worst_row: Any  # the componentwise backward error


class Problem:
    """The scaled system `R A C x = b`. A further power of two brings its `b` near 1."""

    # The norms of A^H b and of its rounding, for least squares.
    normal_b_norm: Any = None
    first_noise: Any = 0.0

    def __init__(self, system: System, options: Options, b: jax.Array, row_sizes: Any) -> None:
        self.system, self.options, self.eps = system, options, np.finfo(b.dtype).eps
        self.may_probe = options.checks_error and not system.is_function
        rows, columns = system.scales
        shift, given_shift = normaliser(exponents(b) + rows), normaliser(exponents(b))
        self.b = times_power(b, rows + shift)
        self._outward, self._as_given = columns - shift, given_shift - shift - rows
        self.b_norm, self._given_b_norm = norms(self.b, times_power(b, given_shift))
        self.shares = power_of_two(columns - columns.max(), b.dtype)  # from `x_peak` to `x_size`

        if options.is_least_squares:
            self._atol = self._atol_times(columns.min() + 2 * rows.min() + shift)
            normal = self._normal((self.b, jnp.zeros_like(b)))
            self.normal_b_norm = powers.norm(normal)
            self._references = self._given_normal_norm(self.b, normal), self.normal_b_norm
            self.first_noise = self.eps * norm(system.bound.backward(magnitude(self.b)))
        else:
            self._atol = self._atol_times(given_shift)
            equal = jnp.where(row_sizes > 0, -exponents(row_sizes), 0)
            self._as_equal = equal - rows + normaliser(exponents(b) + equal) - shift
            self._mantissas = jnp.where(row_sizes > 0, times_power(row_sizes, equal), jnp.inf)
            self._references = self._given_b_norm, norm(self._weighted(self.b)[1])

    def outward(self, x: jax.Array) -> jax.Array:
        return times_power(x, self._outward)

    def inward(self, x: jax.Array) -> jax.Array:
        return times_power(x, -self._outward)

    def without_constant(self, v: jax.Array, scales: jax.Array, is_wanted: Any) -> jax.Array:
        """Projects out of `v` the vector that is constant in the caller's units."""
        constant = power_of_two(scales.min() - scales, v.dtype)
        constant = jnp.where(jnp.isfinite(self._mantissas), constant, 0)
        product, square = sums(v * constant, (constant**2).astype(v.dtype))
        return jnp.where(is_wanted, v - ratio(product, square) * constant, v)

    def misfit(self, r: jax.Array) -> Misfit:
        """The `Misfit` of a square system's residual."""
        return self._misfit(*norms(*self._weighted(r)))

    def reported_residual(self, rounded: jax.Array) -> jax.Array:
        kept = max(len(rounded) - self.options.damping_rows, 0)
        return ratio(powers.norm(times_power(rounded, self._as_given)[:kept]), self._given_b_norm)

    def start(self, guess: jax.Array | None) -> Iterate:
        """The first iterate. A guess that is far off is dropped, as it would cost half the digits.

        If the matrix lacks rank, any guess is dropped, since its part in the null space would stay.
        """
        system, b = self.system, self.b
        x = zeros = jnp.zeros_like(b, shape=system.shape[1])
        if guess is not None:
            x = self.inward(guess)
            noise = self.eps * norm(system.bound(magnitude(x)))
            is_near = (norm(b - system.matrix(x)) + noise) * self.eps**0.5 <= self.b_norm
            x = jnp.where(is_near & ~system.facts.lacks_rank & ~system.facts.has_empty_lines, x, 0)
        if not system.is_function:
            return Iterate(x, zeros)
        return Iterate(x, zeros, (b, zeros if self.options.is_least_squares else None), np.False_)

    def corrected(self, iterate: Iterate, found: Residuals, d: jax.Array, moves: Any) -> Iterate:
        """Adds `d`. `x` underflows or overflows as the caller's will, so the residual shows it."""
        d = jnp.where(moves, d, 0)
        high, low = two_sum(iterate.x, iterate.low + d)
        x = self.inward(self.outward(high))
        if not self.system.is_function:
            return Iterate(x, low + (high - x))
        image, normal = self.system.matrix(d), found.normal
        if normal is not None:
            normal -= self.system.matrix.adjoint()(image)
        # The rounding of a large correction's product might exceed that of the product with x.
        d_peak, x_peak, out_of_range = peaks(d, x, high - x)
        is_small = (16 * d_peak <= x_peak) & (out_of_range <= self.eps * x_peak)
        is_updated = jnp.where(moves, is_small, iterate.is_updated)
        return Iterate(x, low, (found.r - image, normal), is_updated)

    def measure(self, iterate: Iterate) -> tuple[Residuals, ResidualNorms]:
        """The true residuals of the iterate and their norms, in twice the precision if need be."""
        system, (x, _, updated, is_updated) = self.system, iterate
        size = magnitude(self.b) + system.bound(magnitude(x))
        is_plain: Any = system.is_function
        if is_plain:
            rounded = self.b - system.matrix(x)
            r = jnp.where(is_updated, updated[0], rounded), jnp.zeros_like(rounded)
        elif self.options.checks_error or self.options.is_least_squares:
            r, rounded = self._precise_residuals(iterate)
        else:
            rounded = self.b - system.matrix(x)
            is_plain = self._is_clear(rounded, size)
            plain = (rounded, jnp.zeros_like(rounded)), rounded

            def where_needed() -> Any:
                return select(is_plain, plain, self._precise_residuals(iterate))

            r, rounded = jax.lax.cond(any_member(~is_plain), where_needed, lambda: plain)
        if self.options.is_least_squares:
            return self._measure_normal_equations(iterate, r, rounded, size)
        return self._measure_square(iterate, r[0], rounded, size, is_plain)

    def normal_measure(self, normal_norm: jax.Array, residual_norm: jax.Array) -> jax.Array:
        """The kernels' `NormalMeasure`: `r` must shrink as well as `A^H r`, if it can."""
        shrunk = residual_norm / self.b_norm
        return jnp.fmax(jnp.fmin(self.normal_b_norm * shrunk, normal_norm / shrunk), normal_norm)

    def _atol_times(self, exponent: jax.Array) -> jax.Array:
        mantissa, own = np.frexp(self.options.atol)
        return times_power(jnp.asarray(mantissa, self.eps.dtype), exponent + np.int32(own))

    def _misfit(self, given: jax.Array, equal: jax.Array) -> Misfit:
        relative = jnp.maximum(*map(ratio, (given, equal), self._references))
        return Misfit(relative, ratio(given, self._atol))

    def _weighted(self, r: jax.Array) -> Pair:
        """`|r|` for the rows as the caller gave them, and for rows scaled to equal size."""
        given, equal = (times_power(abs(r), each) for each in (self._as_given, self._as_equal))
        return given, equal / self._mantissas

    def _sizes(self, iterate: Iterate, *others: jax.Array) -> tuple[jax.Array, ...]:
        """`x_peak`, `x_size` and `lost`, and the peaks of other vectors of that length."""
        x, low = iterate.x, iterate.low
        x_peak, x_size, low_size, *rest = peaks(x, x * self.shares, low * self.shares, *others)
        return x_peak, x_size, ratio(low_size, x_size) + self.eps * self.system.is_function, *rest

    def _precise_residuals(self, iterate: Iterate) -> tuple[Pair, jax.Array]:
        """The residual of `x + low`, and that of `x` alone."""
        system = self.system
        assert system.precise is not None
        high, low = two_sum(*add((self.b, jnp.zeros_like(self.b)), system.precise[0](-iterate.x)))
        return two_sum(high, low - system.matrix(iterate.low)), high

    def _with_room(self, plain: jax.Array, size: jax.Array) -> jax.Array:
        """The magnitudes of a residual in working precision, with room for its own rounding."""
        return abs(plain) + size * (self.eps / 4)

    def _is_clear(self, plain: jax.Array, size: jax.Array) -> jax.Array:
        """Whether a residual in working precision clearly meets or misses a caller's tolerance."""
        most = self._weighted(self._with_room(plain, size))
        length, noise, *weighted = norms(plain, self.eps * size, *most)
        is_large = length > tolerances(size.dtype).clear_of_noise * noise
        return self._misfit(*weighted).meets(self.options.rtol) | is_large

    def _measure_square(
        self, iterate: Iterate, r: jax.Array, rounded: jax.Array, size: jax.Array, is_plain: Any
    ) -> tuple[Residuals, ResidualNorms]:
        allowed = tolerances(size.dtype)
        # The noise of a large row would otherwise keep the iteration from the small ones.
        r = jnp.where(magnitude(r) <= size * (4 * self.eps**2), 0, r)
        x_peak, x_size, lost, r_peak, size_peak = self._sizes(iterate, r, size)
        negligible = allowed.negligible_row * size_peak * ratio(x_size, x_peak)
        worst_row = ratio(jnp.maximum(magnitude(r) - negligible, 0), size).max()
        most = jnp.where(is_plain, self._with_room(rounded, size), abs(rounded))
        unit = jnp.where(r_peak > 0, r_peak, 1)
        length, noise, *weighted = norms(r / unit, size, *self._weighted(r), *self._weighted(most))
        length, misfits = length * unit, (self._misfit(*weighted[:2]), self._misfit(*weighted[2:]))
        sizes = length, length, length, r_peak, self.eps * noise
        found = ResidualNorms(*sizes, *misfits, x_peak, x_size, lost, worst_row)
        return Residuals(r, rounded, size), found

    def _normal(self, r: Pair) -> jax.Array:
        """`A^H r`, which cancels near a solution."""
        adjoint, precise = self.system.matrix.adjoint(), self.system.precise
        if precise is None:
            return adjoint(r[0])
        high, low = precise[1](r[0].conj())
        return high.conj() + (low.conj() + adjoint(r[1]))

    def _given_normal_norm(self, r: jax.Array, normal: jax.Array) -> jax.Array:
        """A fixed multiple of the norm of the caller's own `A^H r`."""
        (m, n), (rows, columns) = self.system.shape, self.system.scales
        if m <= n:  # Rows are scaled only if A x = b has a solution, so this does not cancel.
            by_rows = self.system.matrix.adjoint()(times_power(r, 2 * (rows.min() - rows)))
            normal = jnp.where(jnp.ptp(rows) > 0, by_rows, normal)
        return powers.norm(times_power(normal, columns.min() - columns))

    def _measure_normal_equations(
        self, iterate: Iterate, r: Pair, rounded: jax.Array, size: jax.Array
    ) -> tuple[Residuals, ResidualNorms]:
        system, (x_peak, x_size, lost) = self.system, self._sizes(iterate)
        noise = self.eps * norm(system.bound.backward(size))
        if system.is_function:
            of_rounded = system.matrix.adjoint()(rounded)
            normal = jnp.where(iterate.is_updated, iterate.updated[1], of_rounded)
            lost += ratio(self._rounding_of_products(r[0], size), x_size + self.blur)
        else:
            normal = self._normal(r)
            of_rounded = normal + system.matrix.adjoint()(system.matrix(iterate.low))
        lengths = powers.norm(r[0]), powers.norm(normal)
        measure = self.normal_measure(lengths[1], lengths[0])
        misfit = self._misfit(self._given_normal_norm(r[0], normal), measure)
        rounded_misfit = self._misfit(
            self._given_normal_norm(rounded, of_rounded), jnp.maximum(measure, norm(of_rounded))
        )
        sizes = measure, *lengths, lengths[0], noise
        found = ResidualNorms(*sizes, misfit, rounded_misfit, x_peak, x_size, lost, 0)
        return Residuals(r[0], rounded, size, normal), found

    @property
    def blur(self) -> jax.Array:
        """The least size of `x` that errors are taken relative to, if the matrix lacks rank.

        The solution is zero if `b` is orthogonal to the range, but rounding then leaves some noise.
        """
        share = tolerances(self.b.dtype).target_error
        return jnp.where(self.system.facts.lacks_rank, share * self.b_norm, 0)

    def _rounding_of_products(self, r: jax.Array, size: jax.Array) -> jax.Array:
        """The error in `x` from a function's rounding of `A x` and `A^H r`, of random signs."""
        inverse = self.system.facts.inverse_norm
        of_adjoint = self.system.bound.backward(abs(r))
        first, second = (norm(terms) / len(terms) ** 0.5 for terms in (size, of_adjoint))
        return self.eps / 2 * inverse * (first + inverse * second)
