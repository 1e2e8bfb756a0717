"""Runs the solvers on a group of systems, and says which answers break the library's promise."""

import dataclasses
import functools
import math

import numpy as np

import jax_sla as sla
from tests.campaign import reference
from tests.campaign.families import Family, Kind
from tests.campaign.groups import Group
from tests.campaign.reference import distance
from tests.campaign.solvers import Determinant, Solver, Triangular

# The relative errors that a solve aims for, and that it never exceeds, by the bits of a real.
TARGET = {32: 1e-4, 64: 1e-7}
BOUND = {32: 1e-2, 64: 1e-4}
# An error of up to so many eps is rounding, which `info.error` need not see.
ROUNDING = 16


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a solver did on a family. Each array has an entry for each system.

    `scaled_error` is in the natural units of the unknowns. The error of a gradient is that of its
    entries which are not NaN.
    """

    group: Group
    family: Family
    solver: Solver
    status: np.ndarray
    estimate: np.ndarray
    iterations: np.ndarray
    has_gradient: np.ndarray
    error: np.ndarray
    scaled_error: np.ndarray
    doubt: np.ndarray
    error_by_b: np.ndarray
    error_by_values: np.ndarray

    def __str__(self):
        return f"{self.group} {self.family.name} {self.solver.name}"

    @property
    def bits(self):
        return np.finfo(self.group.dtype).bits

    @property
    def ok(self):
        return self.status <= sla.Status.PRECISION_LIMIT

    @property
    def right(self):
        return self.ok & (np.maximum(self.error, self.scaled_error) <= BOUND[self.bits])

    @property
    def misses_target(self):
        return self.ok & (self.error > TARGET[self.bits])

    def faults(self):
        """For each promise, the factor by which each system exceeds it. Up to 1 is no fault."""
        bound, family = BOUND[self.bits], self.family
        visible = self.error > ROUNDING * np.finfo(self.group.dtype).eps + self.doubt
        must_solve = family.easy and (self.solver.any_solution or not family.lacks_rank)
        # Without the default preconditioner, an iteration may need more steps than it has.
        must_solve &= getattr(self.solver.method, "preconditioner", "auto") is not None
        with np.errstate(all="ignore"):
            shortfall = np.nan_to_num(self.error / (10 * self.estimate), nan=np.inf, posinf=np.inf)
        return {
            "wrong": np.where(self.ok, self.error / bound, 0),
            "wrong scaled": np.where(self.ok & (self.error <= bound), self.scaled_error / bound, 0),
            "low estimate": np.where(self.ok & visible & (self.estimate != np.inf), shortfall, 0),
            "wrong d/db": self.error_by_b / bound,
            "wrong d/dA": self.error_by_values / bound,
            "easy refused": 2.0 * (must_solve & ~self.ok),
            "easy d NaN": 2.0
            * (must_solve & (not family.lacks_rank) & self.ok & ~self.has_gradient),
        }

    def describe(self, k):
        return (
            f"{self} {k}: {sla.Status(self.status[k]).name} after {self.iterations[k]} steps, "
            f"error {self.error[k]:.1e}, scaled {self.scaled_error[k]:.1e}, "
            f"estimate {self.estimate[k]:.1e}, "
            f"d/db {self.error_by_b[k]:.1e}, d/dA {self.error_by_values[k]:.1e}"
        )


class _Sample:
    """The first systems of a family, with references that all solvers share."""

    def __init__(self, group, family, solvers, share):
        self.family, self.available = family, max(4, math.ceil(share * group.count))
        self.systems = group.draw(family)[: max(each.count(self.available) for each in solvers)]
        self._determinants = functools.cache(lambda n: reference.determinants(self.systems[:n]))

    @functools.cached_property
    def _solutions(self):
        if self.family.kind == Kind.ANY:
            return reference.LeastSquares(self.systems, self.family.lacks_rank)
        return reference.Square(self.systems)

    def errors(self, solver, x, by_values, by_b):
        """The last five fields of an `Outcome`."""
        if isinstance(solver, Determinant):
            sign, log, gradient, doubt = self._determinants(len(x))
            # The relative error of the determinant, beyond the rounding of its logarithm.
            gap = np.maximum(abs(x[:, 1] - log) - 4 * np.finfo(x.dtype).eps * abs(log), 0)
            error = np.where(x[:, 0] == sign, gap, np.inf)
            return error, error, doubt, np.zeros(len(x)), distance(by_values, gradient)
        expected = self._solutions.answers(x, by_b, solver.any_solution)
        units = self.systems.columns[: len(x)]
        return (
            np.where(np.isnan(x).any(-1), np.inf, distance(x, expected.x)),
            distance(x * units, expected.x * units),
            expected.doubt,
            distance(by_b, expected.by_b),
            distance(by_values, expected.by_values),
        )


def run(group, solvers, families=None, share=1.0):
    """Yields an outcome for each solver and each family that suits it."""
    solvers = [each for each in solvers if isinstance(each, Triangular) == group.triangular]
    samples = [
        _Sample(group, family, solvers, share)
        for family in group.families
        if (not families or family.name in families)
        and any(solver.suits(group, family) for solver in solvers)
    ]
    for solver in solvers:
        suited = [sample for sample in samples if solver.suits(group, sample.family)]
        if not suited:
            continue
        parts = [sample.systems[: solver.count(sample.available)] for sample in suited]
        values, b, cotangent = map(
            np.concatenate, zip(*((p.A.values, p.b, p.cotangent) for p in parts), strict=True)
        )
        results = solver.run(parts[0].A.with_values(values), b, cotangent)
        split = (np.split(result, len(parts)) for result in results)
        for sample, x, by_values, by_b, *info in zip(suited, *split, strict=True):
            has_gradient = np.isfinite(np.c_[by_values, by_b]).all(-1)
            errors = sample.errors(solver, x, by_values, by_b)
            yield Outcome(group, sample.family, solver, *info, has_gradient, *errors)
