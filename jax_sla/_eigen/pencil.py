"""The matrices `A` and `M` of `A x = w M x`, for one member of a batch."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from jax_sla._checks.powers import exponents, magnitude, power_of_two
from jax_sla._checks.tolerances import tolerances
from jax_sla._eigen.blocks import dots, epsilon, irregular_block, norms, quotient
from jax_sla._matrix.algebra import restricted
from jax_sla._matrix.derived import derived
from jax_sla._matrix.entries import constant
from jax_sla._matrix.operators import Closure
from jax_sla._matrix.pattern import Pattern
from jax_sla._matrix.products import entries_at, times_columns
from jax_sla._status import Status, first_status


@dataclasses.dataclass(frozen=True)
class Pencil:
    """The static side. Its arrays are those of `A`, and then the values of any `M`."""

    given_a: Pattern | Closure
    given_m: Pattern | None
    is_hermitian: bool
    # The sorted patterns that are worked on. That of A holds M's and the diagonal too.
    a: Pattern | None
    m: Pattern | None

    @classmethod
    def of(cls, a: Pattern | Closure, m: Pattern | None, is_hermitian: bool) -> "Pencil":
        masses = [] if m is None else [m]
        whole = None if isinstance(a, Closure) else _union(is_hermitian, a, *masses)
        return cls(a, m, is_hermitian, whole, m and _union(is_hermitian, m))

    @property
    def n(self) -> int:
        return self.given_a.shape[0]

    @property
    def array_count(self) -> int:
        own = self.given_a.array_count if isinstance(self.given_a, Closure) else 1
        return own + (self.m is not None)

    def load(self, arrays: Sequence[jax.Array], units: jax.Array, like: jax.Array) -> "Matrices":
        """`units[0] A` and `units[1] M`, or their Hermitian parts. This is differentiable."""
        m = self._values(self.given_m, self.m, arrays[-1], units[1]) if self.m else None
        if isinstance(self.given_a, Closure):
            function = self.given_a.linear_map(*arrays[: self.given_a.array_count])
            return Matrices(self, lambda x: jax.vmap(function.forward)(x) * units[0], m, like)
        return Matrices(self, self._values(self.given_a, self.a, arrays[0], units[0]), m, like)

    def inspect(self, arrays: Sequence[jax.Array], like: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Powers of two that take a typical row of `A` and of `M` to 1, and the input's status."""
        if isinstance(self.given_a, Closure):
            found = [
                _inspect_function(
                    self.given_a.linear_map(*arrays[: self.given_a.array_count]), self.n, like
                )
            ]
        else:
            found = [self._inspect_entries(self.given_a, self.a, arrays[0])]
        found += [self._inspect_entries(self.given_m, self.m, arrays[-1])] if self.m else []
        sizes, is_lopsided = (jnp.stack(each) for each in zip(*found, strict=True))
        typical = quotient(
            jnp.where(sizes > 0, exponents(sizes), 0).sum(-1, float), (sizes > 0).sum(-1)
        )
        half_range = np.finfo(like.dtype).maxexp // 2 - 2
        halves = jnp.clip(jnp.round(typical / 2), -half_range, half_range).astype(np.int32)
        units = power_of_two(-2 * jnp.pad(halves, (0, 2 - len(found))), like.dtype)
        # However small a mass is, its unknown has a value, which underflow would lose.
        is_lost = jnp.bool_(False)
        if self.m and self.given_m:
            masses = magnitude(diagonal(self.m, _spread(self.given_m, self.m, arrays[-1])))
            masses = jnp.where(masses > 0, masses, sizes[1])
            is_lost = ((masses > 0) & (masses * units[1] < np.finfo(like.dtype).tiny)).any()
        status = first_status(
            (~jnp.isfinite(sizes).all(), Status.NON_FINITE),
            (is_lopsided.any(), Status.NOT_SYMMETRIC),
            (is_lost, Status.ILL_CONDITIONED),
        )
        return units, status

    def _values(self, given: Any, whole: Any, values: jax.Array, unit: jax.Array) -> jax.Array:
        """The unit comes last, so that XLA shares the steps before it with `inspect`."""
        values = _spread(given, whole, values)
        if not self.is_hermitian:
            return values * unit
        return values * (unit / 2) + _mirrored(whole, values) * (unit / 2)

    def _inspect_entries(self, given: Any, whole: Any, values: jax.Array) -> tuple[Any, Any]:
        """The sum of each row's magnitudes, and whether the matrix lacks its symmetry."""
        values = _spread(given, whole, values)
        sizes = row_sizes(whole, values)
        if not self.is_hermitian:
            return sizes, jnp.bool_(False)
        scale = jax.lax.rsqrt(jnp.where(sizes > 0, sizes, 1))
        defects = times_block(whole, abs(values - _mirrored(whole, values)), scale[None])[0]
        allowed = tolerances(values.dtype).asymmetry_tolerance
        return sizes, (defects > allowed * jnp.sqrt(sizes)).any()


@dataclasses.dataclass(frozen=True)
class Matrices:
    """The numbers of a pencil. Products take blocks, and `precise` ones are rounded only once."""

    pencil: Pencil
    a_values: Any  # or a function of a block
    m_values: jax.Array | None
    like: jax.Array  # has the dtype

    def a(self, x: jax.Array, precise: bool = False) -> jax.Array:
        if self.pencil.a is None:
            return self.a_values(x)
        return times_block(self.pencil.a, self.a_values, x, precise)

    def m(self, x: jax.Array, precise: bool = False) -> jax.Array:
        return x if self.pencil.m is None else times_block(self.pencil.m, self.m_values, x, precise)

    def residuals(self, x: jax.Array, w: jax.Array) -> jax.Array:
        return self.a(x, True) - w[:, None] * self.m(x, True)

    def transposed(self) -> "Matrices":
        pencil = self.pencil
        assert pencil.a is not None
        flipped = dataclasses.replace(pencil, a=pencil.a._owner.T, m=pencil.m and pencil.m._owner.T)
        return dataclasses.replace(self, pencil=flipped)

    def noise(self, x: jax.Array) -> jax.Array:
        """How far the rounding of `A`'s entries can move the eigenvalue of each vector."""
        sizes = abs(x)
        if self.pencil.a is not None:
            return (
                4
                * epsilon(x)
                * dots(sizes, times_block(self.pencil.a, magnitude(self.a_values), sizes))
            )
        return 8 * epsilon(x) * dots(sizes, sizes)  # the rows of A have a size of about 1

    @property
    def mass_diagonal(self) -> jax.Array:
        if self.pencil.m is None:
            return jnp.ones(self.pencil.n, self.like.real.dtype)
        return diagonal(self.pencil.m, self.m_values).real

    @property
    def mass_on_pattern(self) -> jax.Array:
        """The values of `M` on the pattern of `A`."""
        if self.pencil.m is not None:
            return _spread(self.pencil.m, self.pencil.a, self.m_values)
        return identity_on(self.pencil.a, self.like)

    def shifted(self, shift: jax.Array) -> jax.Array:
        return self.a_values - shift * self.mass_on_pattern

    def irregular(self, count: int, salt: Any = 0) -> jax.Array:
        """A block in which every unknown has about the same share of the mass."""
        mass = abs(self.mass_diagonal)
        block = irregular_block((count, self.pencil.n), self.like, salt)
        return block * jax.lax.rsqrt(jnp.where(mass > 0, mass, 1) * self.pencil.n)


def row_sizes(pattern: Pattern, values: jax.Array) -> jax.Array:
    sizes = abs(values)
    return times_block(pattern, sizes, jnp.ones((1, pattern.shape[1]), sizes.dtype))[0]


def diagonal(pattern: Any, values: Any) -> jax.Array:
    return entries_at(constant(_diagonal_places(pattern)), values)


def identity_on(pattern: Any, like: jax.Array) -> jax.Array:
    row, col = jnp.split(constant(pattern._indices), 2)
    return (row == col).astype(like.dtype)


def times_block(pattern: Pattern, values: Any, x: jax.Array, precise: bool = False) -> jax.Array:
    return times_columns(pattern, x.T, values, precise).T


def _spread(given: Pattern, whole: Any, values: Any) -> jax.Array:
    return values if given._owner is whole._owner else restricted((given, values), whole)


def _mirrored(pattern: Pattern, values: jax.Array) -> jax.Array:
    return entries_at(constant(_mirror_places(pattern)), values).conj()


def _inspect_function(function: Any, n: int, like: jax.Array) -> tuple[jax.Array, jax.Array]:
    """As for entries, from `u^H A v = v^H v` for `v = A u`, which a Hermitian `A` satisfies."""
    (u,) = irregular_block((1, n), like)
    image = function(u)
    size = abs(image).max()
    v = image * quotient(1, size)
    square, allowed = norms(v) ** 2, tolerances(like.dtype).asymmetry_tolerance
    defect = abs(jnp.vdot(u, function(v) * quotient(1, size)) - square)
    return jnp.where(
        jnp.isfinite(image), size * jnp.sqrt(square / n), jnp.nan
    ), defect > allowed * square


@derived
def _union(is_symmetric: bool, *patterns: Pattern) -> Pattern:
    n = patterns[0].shape[0]
    sides: list[Any] = [(each.row, each.col) for each in patterns]
    sides += [side[::-1] for side in sides] * is_symmetric + [(np.arange(n),) * 2]
    row, col = np.concatenate(sides, axis=1)
    merged = csr_array((np.ones(len(row), bool), (row, col)), (n, n)).tocoo()
    return Pattern(merged.row, merged.col, (n, n))


@derived
def _mirror_places(pattern: Pattern) -> np.ndarray:
    return np.argsort(pattern.col, kind="stable").astype(np.int32)


@derived
def _diagonal_places(pattern: Pattern) -> np.ndarray:
    return np.flatnonzero(pattern.row == pattern.col).astype(np.int32)
