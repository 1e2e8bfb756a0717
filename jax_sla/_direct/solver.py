"""A direct solve, from the method down to the choice of an implementation.

1. `direct_solver` analyses the pattern, once, and sizes the array of a stored factor.
2. `DirectSolver.apply` binds the solve's primitive. Under differentiation, and for `factor`,
   `prepare` binds that of the factor first.
3. When the program is lowered, the first of `IMPLEMENTATIONS` that suits the call supplies
   the kernel. Every kernel scales, factors, probes, solves and refines.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from jax_sla._direct.blas import Blas
from jax_sla._direct.dense import DenseCopy, DenseKernels
from jax_sla._direct.factorisation import Factorisation
from jax_sla._direct.implementation import DirectCall, DirectImplementation
from jax_sla._direct.lanes import Lanes
from jax_sla._direct.libraries import Cudss, Rocsolver
from jax_sla._direct.thread_blocks import ThreadBlocks
from jax_sla._direct.tuning import MOST_DENSE_BYTES
from jax_sla._matrix.analysis import kept_with_pattern
from jax_sla._matrix.operators import FixedPattern, Operator
from jax_sla._matrix.pattern import Pattern
from jax_sla._native.backends import BACKENDS, NATIVE, PORTABLE, default_platform
from jax_sla._native.extension import TooLargeError, cpu
from jax_sla._native.implementation import choose, lower_by_choice
from jax_sla._native.primitive import BatchedPrimitive
from jax_sla._solving.failure import Policy
from jax_sla._solving.implicit import solution_types

IMPLEMENTATIONS: list[DirectImplementation] = [
    DenseKernels(),
    Blas(),
    Lanes(),
    DenseCopy(),
    Cudss(),
    Rocsolver(),
    ThreadBlocks(),
]
_WIDEST_NUMBER = np.dtype(np.complex128).itemsize


@dataclasses.dataclass(frozen=True)
class DirectSolver:
    """Its state is the factor on the static pivots, and an int32 tag of its layout and status."""

    operator: Operator
    task: Factorisation
    keeps_factor: bool = False  # otherwise there is no state, and each solve factors anew
    by_columns: bool = False  # whether the caller holds the vectors as columns

    def prepare(self, plan: Any, *arrays: jax.Array) -> list[jax.Array]:
        return _factor_p(plan, *arrays, solver=self) if self.keeps_factor else []

    def apply(
        self, plan: Any, b: jax.Array, guess: Any, *arrays: jax.Array, **options: Any
    ) -> list[jax.Array]:
        if self.task.pattern is None:
            return _traced_solve_p(b, *arrays, solver=self, **options)
        return _solve_p(plan, b, *arrays, solver=self, **options)

    def determinant(self, *arrays: jax.Array, with_gradient: bool) -> list[jax.Array]:
        """The sign, the log of the size, the status, `pivoted`, the error, and any gradient."""
        return _determinant_p(self.task.plan, *arrays, solver=self, with_gradient=with_gradient)

    def status(self, values: jax.Array, *state: jax.Array) -> jax.Array:
        """What any solve with these matrices would find, such as that one is singular."""
        zero = jnp.zeros(self.task.shape[0], values.dtype)
        options = {"transpose": False, "policy": Policy.KEEP}
        return self.apply(self.task.plan, zero, None, values, *state, **options)[1]

    def asking_for(self, wanted: str) -> "DirectSolver":
        task = self.task
        return direct_solver(task.structure, wanted, self.operator, task.pattern, task.spare)

    def choice(self, backend: str, b: Any, values: Any) -> tuple[Any, DirectCall]:
        """The table for a solve on operands of these types, and the call to choose for."""
        params = {"solver": self, "transpose": False, "policy": Policy.NAN}
        return IMPLEMENTATIONS, DirectCall(_solve_p, backend, [b, values], params)


def direct_solver(
    structure: cpu.Structure,
    wanted: str,
    operator: Operator,
    pattern: Pattern | None,
    spare: int = 0,
) -> DirectSolver:
    """`pattern` is the operator's, if that is fixed. Traced indices leave a factor's size open."""
    if pattern is None:
        return DirectSolver(operator, Factorisation(structure, wanted, operator.shape, None))
    # In a process that has a GPU, a factor may move between devices.
    is_for_cpu = jax.default_backend() == "cpu" and BACKENDS["cpu"] == NATIVE
    if wanted == "auto":
        first = _for_one_matrix(pattern, structure, operator, spare, is_for_cpu)
    else:
        first = next(each for each in IMPLEMENTATIONS if each.name == wanted)
    shape = operator.shape
    task = Factorisation(structure, wanted, shape, pattern, spare, first.layout, is_for_cpu)
    return DirectSolver(operator, task, first.keeps_factor)


@kept_with_pattern
def _for_one_matrix(
    pattern: Pattern, structure: cpu.Structure, operator: Operator, spare: int, is_for_cpu: bool
) -> DirectImplementation:
    """What a CPU runs for a single matrix. Its layout sizes a stored factor.

    That size must be fixed before the device and the batch are known. No other choice needs more.
    """
    task = Factorisation(structure, "auto", pattern.shape, pattern, spare, is_for_cpu=is_for_cpu)
    solver = DirectSolver(operator, task)
    b, values = (ShapedArray((size,), np.float32) for size in (pattern.shape[0], pattern.nnz))
    return choose(*solver.choice(NATIVE, b, values))


def factor_fits(structure: cpu.Structure, pattern: Pattern) -> bool:
    """Whether JAX's default device has room for one factor, in any dtype."""
    if BACKENDS.get(default_platform(), PORTABLE) == PORTABLE:
        return dense_factor_fits(pattern.shape[0])
    return _sparse_factor_fits(pattern, structure)


def dense_factor_fits(n: int) -> bool:
    return n**2 * _WIDEST_NUMBER <= min(MOST_DENSE_BYTES, cpu.memory_limit() / 2)


@kept_with_pattern
def _sparse_factor_fits(pattern: Pattern, structure: cpu.Structure) -> bool:
    try:
        task = direct_solver(structure, "auto", FixedPattern(pattern.shape), pattern).task
        return task.stored_size * _WIDEST_NUMBER <= cpu.memory_limit() / 2
    except TooLargeError:
        return False


def _factor_types(values: Any, solver: DirectSolver) -> list[Any]:
    return [(solver.task.stored_size, values.dtype), (2, np.int32)]


def determinant_types(values: Any, *_: Any, with_gradient: bool, **__: Any) -> list[Any]:
    real = np.finfo(values.dtype).dtype
    scalars = values.dtype, real, np.int32, np.bool_, real
    return [(1, dtype) for dtype in scalars] + [(values.shape[-1], values.dtype)] * with_gradient


_factor_p = BatchedPrimitive("jax_sla_direct_factor", _factor_types, tables=1, vectors=1)
_solve_p = BatchedPrimitive("jax_sla_direct_solve", solution_types, tables=1, vectors=1)
_traced_solve_p = BatchedPrimitive(
    "jax_sla_direct_traced_solve", solution_types, tables=0, vectors=1
)
_determinant_p = BatchedPrimitive(
    "jax_sla_direct_determinant", determinant_types, tables=1, vectors=3
)
for _each in (_factor_p, _solve_p, _traced_solve_p, _determinant_p):
    lower_by_choice(_each, IMPLEMENTATIONS, DirectCall)
