"""Makes any solver differentiable, to every order and in both modes.

Differentiating `A x = b` gives `A dx = db - dA x`: another solve with the same matrix. Its
transpose is a solve with `A^T`, so the backward pass reuses the forward factor or preconditioner
and gives `lam = A^-T g`, `db = lam` and `dvalues = -lam[row] * x[col]`. The solver itself is never
differentiated.

A least-squares solve applies the pseudo-inverse `A^+`, whose transpose is that of `A^T`. At
constant rank its derivative has two more terms (Golub and Pereyra):

    dx = A^+ (db - dA x + A^+H dA^H r - A w) + w        r = b - A x        w = dA^H A^+H x

At full rank, `r` is zero unless `A` is tall, and the terms in `w` cancel unless it is wide.

A solver may have these members besides those of `Solver`:

- `reports_rank`, which is true if it also takes matrices of lower rank. Its `apply` then returns
  one more flag, which says whether the rank may be lacking.
- `refined_residual`, which computes `r` more accurately.
- `null_part` and `left_null_part`, which are `projection.null_part`. It then computes `w - A^+ A w`
  for a wide matrix, and `r` for a tall one, without cancellation.
- `given_count`, the number of its arrays that come before the state, if not only the operator's do.
- `solution_tangent`, which replaces the formulas above. It also gets the tangents of those arrays.
- `spans_devices`, which is true if the last batch axis holds the parts of one system.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad, mlir

from jax_sla._native.jax_lowering import whole_jax_rule
from jax_sla._native.primitive import BatchedPrimitive
from jax_sla._solving import forward_mode
from jax_sla._solving.failed_derivatives import nan_if_failed, stand_in
from jax_sla._solving.failure import Policy, raise_when_run, report_now
from jax_sla._solving.lowering import solver_rule
from jax_sla._status import LAST_OK, SolveInfo


class Operator(Protocol):
    """The static side of a matrix: how the first of a solve's arrays act on a vector.

    It may also have `precise_residual(indices, b, x, *arrays, transpose)`, which gives `b - A x`
    with a single rounding. Forward mode then uses that, and for `b - dA x` too if `A` is linear in
    its first array. Otherwise it needs `minus_change(b, x, values, dvalues, transpose)`.
    """

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns, before any transposition."""

    @property
    def array_count(self) -> int:
        """How many arrays the matrix has."""

    def product(self, indices: Any, x: jax.Array, *arrays: Any, transpose: bool) -> jax.Array:
        """`A x` or `A^T x` for a batch, differentiable in the arrays."""


class Solver(Hashable, Protocol):
    """What a method supplies. `plan` is its table for the pattern, and batch axes broadcast."""

    @property
    def operator(self) -> Operator:
        """The matrix. Its arrays come first among those that the methods below take."""

    def prepare(self, plan: Any, *arrays: jax.Array) -> Sequence[jax.Array]:
        """The state that solves with one matrix share: arrays `[..., length]`, perhaps none."""

    def apply(
        self,
        plan: Any,
        b: jax.Array,
        guess: jax.Array | None,
        *arrays: jax.Array,
        transpose: bool,
        policy: Policy,
    ) -> Sequence[jax.Array]:
        """Solves, and returns `solution_types`. If `arrays` hold no state, it prepares its own."""


def solution_types(b: Any, *_: Any, solver: Solver, transpose: bool, **__: Any) -> list[Any]:
    """The lengths and dtypes of `x` and then of the fields of `SolveInfo`."""
    is_split = getattr(solver, "spans_devices", False)
    length = b.shape[-1] if is_split else solver.operator.shape[not transpose]
    return [(length, b.dtype), *info_types(b.dtype)]


def info_types(dtype: np.dtype) -> list[Any]:
    real = np.finfo(dtype).dtype
    return [(1, np.int32), (1, np.int32), (1, real), (1, np.bool_), (1, real)]


def solve_attributes(solver: Solver, transpose: bool, policy: Policy) -> dict[str, Any]:
    """The attributes that every native solve takes."""
    rows, columns = map(np.int64, solver.operator.shape)
    fill = np.int64(policy.fill)
    return {"rows": rows, "columns": columns, "transpose": transpose, "failure_fill": fill}


def prepare(solver: Solver, plan: Any, *arrays: jax.Array) -> tuple[jax.Array, ...]:
    """The solver's state. It needs no derivative, since each solve differentiates the matrix."""
    return tuple(solver.prepare(plan, *jax.lax.stop_gradient(arrays)))


def implicit_solve(
    solver: Solver,
    indices: Any,
    plan: Any,
    b: jax.Array,
    guess: jax.Array | None,
    *arrays: jax.Array,
    transpose: bool,
    policy: Policy,
) -> tuple[jax.Array, SolveInfo]:
    """`A^-1 b` or `A^-T b`. `indices` holds a fixed pattern's rows and then its columns."""
    guesses = () if guess is None else (guess,)
    options = {"solver": solver, "transpose": transpose, "policy": policy}
    x, *info = _solve_p(indices, plan, b, *arrays, *guesses, has_guess=bool(guesses), **options)
    return x, SolveInfo(*(jnp.squeeze(field, -1) for field in info[:5]))


def jvp_along(function: Callable[..., Any], arguments: Any, tangents: dict[int, Any]) -> Any:
    """`jax.jvp`, in only those arguments whose positions are the keys of `tangents`."""

    def of_moving(moved: dict[int, Any]) -> Any:
        return function(*(moved.get(k, each) for k, each in enumerate(arguments)))

    return jax.jvp(of_moving, [{k: arguments[k] for k in tangents}], [tangents])


def _reports_rank(solver: Solver) -> bool:
    return getattr(solver, "reports_rank", False)


def _result_types(*operands: Any, solver: Solver, **options: Any) -> list[Any]:
    flags = [(1, np.bool_)] * _reports_rank(solver)
    return [*solution_types(*operands, solver=solver, **options), *flags]


def _split_guess(operands: Sequence[Any], has_guess: bool) -> tuple[Sequence[Any], Sequence[Any]]:
    return operands[: len(operands) - has_guess], operands[len(operands) - has_guess :]


def _solve_eagerly(*operands: Any, policy: Policy, **options: Any) -> list[jax.Array]:
    # An array that is spread over several hosts cannot be read on one of them.
    is_readable = all(getattr(operand, "is_fully_addressable", True) for operand in operands)
    if policy not in (Policy.RAISE, Policy.WARN) or not is_readable:
        return _solve_p.run_compiled(*operands, policy=policy, **options)
    results = _solve_p.run_compiled(*operands, policy=Policy.NAN, **options)
    report_now(np.asarray(results[1])[..., 0], policy)
    return results


def _solve_compiled(
    indices: Any, plan: Any, b: Any, *operands: Any, solver: Solver, has_guess: bool, **options: Any
) -> Sequence[jax.Array]:
    arrays, guesses = _split_guess(operands, has_guess)
    return solver.apply(plan, b, guesses[0] if guesses else None, *arrays, **options)


def _lower_solve(ctx: Any, *operands: Any, **options: Any) -> Any:
    results = solver_rule(_solve_compiled)(ctx, *operands, **options)
    if options["policy"] is not Policy.RAISE:
        return results
    check = whole_jax_rule(lambda *results: raise_when_run(results[1][..., 0], results))
    return check(ctx.replace(avals_in=ctx.avals_out, tokens_out=None), *results)


@dataclasses.dataclass(frozen=True)
class Linearisation:
    """A matrix A, perhaps the operator's transpose, with its state and its tangent dA."""

    solver: Solver
    indices: Any
    plan: Any
    arrays: Sequence[Any]
    tangents: Sequence[Any]  # of the operator's arrays
    transpose: bool
    masked: Any = None  # failed systems whose x is a masked derivative: zero whatever A is

    @property
    def T(self) -> "Linearisation":
        return dataclasses.replace(self, transpose=not self.transpose)

    def solve(self, rhs: jax.Array, *guesses: Any, policy: Policy = Policy.DERIVATIVE) -> list[Any]:
        operands = self.indices, self.plan, rhs, *self.arrays, *guesses
        options = {"solver": self.solver, "transpose": self.transpose, "policy": policy}
        return _solve_p(*operands, has_guess=bool(guesses), **options)

    def times(self, x: jax.Array, *arrays: Any) -> jax.Array:
        arrays = arrays or tuple(self.arrays[: len(self.tangents)])
        return self.solver.operator.product(self.indices, x, *arrays, transpose=self.transpose)

    def residual(self, b: jax.Array, x: jax.Array) -> jax.Array:
        rough = b - self.without_nan().times(x)
        if not hasattr(self.solver, "refined_residual"):
            return rough
        operands = jax.lax.stop_gradient((rough, b, x, *self.arrays))
        refine = cast(Any, self.solver).refined_residual
        refined = refine(self.indices, self.plan, *operands, transpose=self.transpose)
        return refined + (rough - operands[0])  # with the derivative of the rough one

    def refined(self, rhs: jax.Array, db: Any, *solution: Any) -> jax.Array:
        """`rhs`, which is `db - dA x`, with smaller errors.

        `solution` holds `b`, `x` and whether `x` is accurate.
        """
        operator = self.solver.operator
        if not hasattr(operator, "precise_residual") or 0 in operator.shape:
            return rhs
        moving = [each for each in (self.tangents[0], db) if type(each) is not ad.Zero]
        operands = self.indices, self.plan, rhs, *solution, *moving, *self.arrays
        options = {"solver": self.solver, "transpose": self.transpose, "tangent_count": len(moving)}
        return forward_mode.refine_p(*operands, **options)[0]

    def without_nan(self) -> "Linearisation":
        """With 0 for entries that are not finite, so that a masked cotangent times A stays 0."""
        arrays = [
            jnp.where(jnp.isfinite(array), array, 0)
            if jnp.issubdtype(array.dtype, jnp.inexact)
            else array
            for array in self.arrays[: len(self.tangents)]
        ]
        return dataclasses.replace(self, arrays=arrays)

    def change_times(self, x: jax.Array) -> jax.Array:
        """`dA x`"""
        moving = {k: each for k, each in enumerate(self.tangents) if type(each) is not ad.Zero}
        arrays = self.arrays[: len(self.tangents)]
        change = jvp_along(functools.partial(self.times, x), arrays, moving)[1]
        return change if self.masked is None else jnp.where(self.masked, 0, change)


def _solution_tangent(
    matrix: Linearisation, b: jax.Array, db: Any, results: Sequence[jax.Array]
) -> jax.Array:
    """`dx`, when `dA` is not zero. `results` are those of the solve for `b`."""
    x, status, _, _, _, error, *flags = results
    failed = status > LAST_OK
    may_lack_rank: Any = flags[0] if flags else None

    def term(vectors: jax.Array, is_always_needed: bool) -> jax.Array:
        """Zeroes a term that vanishes at full rank. A solve for zero is cheap and cannot fail."""
        return vectors if is_always_needed else jnp.where(may_lack_rank & ~failed, vectors, 0)

    x, is_tall, is_wide = stand_in(x, failed), b.shape[-1] > x.shape[-1], b.shape[-1] < x.shape[-1]
    is_accurate = ~failed & jnp.isfinite(error)

    def adjoint_change(y: jax.Array, image: jax.Array) -> jax.Array:
        """`dA^T y`, for a `y` that solves `A^T y = image`."""
        zero = ad.Zero(jax.typeof(image))
        return -matrix.T.refined(matrix.T.change_times(-y), zero, image, y, is_accurate)

    rhs = matrix.change_times(-x)
    if type(db) is not ad.Zero:
        rhs = db + rhs
    rhs = matrix.refined(rhs, db, b, x, is_accurate)
    solver: Any = matrix.solver
    if is_tall or may_lack_rank is not None:
        if is_tall and hasattr(solver, "left_null_part"):
            residual = solver.left_null_part(matrix.T, jnp.where(failed, 0, b).conj()).conj()
        else:
            residual = matrix.residual(b, x)
        residual = term(stand_in(residual, failed), is_tall)
        # dA^H r has the square of the problem's scale, which may be out of range.
        size, inverse = size_and_inverse(residual)
        change = matrix.T.solve(adjoint_change(residual.conj() * inverse, jnp.zeros_like(x)))[0]
        rhs += term(change.conj() * size, is_tall)
    if not is_wide and may_lack_rank is None:
        return matrix.solve(rhs)[0]
    image = term(x.conj(), is_wide)
    multipliers = stand_in(matrix.T.solve(image)[0], failed)
    w = term(adjoint_change(multipliers, image).conj(), is_wide)
    if is_wide and getattr(solver, "null_part", None):
        projected = solver.null_part(matrix, jnp.where(failed, 0, w))
        return matrix.solve(rhs)[0] + jnp.where(failed, w, projected)
    return matrix.solve(rhs - matrix.without_nan().times(w))[0] + w


def size_and_inverse(vectors: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The largest magnitude of each vector and its reciprocal, clipped so that both are finite."""
    least = 4 * np.finfo(vectors.dtype).tiny
    peak = abs(jax.lax.stop_gradient(vectors)).max(-1, keepdims=True, initial=0)
    size = jnp.where(peak == 0, 1, jnp.clip(peak, least, 1 / least))
    return size.astype(vectors.dtype), (1 / size).astype(vectors.dtype)


def _solve_jvp(
    primals: Any, tangents: Any, *, solver: Solver, transpose: bool, policy: Policy, has_guess: bool
) -> tuple[list[Any], list[Any]]:
    indices, plan, b, *operands = primals
    arrays, guesses = _split_guess(operands, has_guess)
    count = solver.operator.array_count
    given = getattr(solver, "given_count", count)
    db, *darrays = tangents[2 : 3 + given]
    if len(arrays) == given:
        arrays = *arrays, *prepare(solver, plan, *arrays)
    matrix = Linearisation(solver, indices, plan, arrays, darrays[:count], transpose)

    _, status, *_ = results = matrix.solve(b, *guesses, policy=policy)
    result_tangents: list[Any] = [ad.Zero(jax.typeof(each).to_tangent_aval()) for each in results]
    if any(type(tangent) is not ad.Zero for tangent in darrays):
        if policy is Policy.DERIVATIVE:
            # Only a zero b gives a failed x of zero. Unlike b, any one device's part of x shows it.
            masked = (status > LAST_OK) & (results[0] == 0).all(-1, keepdims=True)
            matrix = dataclasses.replace(matrix, masked=masked)
        rule = getattr(solver, "solution_tangent", _solution_tangent)
        result_tangents[0] = nan_if_failed(rule(matrix, b, db, results, *darrays[count:]), status)
    elif type(db) is not ad.Zero:
        result_tangents[0] = nan_if_failed(matrix.solve(db)[0], status)
    return results, result_tangents


def _solve_transpose(
    cotangents: Any, *operands: Any, solver: Solver, transpose: bool, has_guess: bool, **_: Any
) -> list[Any]:
    indices, plan, _b, *arrays = _split_guess(operands, has_guess)[0]
    if any(map(ad.is_undefined_primal, arrays)):
        raise ValueError("a solve is linear in b only, so it cannot be transposed in A")
    result: list[Any] = [None] * len(operands)
    if type(cotangents[0]) is not ad.Zero:
        matrix = Linearisation(solver, indices, plan, arrays, (), not transpose)
        result[2] = matrix.solve(cotangents[0])[0]
    return result


# Operands: indices, plan, b, the operator's arrays, any state, and any first guess.
_solve_p = BatchedPrimitive("jax_sla_solve", _result_types, tables=2, vectors=1, native=False)
_solve_p.def_impl(_solve_eagerly)
mlir.register_lowering(_solve_p, _lower_solve)
ad.primitive_jvps[_solve_p] = _solve_jvp
ad.primitive_transposes[_solve_p] = _solve_transpose
