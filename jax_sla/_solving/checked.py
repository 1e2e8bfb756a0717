"""Applies `on_failure` outside the compiled function, where an eager call can read its statuses."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, xla

from jax_sla._arguments import as_flag, is_traced
from jax_sla._solving.failure import OnFailure, Policy, raise_when_run, report_now, waiting_for
from jax_sla._status import SolveInfo


def run_checked(
    function: Callable[..., tuple[jax.Array, SolveInfo]],
    *arguments: Any,
    on_failure: OnFailure,
    return_info: bool,
) -> Any:
    """Calls `function(*arguments, policy)`, with a policy that only says what to fill in."""
    policy = Policy.of(on_failure, as_flag("return_info", return_info))
    results = function(*arguments, Policy.KEEP if policy is Policy.KEEP else Policy.NAN)
    results = reported(results[1].status, policy, results)
    return results if return_info else results[0]


def reported(status: jax.Array, policy: Policy, results: Any) -> Any:
    """`results`, after any warning or error that the policy has for these statuses."""
    if policy not in (Policy.RAISE, Policy.WARN):
        return results
    passed = _report_p.bind(status, policy=policy)
    return waiting_for(passed, results) if policy is Policy.RAISE and is_traced(passed) else results


def _report_eagerly(status: jax.Array, policy: Policy) -> Any:
    # An array that is spread over several hosts cannot be read on one of them.
    if not status.is_fully_addressable:
        return xla.apply_primitive(_report_p, status, policy=policy)
    report_now(np.asarray(status), policy)
    return np.True_


def _report_compiled(status: jax.Array, policy: Policy) -> Any:
    return raise_when_run(status, np.True_) if policy is Policy.RAISE else np.True_


def _report_mapped(operands: Sequence[Any], axes: Sequence[int], policy: Policy) -> Any:
    return _report_p.bind(jnp.moveaxis(operands[0], axes[0], 0), policy=policy), None


# Statuses -> True. As a primitive, it sees those of a whole vmap or grad that runs outside jit.
_report_p = Primitive("jax_sla_report")
_report_p.def_impl(_report_eagerly)
_report_p.def_abstract_eval(lambda status, policy: ShapedArray((), np.bool_))
batching.primitive_batchers[_report_p] = _report_mapped
mlir.register_lowering(_report_p, mlir.lower_fun(_report_compiled, multiple_results=False))
