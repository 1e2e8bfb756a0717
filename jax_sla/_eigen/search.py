"""What a search for eigenpairs is asked for, and what it returns."""

import abc
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

from jax_sla._checks.tolerances import tolerances
from jax_sla._eigen.pencil import Matrices, Pencil
from jax_sla._eigen.resolvent import Equation
from jax_sla._matrix.linear_map import over_batch
from jax_sla._matrix.operators import Closure
from jax_sla._native.implementation import partitions
from jax_sla._native.jax_lowering import jax_rule, local_jax_rule
from jax_sla._native.loops import scan
from jax_sla._native.primitive import BatchedPrimitive
from jax_sla._status import SolveInfo, Status, first_status

RUNNING = -1  # in the place of a status
# A block fills the lanes of a CPU.
_WIDTH_STEP = 8
# Rounds without progress after which a search has reached what rounding allows.
MOST_STALLS = 4
# A CPU takes a large batch in groups whose blocks stay in its cache, and reuses their memory.
_GROUP_NUMBERS, _GROUP_STEP = 2**17, 8


class Pairs(NamedTuple):
    """The `k` pairs of one member, for the pencil in its `units`."""

    w: jax.Array
    x: jax.Array  # [k, n]
    clusters: jax.Array  # equal labels mark values that count as repeated
    gaps: jax.Array  # from each value to those that are not among the k; 0 if it is repeated there
    shift: jax.Array
    units: jax.Array
    status: jax.Array
    steps: jax.Array
    residual: jax.Array
    error: jax.Array

    @property
    def info(self) -> SolveInfo:
        pivoted = jnp.zeros_like(self.status, bool)
        return SolveInfo(self.status, self.steps, self.residual, pivoted, self.error)


@dataclasses.dataclass(frozen=True)
class Search(abc.ABC):
    """A method, with its options, on one pencil. Its arrays are the pencil's and then its own."""

    pencil: Pencil
    k: int
    rtol: float | None
    maxiter: int
    has_count: ClassVar[bool] = False

    @property
    def width(self) -> int:
        """The vectors of a block. Those beyond `k` are guards, which add speed and show the gap."""
        least = self.k + max(2, self.k // 3)
        return min(self.pencil.n, -(-least // _WIDTH_STEP) * _WIDTH_STEP)

    @property
    def has_function(self) -> bool:
        """Whether it calls a function of the caller's."""
        return isinstance(self.pencil.given_a, Closure)

    def filled(self, start: jax.Array, others: jax.Array) -> jax.Array:
        """A whole block: the caller's vectors, and then some of the others.

        Without a count, only guards that owe nothing to the caller can find what a guess lacks.
        """
        given = start.reshape(-1, self.pencil.n)[: self.width if self.has_count else self.k]
        return jnp.concatenate([given, others[len(given) :]])

    def status_of(self, is_done: Any, is_stalled: Any, steps: Any, error: jax.Array) -> jax.Array:
        is_usable = error <= tolerances(error.dtype).worst_error
        return first_status(
            (is_done, Status.SUCCESS),
            (is_stalled & is_usable, Status.PRECISION_LIMIT),
            (is_stalled, Status.ILL_CONDITIONED),
            (steps >= self.maxiter, Status.MAX_ITERATIONS),
            (jnp.bool_(True), jnp.int32(RUNNING)),
        )

    def is_done(self, residual: jax.Array, error: jax.Array) -> jax.Array:
        """Under a caller's tolerance, the vectors need only be near enough to tell them apart."""
        if self.rtol is None:
            return error <= tolerances(error.dtype).target_error
        return (residual <= self.rtol) & (error <= 0.1)


@dataclasses.dataclass(frozen=True)
class HermitianSearch(Search):
    @property
    def is_lowest(self) -> bool:
        """Whether it looks for the lowest values, and not for those nearest to the target."""
        return True

    @abc.abstractmethod
    def find(self, matrices: Matrices, status: Any, target: Any, x: jax.Array, *own: Any) -> Pairs:
        """From the block `x`, if the status is `RUNNING`. The caller fills in the units.

        In a search for the lowest values, it may return infinite ones if none is below `target`.
        """

    @abc.abstractmethod
    def equation(self, matrices: Matrices, pairs: Pairs, *own: Any) -> Equation:
        """How to solve with `A - w M` outside the vectors that were found."""


def one_member(step: Callable[..., Any], search: Search, results: Any, *arrays: Any) -> Any:
    """`step(search, *arrays)` on flat arrays, which gives a pytree with the types of `results`.

    It is a primitive, so outside jit it is one program, and under vmap it sees the batch.
    """
    types, tree = jax.tree.flatten(results)
    flat = tuple((int(np.prod(each.shape)), np.dtype(each.dtype)) for each in types)
    found = _step_p(*jax.lax.stop_gradient(arrays), step=step, search=search, types=flat)
    return jax.tree.unflatten(tree, map(jnp.reshape, found, [each.shape for each in types]))


def pair_types(k: int, n: int, dtype: Any) -> Pairs:
    real, whole = np.finfo(dtype).dtype, np.int32
    shapes = (k,), (k, n), (k,), (k,), (), (2,), (), (), (), ()
    dtypes = real, dtype, whole, real, real, real, whole, whole, real, real
    return Pairs(*map(jax.ShapeDtypeStruct, shapes, dtypes))  # type: ignore[arg-type]


def _run(
    *arrays: jax.Array, step: Any, search: Search, types: Any, is_grouped: bool
) -> Sequence[jax.Array]:
    def one(*own: jax.Array) -> list[jax.Array]:
        leaves = jax.tree.leaves(step(search, *own))
        return [jnp.ravel(x).astype(dtype) for x, (_, dtype) in zip(leaves, types, strict=True)]

    count, *others = arrays[0].shape[:-1] or (1,)
    numbers = math.prod(others) * search.width * search.pencil.n
    if not is_grouped or not isinstance(count * numbers, int) or count * numbers == 0:
        return over_batch(one, *arrays)
    size = _GROUP_STEP * max(_GROUP_NUMBERS // (_GROUP_STEP * numbers), 1)
    if count < 2 * size:
        return over_batch(one, *arrays)

    def group(results: Any, index: jax.Array) -> Any:
        """The last one overlaps the one before."""
        first = jnp.minimum(index * size, count - size)
        own = (x if len(x) == 1 else jax.lax.dynamic_slice_in_dim(x, first, size) for x in arrays)
        both = zip(results, over_batch(one, *own), strict=True)
        return [jax.lax.dynamic_update_slice_in_dim(*each, first, 0) for each in both]

    empty = [jnp.zeros((count, *others, length), dtype) for length, dtype in types]
    return scan(group, empty, jnp.arange(-(-count // size)))


def _lower(ctx: Any, *operands: Any, search: Search, **params: Any) -> Any:
    # Inside `shard_map`, a caller's function was traced with its varying axes.
    has_function = search.has_function
    # Groups would cut across a batch that XLA splits among devices.
    is_grouped = ctx.module_context.platforms == ("cpu",) and partitions(ctx) == 1
    rule = (jax_rule if has_function else local_jax_rule)(_run)
    return rule(ctx, *operands, search=search, is_grouped=is_grouped and not has_function, **params)


_step_p = BatchedPrimitive(
    "jax_sla_eigen_step", lambda *_, types, **__: types, tables=0, vectors=1, native=False
)
mlir.register_lowering(_step_p, _lower)
