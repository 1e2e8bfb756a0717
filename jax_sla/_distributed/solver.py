"""The Krylov methods on a distributed matrix.

The iteration is that of `_krylov/plain.py`, on vectors that are sharded. Every decision there
follows from sums and maxima over whole vectors, which all devices get from one all-reduce. So all
of them take the same steps and reach the same status.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

from jax_sla._arguments import as_dtype, as_numbers, as_system_dtype, floating_dtype
from jax_sla._distributed import preconditioners
from jax_sla._distributed.devices import on_mesh
from jax_sla._distributed.matrix import DistributedMatrix, check_values
from jax_sla._distributed.operator import SplitOperator
from jax_sla._distributed.preconditioners import WithTables
from jax_sla._krylov.loading import normalised
from jax_sla._krylov.methods import Krylov, LeastSquares
from jax_sla._krylov.plain import PlainSolver
from jax_sla._matrix.entries import Entries
from jax_sla._method import Method
from jax_sla._native.batches import gathered
from jax_sla._native.jax_lowering import whole_jax_rule
from jax_sla._native.primitive import NO_TABLE, BatchedPrimitive
from jax_sla._solving.checked import reported
from jax_sla._solving.failure import Policy
from jax_sla._solving.implicit import implicit_solve
from jax_sla._solving.rank_rule import VectorLayout, checked_guess
from jax_sla._status import SolveInfo


@dataclasses.dataclass(frozen=True)
class SplitSolver(PlainSolver):
    """Its arrays are the operator's, and then the preconditioner's tables and its state."""

    operator: Any
    spans_devices = True

    def entries(self, *arrays: jax.Array) -> tuple[Entries, jax.Array]:
        return normalised(self.operator.entries(*arrays))

    def prepare(self, plan: Any, *arrays: jax.Array) -> list[jax.Array]:
        if not isinstance(self.preconditioner, WithTables):
            return []
        return _set_up_p(*jax.lax.stop_gradient(arrays), solver=self)

    def apply(
        self, plan: Any, b: jax.Array, guess: jax.Array | None, *arrays: jax.Array, **options: Any
    ) -> list[jax.Array]:
        def one(b: jax.Array, *operands: jax.Array) -> Sequence[jax.Array]:
            first = None if guess is None else operands[-1]
            return self.solve_one(b, first, operands[: len(arrays)], **options)

        return self.operator.devices.over_batch(
            one, b, *arrays, *(() if guess is None else (guess,))
        )


def _set_up(*arrays: jax.Array, solver: Any) -> list[jax.Array]:
    def one(*arrays: jax.Array) -> Sequence[jax.Array]:
        count = solver.operator.array_count
        return solver.preconditioner.prepare(solver.entries(*arrays[:count])[0], *arrays[count:])

    return solver.operator.devices.over_batch(one, *arrays)


@functools.lru_cache(maxsize=64)
def _lengths(solver: Any, *types: jax.ShapeDtypeStruct) -> list[tuple[int, Any]]:
    devices = solver.operator.devices
    with jax.sharding.use_abstract_mesh(devices.automatic):
        state = jax.eval_shape(functools.partial(_set_up, solver=solver), *types)
    return [(each.shape[-1], each.dtype) for each in state]


def _state_types(*arrays: Any, solver: Any) -> list[tuple[int, Any]]:
    return _lengths(solver, *(jax.ShapeDtypeStruct(x.shape[-2:], x.dtype) for x in arrays))


_set_up_p = BatchedPrimitive(
    "jax_sla_split_set_up", _state_types, tables=0, vectors=1, native=False
)
mlir.register_lowering(_set_up_p, whole_jax_rule(_set_up))


def checked_method(method: Method) -> Krylov:
    if not isinstance(method, Krylov) or isinstance(method, LeastSquares):
        raise ValueError(
            f"method is {method}, but A is distributed, which needs 'cg', 'minres', 'bicgstab' or "
            "'gmres'. Use CG(preconditioner='amg') if A is positive definite. To have each device "
            "factor its own block, use GMRES(preconditioner='lu')"
        )
    return method


@dataclasses.dataclass(frozen=True)
class SplitSystems:
    """Distributed matrices, with the method for them and any state that it has made."""

    matrix: DistributedMatrix
    method: Any
    state: Sequence[jax.Array] = ()

    def prepare(self) -> tuple[jax.Array, ...]:
        check_values(self.matrix)
        values = as_dtype(self.matrix.values, floating_dtype(values=self.matrix.values))
        solver, tables = self._solver(values.dtype)
        if not isinstance(solver.preconditioner, WithTables):
            return ()
        with solver.operator.devices.in_use():
            return tuple(_prepare(solver, values, tables))

    def solve(
        self, b: jax.Array, policy: Policy, x0: Any = None, columns: bool | None = None
    ) -> tuple[jax.Array, SolveInfo]:
        matrix = self.matrix
        check_values(matrix)
        vectors = VectorLayout.of("b", b, matrix.batch_shape, matrix.shape[0], columns)
        dtype = floating_dtype(A=matrix.values, b=b)
        if x0 is not None:
            x0 = as_system_dtype(
                "x0", checked_guess(as_numbers("x0", x0), vectors, matrix.shape[0]), dtype
            )
        solver, tables = self._solver(dtype)
        # A state for another dtype is made again.
        state = self.state if dtype == matrix.dtype else ()
        operands = as_dtype(b, dtype), x0, as_dtype(matrix.values, dtype), tables, state
        with solver.operator.devices.in_use():
            x, info = _solve(solver, vectors, matrix._is_transposed, policy.quiet, *operands)
        return reported(info.status, policy, (x, info))

    def _solver(self, dtype: np.dtype) -> tuple[SplitSolver, list[jax.Array]]:
        layout, method = self.matrix._layout, self.method
        operator, tables = SplitOperator.of(layout.devices, layout.blocks.read())
        inverse = preconditioners.analysed(method, layout)
        choice, further = preconditioners.choice_for(
            method, None if inverse is None else inverse.read(), layout.order
        )
        options = dataclasses.replace(
            method._options(self.matrix.shape, dtype, 0), parts=layout.parts
        )
        return SplitSolver(operator, None, options, choice), [*tables, *further]


@functools.partial(on_mesh, static_argnums=0)
def _prepare(solver: SplitSolver, values: jax.Array, tables: list[jax.Array]) -> list[jax.Array]:
    devices = solver.operator.devices
    values = devices.in_blocks(values, values.shape[-1] // devices.count)
    return solver.prepare(NO_TABLE, values, *tables)


@functools.partial(on_mesh, static_argnums=(0, 1, 2, 3))
def _solve(
    solver: SplitSolver,
    vectors: VectorLayout,
    transpose: bool,
    policy: Policy,
    b: jax.Array,
    guess: jax.Array | None,
    values: jax.Array,
    tables: list[jax.Array],
    state: Sequence[jax.Array],
) -> tuple[jax.Array, SolveInfo]:
    devices, b = solver.operator.devices, vectors.swap(b)
    block = solver.operator.shape[0] // devices.count
    values = devices.in_blocks(vectors.share(values), values.shape[-1] // devices.count)
    state = [jnp.expand_dims(x, -3) if vectors.has_columns else x for x in state]
    arrays = values, *tables, *(state or solver.prepare(NO_TABLE, values, *tables))
    guess = None if guess is None else devices.in_blocks(vectors.swap(guess), block)
    operands: Any = NO_TABLE, NO_TABLE, devices.in_blocks(b, block), guess, *arrays
    x, info = implicit_solve(solver, *operands, transpose=transpose, policy=policy)
    info = jax.tree.map(lambda copies: gathered(copies, 1)[..., 0], info)
    return vectors.swap(devices.joined(x, b.shape[-1])), info
