"""Makes the `System` for a matrix or a function: it is scaled, preconditioned and probed."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import exponents, normaliser, power_of_two, ratio
from jax_sla._checks.tolerances import tolerances
from jax_sla._krylov import probes
from jax_sla._krylov.equilibration import equilibrate, overall_exponent
from jax_sla._krylov.functions import FunctionSource
from jax_sla._krylov.options import Options
from jax_sla._krylov.system import Facts, Scales, System
from jax_sla._matrix.entries import Entries
from jax_sla._matrix.linear_map import LinearMap
from jax_sla._native.batches import vary_like
from jax_sla._native.loops import any_member, select, while_loop


def normalised(matrix: Entries) -> tuple[Entries, jax.Array]:
    """The matrix with entries around 1, and the power of two that did it."""
    overall = overall_exponent(matrix.row_peaks())
    return matrix.times_powers(overall), overall


@dataclasses.dataclass(frozen=True)
class EntrySource:
    """A `normalised` matrix or its transpose, from which `load` makes a `System`.

    The scales that it gives or takes apply to the caller's matrix times `2**overall`.
    """

    matrix: Entries
    overall: jax.Array
    options: Options
    transpose: bool
    is_forced: bool  # always scale, which is how Jacobi's preconditioner acts in least squares

    @property
    def is_finite(self) -> jax.Array:
        return jnp.isfinite(self.matrix.values).all()

    @property
    def _oriented(self) -> Entries:
        return self.matrix.transposed() if self.transpose else self.matrix

    @property
    def sizes(self) -> tuple[jax.Array, jax.Array]:
        """The sizes of the rows and of the columns, to within a common factor."""
        return self._oriented.row_peaks(), self._oriented.transposed().row_peaks()

    @property
    def to_unit_peak(self) -> jax.Array:
        """The one scale for all rows that takes the largest of them near 1."""
        return normaliser(exponents(self.sizes[0]))

    def equilibration(self) -> tuple[Scales, jax.Array]:
        """Scales that give all rows and columns about one size, and whether they are needed."""
        return equilibrate(self._oriented, self.options, self.is_forced)

    def scaled(self, scales: Scales) -> Entries:
        """`R A C`, or its transpose if that of `A` is solved with."""
        matrix, (rows, columns) = self.matrix, scales.transposed(self.transpose)
        return matrix.times_powers(matrix.at_rows(rows) + matrix.at_columns(columns))

    def system(self, scales: Scales) -> System:
        scaled = self.scaled(scales)
        matrix, bound = (each.transposed(self.transpose) for each in scaled.linear_maps())
        precise = scaled.precise_product, scaled.transposed().precise_product
        precise = (precise[1], precise[0]) if self.transpose else precise
        scales = scales._replace(rows=scales.rows + self.overall)
        return System(matrix, bound, precise, None, scales, devices=scaled.device_count)

    def inspected(self, system: System) -> System:
        """The square system, with the facts about it that the error estimate can use.

        If each diagonal entry exceeds the rest of its row, 1 / margin bounds the inverse (Varah).
        """
        scaled = self.scaled(system.scales._replace(rows=system.scales.rows - self.overall))
        diagonal, eps = scaled.diagonal(), np.finfo(scaled.values.dtype).eps
        scaled = scaled.transposed() if self.transpose else scaled
        signs, moduli = jnp.where(diagonal.real < 0, -1, 1).astype(eps.dtype), abs(scaled.values)
        sums, lengths = map(scaled.row_sums, (moduli, (moduli > 0).astype(eps.dtype)))
        # An unknown with no entry in its row or column, such as padding, takes no part.
        is_absent = (sums == 0) & (scaled.transposed().row_sums(moduli) == 0)
        margins = 2 * abs(diagonal) - sums * (1 + eps * lengths)
        margin = jnp.where(is_absent, jnp.inf, margins).min(initial=jnp.inf)
        columns = system.scales.columns
        given = scaled.times_powers(scaled.at_columns(columns.min() - columns))
        system = dataclasses.replace(system, diagonal_signs=jnp.where(is_absent, 0, signs))
        return system.knowing(
            # A margin at rounding level proves nothing of use.
            inverse_norm=jnp.where(margin > eps, 1 / margin, jnp.inf),
            is_diffusive=_is_diffusive(given, signs),
            is_floating=probes.annuls_constants(system, scaled.values),
        )


Source = EntrySource | FunctionSource


def _is_diffusive(matrix: Entries, signs: jax.Array) -> jax.Array:
    """Whether nearly all off-diagonal entries oppose the diagonal's sign, as in a Z-matrix."""
    values = matrix.values
    along = jnp.where(matrix.is_on_diagonal, 0, values.real * matrix.at_rows(signs))
    wrong, right = matrix.row_sums(jnp.maximum(along, 0)), matrix.row_sums(jnp.maximum(-along, 0))
    total = matrix.row_sums(abs(values))
    are_few = ratio(wrong, total).mean() <= tolerances(values.dtype).wrong_sign_share
    return are_few & (wrong <= right).all() & (values.imag == 0).all()


def load(
    source: Source, precondition: Callable[[System], System], b: jax.Array, has_guess: bool
) -> System:
    """`precondition` gives a system its preconditioner, if there is one."""
    options = source.options
    scales, is_needed = source.equilibration()
    is_scaled = is_needed & source.is_finite
    # Least squares estimates its rounding errors for a matrix whose largest entries are near 1.
    unscaled = source.to_unit_peak if options.is_least_squares else 0

    def system_for(is_scaled: jax.Array) -> System:
        rows = jnp.where(is_scaled, scales.rows, unscaled)
        return precondition(source.system(Scales(rows, scales.columns * is_scaled)))

    if options.is_least_squares:
        return _load_least_squares(source, system_for, is_scaled, options, b, has_guess)
    system = system_for(is_scaled)
    if options.checks_error:
        system = source.inspected(system)
        is_conservative = system.facts.is_floating & probes.has_zero_column_sums(system, b)
        system = system.knowing(is_conservative=is_conservative)
    if options.checks_symmetry:
        system = system.knowing(is_unsymmetric=probes.is_unsymmetric(system, b))
    return system


def _load_least_squares(
    source: Source,
    system_for: Callable[[jax.Array], System],
    is_scaled: jax.Array,
    options: Options,
    b: jax.Array,
    has_guess: bool,
) -> System:
    """Loads a least-squares problem and finds its rank.

    Scales and preconditioners change which solution has the least norm, so a problem that may lack
    rank is loaded again without them.
    """

    def altered_if(is_altered: jax.Array) -> System:
        system = system_for(is_scaled & is_altered)
        if (inverse := system.preconditioner) is None:
            return system
        either = (lambda v, f=f: jnp.where(is_altered, f(v), v) for f in inverse)
        return dataclasses.replace(system, preconditioner=LinearMap(*either))

    first = system_for(is_scaled)
    m, n = first.shape
    # This is about the factor by which scaling may have lowered the condition number.
    spread = power_of_two(jnp.ptp(first.scales.rows) + jnp.ptp(first.scales.columns), b.dtype)
    is_filled = source.sizes[m > n] > 0
    is_altered = (spread > 1) | (first.preconditioner is not None and options.checks_error)
    is_sought = options.checks_error or (has_guess and options.damping_rows == 0)
    # A derivative has solves with b = 0, which should cost nothing.
    is_usable = source.is_finite & any_member((b != 0).any())

    def search(count: Any, wanted: Any, is_plain: Any, previous: Facts) -> tuple[Any, ...]:
        is_first = count == 0
        system = altered_if(is_first)
        facts = probes.find_rank(system, is_filled | (m == n), wanted, options.checking_steps, b)
        # Without scaling, singular values may be too small to be told from zero. Then only this
        # bound holds.
        bound = previous.inverse_norm * spread
        may_hide = ~is_first & ~(bound * tolerances(b.dtype).rank_tolerance < 1 / 16)
        facts = facts._replace(
            inverse_norm=jnp.maximum(facts.inverse_norm, jnp.where(may_hide, bound, 0)),
            steps=previous.steps + facts.steps,
        )
        facts = select(wanted, facts, previous)
        again = wanted & is_first & is_altered & ~facts.has_full_rank
        return count + 1, again, is_plain | again, facts

    wanted = is_usable & (is_altered | is_sought)
    zero = vary_like(jnp.zeros((), spread.dtype), b)
    unknown = Facts(inverse_norm=zero + jnp.inf, norm=zero)
    *_, is_plain, facts = while_loop(
        lambda _, wanted, *__: any_member(wanted), search, (0, wanted, np.False_, unknown)
    )
    facts = facts._replace(has_empty_lines=~is_filled.all() & (m != n))
    return dataclasses.replace(altered_if(~is_plain), facts=facts)
