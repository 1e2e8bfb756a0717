"""Applies `on_failure` outside the compiled function, where an eager call can read its statuses."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, xla

from jax_sla._arguments import is_traced
from jax_sla._arguments.narrowing import is_narrowed
from jax_sla._solving.failure import (
    USUAL,
    OnFailure,
    Policy,
    Wording,
    raise_when_run,
    report_now,
    waiting_for,
)
from jax_sla._status import SolveInfo


def run_checked(
    function: Callable[..., tuple[jax.Array, SolveInfo]],
    *arguments: Any,
    on_failure: OnFailure,
    return_info: bool,
) -> Any:
    """Calls `function(*arguments, policy)`, and then warns or raises for the systems that failed.

    The function only fills in their results. The first argument, if there is one, is the matrix.
    """
    policy = Policy.of(on_failure, return_info)
    results = function(*arguments, policy.quiet)
    wording = Wording(narrowed=any(map(is_narrowed, arguments[:1])))
    results = reported(results[1].status, policy, results, wording)
    return results if return_info else results[0]


def with_wording(
    solve: Callable[[Policy], tuple[jax.Array, SolveInfo]], wording: Wording, policy: Policy
) -> tuple[jax.Array, SolveInfo]:
    """`solve(policy)`, whose report on a failure is in these words."""
    if wording == USUAL:
        return solve(policy)
    results = solve(policy.quiet)
    return reported(results[1].status, policy, results, wording)


def reported(status: jax.Array, policy: Policy, results: Any, wording: Wording = USUAL) -> Any:
    """`results`, after any warning or error that the policy has for these statuses."""
    if policy not in (Policy.RAISE, Policy.WARN):
        return results
    if is_traced(status):
        passed = _report_p.bind(jax.lax.stop_gradient(status), policy=policy, wording=wording)
    else:
        passed = _report_eagerly(status, policy=policy, wording=wording)
    is_pending = policy is Policy.RAISE and isinstance(passed, jax.Array)
    return waiting_for(passed, results) if is_pending else results


def _report_eagerly(status: jax.Array, **options: Any) -> Any:
    # An array that is spread over several hosts cannot be read on one of them.
    if not (status.is_fully_addressable or status.is_fully_replicated):
        return xla.apply_primitive(_report_p, status, **options)
    report_now(np.asarray(status), **options)
    return np.True_


def _report_compiled(status: jax.Array, policy: Policy, wording: Wording) -> Any:
    return raise_when_run(status, np.True_, wording) if policy is Policy.RAISE else np.True_


def _report_mapped(operands: Sequence[Any], axes: Sequence[int], **options: Any) -> Any:
    return _report_p.bind(jnp.moveaxis(operands[0], axes[0], 0), **options), None


# Reports failures and returns True. As a primitive, it sees all statuses of an eager vmap or grad.
_report_p = Primitive("jax_sla_report")
_report_p.def_impl(_report_eagerly)
_report_p.def_abstract_eval(lambda status, **_: ShapedArray((), np.bool_))
batching.primitive_batchers[_report_p] = _report_mapped
mlir.register_lowering(_report_p, mlir.lower_fun(_report_compiled, multiple_results=False))
