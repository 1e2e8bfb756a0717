"""A matrix as the iteration sees it: `R A C`, for diagonal `R` and `C` that hold powers of two."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_sla._checks.extra_precision import Pair
from jax_sla._matrix.linear_map import IDENTITY, LinearMap

PreciseProduct = Callable[[jax.Array], Pair]
INFINITY = np.float32(np.inf)


class Scales(NamedTuple):
    """The exponents of `R` and of `C`."""

    rows: jax.Array
    columns: jax.Array

    def transposed(self, transpose: bool) -> "Scales":
        return Scales(self.columns, self.rows) if transpose else self


class Facts(NamedTuple):
    """What is known of the matrix, whatever `b` is. `ffi/core/krylov/system.h` has the same."""

    # A bound on the inverse of R A C in the largest magnitude, or for least squares in the 2-norm.
    inverse_norm: Any = INFINITY
    norm: Any = np.float32(0)  # an estimate of the 2-norm, for least squares
    steps: Any = np.int32(0)  # the iterations that it took to learn all this

    is_diffusive: Any = np.False_  # a Z-matrix, or nearly one
    is_floating: Any = np.False_  # each row adds up to zero, as where no boundary is held
    is_conservative: Any = np.False_  # it is floating, and each column adds up to zero too
    is_unsymmetric: Any = np.False_

    # For least squares. Neither holds if the rank was not sought.
    has_full_rank: Any = np.False_
    lacks_rank: Any = np.False_
    has_empty_lines: Any = np.False_  # empty rows or columns, which those two ignore


@dataclasses.dataclass(frozen=True)
class System:
    matrix: LinearMap
    bound: LinearMap  # products with |A|, which for a function are estimates
    # Products with the matrix and its transpose in twice the precision. A function has none.
    precise: tuple[PreciseProduct, PreciseProduct] | None
    preconditioner: LinearMap | None
    scales: Scales
    facts: Facts = dataclasses.field(default_factory=Facts)
    diagonal_signs: Any = 1  # the right-hand side of a probe
    preconditions_left: bool = False  # in least squares; the other methods settle that themselves
    devices: int = 1  # over which each vector is spread, in equal blocks

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.scales.rows), len(self.scales.columns)

    @property
    def is_function(self) -> bool:
        return self.precise is None

    def precondition(self, r: jax.Array) -> jax.Array:
        return r if self.preconditioner is None else self.preconditioner(r)

    def preconditioned(self) -> tuple[LinearMap, LinearMap, LinearMap]:
        """For least squares: `M, M A, I` or `I, A M, M`, by the side that `M` acts on."""
        given = self.preconditioner or IDENTITY
        left, right = (given, IDENTITY) if self.preconditions_left else (IDENTITY, given)
        return left, left @ self.matrix @ right, right

    def knowing(self, **facts: Any) -> "System":
        return dataclasses.replace(self, facts=self.facts._replace(**facts))
