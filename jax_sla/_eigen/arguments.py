"""What `eigsh`, `eigs` and `svds` share: checks of arguments, batches, and the report."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import (
    as_count,
    as_dtype,
    as_numbers,
    as_size,
    as_system_dtype,
    floating_dtype,
)
from jax_sla._eigen.methods import Request
from jax_sla._eigen.pencil import Pencil
from jax_sla._matrix.linear_map import over_batch
from jax_sla._matrix.operators import AsFunction
from jax_sla._matrix.sparse_matrix import SparseMatrix, as_sparse
from jax_sla._native.batches import align, flatten
from jax_sla._solving.checked import reported
from jax_sla._solving.failed_derivatives import with_failed_derivatives
from jax_sla._solving.failure import Policy, Wording
from jax_sla._solving.implicit import jvp_along
from jax_sla._solving.own_tangent import with_tangent
from jax_sla._status import SolveInfo, Status

_ADVICE = {
    Status.MAX_ITERATIONS: (
        "the pairs did not converge in the steps allowed; try a larger maxiter, a sigma nearer to "
        "them, a k that takes in their whole cluster, or for LOBPCG a stronger preconditioner"
    ),
    Status.BREAKDOWN: "the iteration broke down; check the preconditioner, and that A is linear",
    Status.SINGULAR: (
        "there are fewer than k finite eigenvalues, or A and M share a null vector; lower k to the "
        "rank of M, and remove unknowns that appear in neither matrix"
    ),
    Status.NOT_POSITIVE_DEFINITE: (
        "M is not positive semidefinite, or not as clearly definite as LOBPCG needs. Or it is "
        "singular, and the spectrum has no finite end on that side; then give a sigma"
    ),
    Status.NOT_SYMMETRIC: "A or M is not symmetric (Hermitian, if complex); use eigs",
    Status.NON_FINITE: "A, M, sigma or v0 holds NaN or infinity, or a value overflows",
    Status.ILL_CONDITIONED: (
        "the pairs are too sensitive to rounding to be found in this precision; try float64, which "
        "needs jax_enable_x64, or another k, or an rtol if only the values matter"
    ),
}


@dataclasses.dataclass(frozen=True)
class Problem:
    request: Request
    arrays: list[jax.Array]  # the pencil's
    sigma: jax.Array  # [..., 1]
    start: jax.Array  # [..., j n], for any j from 0

    @classmethod
    def of(
        cls, A: Any, M: Any, sigma: Any, v0: Any, is_hermitian: bool, which: str, **counts: Any
    ) -> "Problem":
        """`counts` are `k`, `rtol` and `maxiter`."""
        if sigma is not None and which != "LM":
            raise ValueError(
                f"which is {which!r}, but with sigma the result is the k values nearest to it; "
                "leave which out"
            )
        if callable(M) or (callable(A) and not is_hermitian):
            raise TypeError(f"{'M' if callable(M) else 'A'} is a function, but must be a matrix")
        mass = None if M is None else _square("M", M)
        first = None if v0 is None else as_numbers("v0", v0)
        a = _function(A, mass, first) if callable(A) else _square("A", A)
        if mass is not None and mass.shape != a.shape:
            raise ValueError(f"M has shape {mass.shape}, but A has shape {a.shape}")
        dtype = floating_dtype(A=a.values, **({} if mass is None else {"M": mass.values}))
        dtype = dtype if is_hermitian else jnp.promote_types(dtype, np.complex64)

        n, like = a.shape[0], jnp.zeros(0, dtype)
        given, arrays = (
            a.operands(like)
            if isinstance(a, AsFunction)
            else (a.pattern, [as_dtype(a.values, dtype)])
        )
        arrays += [] if mass is None else [as_dtype(mass.values, dtype)]
        pencil = (
            Pencil.of(given, None if mass is None else mass.pattern, is_hermitian) if n else None
        )
        request = checked_request(pencil, n, which if sigma is None else "SM", **counts)
        target = as_numbers("sigma", 0 if sigma is None else sigma)
        if is_hermitian and target.dtype.kind == "c":
            raise TypeError("sigma is complex, but a Hermitian matrix has real values; use eigs")
        target = as_dtype(target, np.finfo(dtype).dtype if is_hermitian else dtype)[..., None]
        return cls(request, arrays, target, first_vectors(first, n, dtype))


def checked_request(pencil: Any, most: int, which: str, k: Any, rtol: Any, maxiter: Any) -> Request:
    if most == 0:
        raise ValueError("A has no rows or no columns, so it has no values to find")
    rtol = None if rtol is None else as_size("rtol", rtol)
    maxiter = None if maxiter is None else as_count("maxiter", maxiter, 1, 2**30)
    return Request(pencil, as_count("k", k, 1, most), which, rtol, maxiter)


def first_vectors(v0: jax.Array | None, n: int, dtype: np.dtype) -> jax.Array:
    """The columns of `v0`, one after another."""
    if v0 is None:
        return jnp.zeros(0, dtype)
    columns = v0[:, None] if v0.ndim == 1 else v0
    if v0.ndim == 0 or columns.shape[-2] != n:
        raise ValueError(f"v0 has shape {v0.shape}, but must be [{n}] or columns [..., {n}, j]")
    return jax.lax.stop_gradient(flatten(as_system_dtype("v0", columns, dtype).mT, 2))


def for_each_member(function: Callable[..., Any], *arrays: jax.Array) -> Any:
    """Maps a function of flat arrays over their batch axes. Shared arrays are not copied."""
    shapes = [each.shape[:-1] for each in arrays]
    try:
        jnp.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, dict.fromkeys(filter(None, shapes))))
        raise ValueError(f"the arguments' batch shapes {listed} do not broadcast") from None
    return over_batch(function, *align(arrays, 1, joint_matrices=False))


def with_failures(results: Sequence[Any], info: SolveInfo, inputs: Any, policy: Policy) -> Any:
    """One member's results, with what the policy puts in their place if it has failed."""

    def marked(result: jax.Array) -> jax.Array:
        operands = result.ravel(), info.status, *inputs
        (flat,) = with_tangent(_failed_tangent, operands[:1], operands)
        flat += jnp.where(info.ok | (policy is Policy.KEEP), 0, jnp.nan).astype(flat.dtype)
        return flat.reshape(result.shape)

    error = jnp.where(info.ok | (info.status == Status.MAX_ITERATIONS.value), info.error, jnp.inf)
    return tuple(map(marked, results)), dataclasses.replace(info, error=error)


def _failed_tangent(_: Any, operands: Any, moving: dict[int, Any]) -> list[jax.Array]:
    """As a rule, it spares a call without derivatives its passes over the inputs."""

    def marked(result: jax.Array, status: jax.Array, *inputs: Any) -> jax.Array:
        return with_failed_derivatives(result, status, inputs)

    return [jvp_along(marked, operands, moving)[1]]


def delivered(outcome: Any, policy: Policy, return_info: bool) -> Any:
    outcome = reported(outcome[1].status, policy, outcome, Wording(advice=tuple(_ADVICE.items())))
    return outcome if return_info else outcome[0]


def _square(name: str, given: Any) -> SparseMatrix:
    matrix = as_sparse(given)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} has shape {matrix.shape}, but must be square; see svds")
    return matrix


def _function(function: Any, mass: SparseMatrix | None, v0: jax.Array | None) -> AsFunction:
    """A function knows neither its order nor its dtype, so they come from `M` or `v0`."""
    if mass is not None:
        n, like = mass.shape[0], mass.values
    elif v0 is not None and v0.ndim:
        n, like = v0.shape[-min(v0.ndim, 2)], v0
    else:
        raise ValueError("A is a function, whose order is unknown; give v0, such as jnp.ones(n)")
    return AsFunction.of("A", function, (n, n), jnp.zeros(0, floating_dtype(v0=like)))
