"""`nonlinear_solve`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._arguments import as_count, as_dtype, as_size
from jax_sla._jacobian.detection import detected_pattern
from jax_sla._jacobian.flat_function import as_inexact
from jax_sla._jacobian.flat_layout import FlatLayout
from jax_sla._jacobian.jacobian import jacobian
from jax_sla._matrix.convert import as_pattern
from jax_sla._matrix.operators import OnPattern
from jax_sla._matrix.sparse_matrix import SparseMatrix
from jax_sla._method import Method
from jax_sla._native.batches import vary_like
from jax_sla._nonlinear.convergence import has_kink_at_zero
from jax_sla._nonlinear.newton import Newton
from jax_sla._nonlinear.root import as_root, hoisted
from jax_sla._solving.checked import reported
from jax_sla._solving.failed_derivatives import with_failed_derivatives
from jax_sla._solving.failure import OnFailure, Policy, Wording
from jax_sla._sparse.methods import resolve_method
from jax_sla._sparse.systems import Systems
from jax_sla._status import SolveInfo, Status

_NEARER = "try a better x0, such as the root for a nearby parameter"
_ADVICE = {
    Status.MAX_ITERATIONS: (
        f"Newton's method, or a Krylov method in it, ran out of steps; {_NEARER}, or raise maxiter"
    ),
    Status.BREAKDOWN: f"no damped Newton step made progress, so there may be no root; {_NEARER}",
    Status.SINGULAR: (
        f"the Jacobian is singular at an iterate; add any missing boundary condition, or {_NEARER}"
    ),
    Status.NON_FINITE: "f or its Jacobian is NaN or infinite; check x0, args and any pattern",
    Status.ILL_CONDITIONED: (
        "rounding hides the root, or the Jacobian is nearly singular or jumps there; try float64, "
        "which needs jax_enable_x64, or give atol if a small residual is enough"
    ),
}


def nonlinear_solve(
    f: Callable[..., Any],
    x0: Any,
    *args: Any,
    pattern: Any = None,
    method: str | Method = "auto",
    rtol: float | None = None,
    atol: float | None = None,
    maxiter: int = 50,
    on_failure: OnFailure = "nan",
    return_info: bool = False,
) -> Any:
    """Solves `f(x, *args) = 0` by Newton's method with a line search.

    It is differentiable to every order, in `args` and in what `f` closes over. Under `jax.vmap`
    each member stops on its own, and has its own status.

    Args:
        f: It returns as many numbers as `x` has. If they are complex, it must be holomorphic.
        x0: The first guess: an array or a pytree of arrays.
        *args: Further arguments of `f`, of any kind.
        pattern: As for `jacobian`. By default it is found.
        method: How to solve with the Jacobian, as for `solve`.
        rtol: Asks only for `|f(x)| <= rtol |f(x0)|`, both for the rows as given and for the rows
            scaled to equal size. With neither `rtol` nor `atol`, `x` itself must be accurate.
        atol: Asks only for `|f(x)| <= atol`. If both are given, either will do.
        maxiter: The most Newton steps.
        on_failure: As for `solve`.
        return_info: Whether to return a `SolveInfo` too. Its residual is `|f(x)| / |f(x0)|`.

    Returns:
        `x`, with the structure of `x0`, or `(x, info)`.
    """
    if not callable(f):
        raise TypeError(f"f must be a function of x, not {type(f).__name__}")
    policy, maxiter = Policy.of(on_failure, return_info), as_count("maxiter", maxiter, 0)
    rtol = None if rtol is None else as_size("rtol", rtol)
    atol = None if atol is None else as_size("atol", atol)
    layout, start, function, parameters = _flattened(lambda x: f(x, *args), x0)
    given, n = pattern is not None, layout.size
    of_x = functools.partial(function, parameters)
    pattern = as_pattern(pattern) if given else detected_pattern(of_x, start)
    if pattern.shape != (n, n):
        raise ValueError(f"pattern has shape {pattern.shape}, but x0 needs {(n, n)}")
    method = resolve_method(method, pattern.shape)
    if n == 0:
        x, info = (
            start,
            SolveInfo(
                *(jnp.zeros((), t) for t in ("i4", "i4", start.real.dtype, bool, start.real.dtype))
            ),
        )
        return (layout.unflatten(x), info) if return_info else layout.unflatten(x)

    frozen = functools.partial(function, jax.lax.stop_gradient(parameters))
    newton = Newton(frozen, pattern, method, rtol, atol, maxiter)
    x, info, last = jax.lax.stop_gradient(newton.run(jax.lax.stop_gradient(start)))
    if given or jnp.iscomplexobj(x):  # which checks the pattern, and that f is holomorphic
        is_wrong = jnp.isnan(jacobian(frozen, x, pattern).values).all()
        info = dataclasses.replace(
            info, status=jnp.where(is_wrong, Status.NON_FINITE.value, info.status)
        )

    def solve(x: jax.Array, b: jax.Array) -> jax.Array:
        """By the last factor, which is one step from the root, with a correction for that step."""
        at_root = jacobian(of_x, x, pattern).values
        lag = jax.lax.stop_gradient(at_root) - last._matrix.values
        values = last._matrix.values + (at_root - jax.lax.stop_gradient(at_root))
        systems = Systems(OnPattern(values, pattern), method, last._state)
        first = systems.solve(b, Policy.DERIVATIVE)[0]
        return first - systems.solve(SparseMatrix(pattern, lag) @ first, Policy.DERIVATIVE)[0]

    has_kink = functools.partial(has_kink_at_zero, frozen, last)
    x = as_root(x, info.status, function, parameters, solve, has_kink)
    x = with_failed_derivatives(x, info.status, [start, *parameters])
    if policy is not Policy.KEEP:
        x += jnp.where(info.ok, 0, jnp.nan).astype(x.dtype)
    x, info = reported(info.status, policy, (x, info), Wording(advice=tuple(_ADVICE.items())))
    return (layout.unflatten(x), info) if return_info else layout.unflatten(x)


def _flattened(f: Callable[[Any], Any], x0: Any) -> tuple[FlatLayout, jax.Array, Any, list[Any]]:
    """The layout of `x`, the first guess as a vector, and `f` on vectors with its parameters."""
    x0 = as_inexact("x0", x0)
    result = jax.eval_shape(lambda x: jax.tree.map(jnp.asarray, f(x)), x0)
    layout, outputs = FlatLayout.of("x0", x0), FlatLayout.of("f(x)", result)
    if outputs.size != layout.size:
        raise ValueError(
            f"f maps {layout.size} numbers to {outputs.size}, but Newton's method needs as many "
            "equations as unknowns"
        )
    if (dtype := jnp.promote_types(layout.dtype, outputs.dtype)) != layout.dtype:
        return _flattened(f, jax.tree.map(lambda leaf: leaf.astype(dtype), x0))

    def on_vectors(x: jax.Array) -> jax.Array:
        return as_dtype(outputs.flatten(f(layout.unflatten(x))), dtype)

    start = layout.flatten(x0)
    function, parameters = hoisted(on_vectors, start)
    # Inside `shard_map`, the iterates will also vary wherever the parameters do.
    if (varying := vary_like(start, *parameters)) is not start:
        start, (function, parameters) = varying, hoisted(on_vectors, varying)
    return layout, start, function, parameters
