"""Solves a list of systems with different patterns in a few calls.

Systems whose sizes lie within a factor of two form a *bucket*, which is solved as one batch. If its
patterns differ, they are padded to one size and passed as traced indices. Equal patterns go side by
side, so that they share an analysis and SIMD lanes. Arrays on the host are packed by NumPy, since
JAX would compile a program to copy each new shape.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import checked_numbers, floating_dtype, is_traced
from jax_sla._arguments.narrowing import is_narrowed
from jax_sla._krylov.methods import Krylov
from jax_sla._matrix.analysis import kept_with_pattern
from jax_sla._matrix.operators import Coefficients, OnPattern, OnTracedIndices, Shape
from jax_sla._matrix.pattern import Pattern
from jax_sla._method import Method, Prepared
from jax_sla._preconditioners.options import BlockJacobi
from jax_sla._pseudoinverse.methods import Augmented, AugmentedOrLSMR
from jax_sla._solving.checked import reported
from jax_sla._solving.failure import Policy, Wording
from jax_sla._sparse.systems import Systems
from jax_sla._status import SolveInfo
from jax_sla._torch_sla.reverse_rule import solve_with_custom_vjp
from jax_sla._torch_sla.triplets import Indices

_LARGEST_PADDED = 256


@dataclasses.dataclass(frozen=True)
class _Member:
    position: int
    indices: Indices
    values: Any
    b: Any
    method: Method

    @classmethod
    def of(cls, position: int, matrix: Any, b: Any, choose: Callable[[Shape], Method]) -> "_Member":
        try:
            if not isinstance(matrix, tuple | list) or len(matrix) != 4:
                raise TypeError(f"expected (val, row, col, shape), not {type(matrix).__name__}")
            indices = Indices.of(*matrix[1:])
            values = checked_numbers("val", matrix[0], scales=indices.scales)
            b = checked_numbers("b", b)
            expected = (len(indices.row),), indices.shape[:1]
            if (values.shape, b.shape) != expected:
                raise ValueError(
                    f"val and b have shapes {values.shape} and {b.shape}, but must be "
                    f"{expected[0]} and {expected[1]}"
                )
            floating_dtype(val=values, b=b)
            method = choose(indices.shape)
            # Padding hides the pattern, which the augmented system needs.
            method = method.lsmr if isinstance(method, AugmentedOrLSMR) else method
            return cls(position, indices, values, b, method)
        except (TypeError, ValueError) as problem:
            kind = TypeError if isinstance(problem, TypeError) else ValueError
            raise kind(f"system {position}: {problem}") from None

    @property
    def dtype(self) -> np.dtype:
        return floating_dtype(val=self.values, b=self.b)

    @property
    def has_own_preconditioner(self) -> bool:
        given = getattr(self.method, "preconditioner", None)
        return not isinstance(given, str | BlockJacobi | None) or given == "amg"

    @property
    def needs_own_pattern(self) -> bool:
        """Whether padding is ruled out. Off the CPU, it would force a dense factorisation."""
        if isinstance(self.method, Krylov) or self.indices.pattern is None:
            return False
        is_large = jax.default_backend() != "cpu" and self.indices.shape[0] > _LARGEST_PADDED
        return (
            is_large or isinstance(self.method, Augmented) or self.method.implementation != "auto"
        )

    @property
    def bucket(self) -> Any:
        """The key of its bucket. Padding must keep a matrix tall, square or wide.

        A preconditioner that is a factor, a function or AMG fits one size, so it allows no padding.
        """
        if self.has_own_preconditioner or self.needs_own_pattern:
            return self.dtype, self.indices.shape, self.indices.pattern, len(self.values)
        m, n = self.indices.shape
        return self.dtype, np.sign(m - n), max(m + n + len(self.values), 256).bit_length()


def solve_different_layouts(
    matrices: Sequence[Any],
    b_list: Sequence[Any],
    choose: Callable[[Shape], Method],
    policy: Policy,
) -> tuple[list[jax.Array], SolveInfo]:
    """Each solution, and one report on all. `choose` gives the method for a shape."""
    if len(matrices) != len(b_list):
        raise ValueError(f"there are {len(matrices)} matrices, but {len(b_list)} right-hand sides")
    if not matrices:
        choose((0, 0))
        dtypes = "int32", "int32", float, bool, float
        return [], SolveInfo(*(jnp.zeros(0, dtype) for dtype in dtypes))
    by_pattern = collections.defaultdict(list)
    for position, (matrix, b) in enumerate(zip(matrices, b_list, strict=True)):
        member = _Member.of(position, matrix, b, choose)
        by_pattern[member.indices.pattern].append(member)
    _refuse_batched_options(member.method)
    buckets = collections.defaultdict(list)
    for member in (member for group in by_pattern.values() for member in group):
        buckets[member.bucket].append(member)

    # Failures are reported here, where their positions in the list are known.
    narrowed = any(is_narrowed(member.values) for bucket in buckets.values() for member in bucket)
    order = np.argsort([member.position for bucket in buckets.values() for member in bucket])
    given = list(map(_batch_of, buckets.values()))
    pattern = next((matrix.pattern for matrix, *_ in given if matrix.pattern), None)
    solve = _compiled_for(pattern) if pattern else _solve_batches_compiled
    # Under jit, a function that has been seen before would not be traced again.
    solve = _solve_batches if member.has_own_preconditioner else solve
    batches, info = solve(given, order, policy.quiet)
    batches, info = reported(info.status, policy, (batches, info), Wording(narrowed))
    solutions = [
        x
        for batch, bucket in zip(batches, buckets.values(), strict=True)
        for x in _unstack(batch, tuple(member.indices.shape[1] for member in bucket))
    ]
    return [solutions[k] for k in order], info


def _refuse_batched_options(method: Method) -> None:
    given = getattr(method, "preconditioner", None)
    if np.ndim(getattr(method, "damp", 0)) or (
        isinstance(given, Prepared) and given._matrix.batch_shape
    ):
        raise ValueError(
            "a list of systems takes one damp and one preconditioner for all, not a batch of them"
        )


def _solve_batches(batches: Any, order: Any, policy: Policy) -> tuple[Any, SolveInfo]:
    results = [
        Systems(matrix, method).solve(b, policy, rule=solve_with_custom_vjp)
        for matrix, method, b in batches
    ]
    solutions, infos = zip(*results, strict=True)
    return solutions, jax.tree.map(lambda *fields: jnp.concatenate(fields)[order], *infos)


_solve_batches_compiled = jax.jit(_solve_batches, static_argnums=2)


@kept_with_pattern
def _compiled_for(_: Pattern) -> Callable[..., tuple[Any, SolveInfo]]:
    """A jitted function for this pattern alone, so that its programs are freed along with it."""
    return jax.jit(functools.partial(_solve_batches), static_argnums=2)


def _batch_of(members: Sequence[_Member]) -> tuple[Coefficients, Method, jax.Array]:
    first = members[0]
    matrix: Coefficients
    if first.indices.pattern and all(m.indices.pattern == first.indices.pattern for m in members):
        values = _stack([member.values for member in members], len(first.values), first.dtype)
        matrix = OnPattern(values, first.indices.pattern._detached)
    else:
        matrix = _padded(members)
    b = _stack([member.b for member in members], matrix.shape[0], first.dtype)
    return matrix, first.method, b


def _padded(members: Sequence[_Member]) -> OnTracedIndices:
    """Pads to one shape, with zeros for a Krylov method and with the identity for a direct one."""
    rows, columns = np.array([member.indices.shape for member in members]).T
    counts = np.array([len(member.values) for member in members])
    shape, dtype = (int(rows.max()), int(columns.max())), members[0].dtype
    ones = np.zeros_like(rows) if isinstance(members[0].method, Krylov) else shape[0] - rows
    length = int((counts + ones).max())

    extra = np.arange(length) - counts[:, None]
    is_one = (extra >= 0) & (extra < ones[:, None])
    diagonal = np.where(is_one, rows[:, None] + extra, 0).astype(np.int32)
    return OnTracedIndices(
        _stack([member.values for member in members], length, dtype, is_one),
        _stack([member.indices.row for member in members], length, diagonal.dtype, diagonal),
        _stack([member.indices.col for member in members], length, diagonal.dtype, diagonal),
        shape,
    )


def _stack(vectors: Sequence[Any], length: int, dtype: np.dtype, padding: Any = False) -> jax.Array:
    """The vectors as the rows of an array. `padding` is added to the zeros that lengthen them."""
    if _is_beyond_numpy(*vectors):
        return _stack_compiled(vectors, length, dtype, padding)
    stacked = _stack_with(np, list(map(np.asarray, vectors)), length, dtype, padding)
    return jax.device_put(stacked, _device_of(vectors[0]))


def _is_beyond_numpy(*arrays: Any) -> bool:
    """Whether any is traced, or on a device whose memory is not the host's."""
    devices = (device for x in arrays if isinstance(x, jax.Array) for device in x.devices())
    return is_traced(arrays) or any(device.platform != "cpu" for device in devices)


def _device_of(array: Any) -> Any:
    """The one device that the array was put on, if there is one."""
    is_placed = isinstance(array, jax.Array) and array.committed and len(array.devices()) == 1
    return next(iter(array.devices())) if is_placed else None


def _stack_with(xp: Any, vectors: Sequence[Any], length: int, dtype: np.dtype, padding: Any) -> Any:
    rows = [xp.pad(vector.astype(dtype), (0, length - len(vector))) for vector in vectors]
    return xp.stack(rows) + padding


_stack_compiled = jax.jit(functools.partial(_stack_with, jnp), static_argnums=(1, 2))


def _unstack(batch: jax.Array, lengths: tuple[int, ...]) -> list[jax.Array]:
    if _is_beyond_numpy(batch):
        return _cut_compiled(batch, lengths)
    return jax.device_put(_cut(np.asarray(batch), lengths), _device_of(batch))


def _cut(batch: Any, lengths: tuple[int, ...]) -> list[Any]:
    return [batch[k, :length] for k, length in enumerate(lengths)]


_cut_compiled = jax.jit(_cut, static_argnums=1)
