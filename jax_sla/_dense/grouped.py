"""Runs a dense function on a list of problems, as one batch for each distinct shape."""

import collections
import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_flag, checked_numbers, is_traced
from jax_sla._dense.arguments import as_matrices
from jax_sla._dense.lapack import given_pivots, indefinite, lu
from jax_sla._solving.failure import Policy, raise_when_run, report_now

# These take pivots second. Under vmap they could no longer read them.
_PIVOTS: dict[Any, given_pivots.Convention] = {
    lu.getrs: given_pivots.LU,
    lu.getri: given_pivots.LU,
    indefinite.hetrs: given_pivots.INDEFINITE,
}


def grouped(function: Callable[..., Any], /, *lists: Sequence[Any], **options: Any) -> list[Any]:
    """`[function(*arrays, **options) for arrays in zip(*lists)]`, in one call per distinct shape.

    `function` is any of `sla.dense`, or another that `jax.vmap` accepts. There is a list for each
    of its array arguments, and the items may differ in size, batch axes and dtype. An error or a
    warning about a failed system gives its position in the lists.
    """
    if not callable(function):
        raise TypeError(f"function must be one such as sla.dense.potrf, not {function!r}")
    _check_lists(lists)
    groups: dict[Any, dict[int, list[Any]]] = collections.defaultdict(dict)
    for position, item in enumerate(zip(*lists, strict=True)):
        with _blaming(position):
            arrays = _checked(function, item)
        groups[tuple((array.shape, array.dtype) for array in arrays)][position] = arrays

    policy, wants_info = _failure_policy(function, options)
    if policy in (Policy.RAISE, Policy.WARN):
        options = {**options, "on_failure": "nan", "return_info": True}
    batches = []
    for group in groups.values():
        with _blaming(next(iter(group))):
            stacked = map(_stack, zip(*group.values(), strict=True))
            batches.append(jax.vmap(functools.partial(function, **options))(*stacked))

    order = np.argsort([position for group in groups.values() for position in group])
    if policy in (Policy.RAISE, Policy.WARN) and batches:
        status = _worst_statuses([info.status for _, info in batches], order)
        if not is_traced(status):
            report_now(np.asarray(status), policy)
        elif policy is Policy.RAISE:
            batches = raise_when_run(status, batches)
        batches = batches if wants_info else [result for result, _ in batches]
    results = [result for batch in batches for result in _unstack(batch)]
    return [results[k] for k in order]


def _check_lists(lists: Sequence[Any]) -> None:
    if not lists:
        raise TypeError("grouped needs a list for each array argument: grouped(potrf, [a1, a2])")
    for number, items in enumerate(lists, 1):
        if not isinstance(items, list | tuple):
            raise TypeError(
                f"array argument {number} must be a list of arrays, not {type(items).__name__}; "
                "pass options by keyword, and a batch of one shape to the function itself"
            )
    if len(set(map(len, lists))) > 1:
        raise ValueError(
            f"the lists have lengths {[len(items) for items in lists]}; give each one item for "
            "every problem"
        )


@contextlib.contextmanager
def _blaming(position: int) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as problem:
        if type(problem) not in (TypeError, ValueError):
            raise
        raise type(problem)(f"item {position}: {problem}") from None


def _checked(function: Any, item: Sequence[Any]) -> list[Any]:
    if function in _PIVOTS and len(item) > 1:
        factor = as_matrices("the factor", item[0], square=True)
        item = factor, _PIVOTS[function].checked(item[1], factor.shape), *item[2:]
    return [checked_numbers(f"argument {number}", each) for number, each in enumerate(item, 1)]


def _failure_policy(function: Any, options: dict[str, Any]) -> tuple[Policy | None, bool]:
    """What the function would do about a failure, if it checks for one, and its `return_info`."""
    known = inspect.signature(function).parameters
    given = {**{name: parameter.default for name, parameter in known.items()}, **options}
    if not {"on_failure", "return_info"} <= set(known):
        return None, False
    wants_info = as_flag("return_info", given["return_info"])
    return Policy.of(given["on_failure"], wants_info), wants_info


@jax.jit
def _worst_statuses(statuses: Sequence[jax.Array], order: Any) -> jax.Array:
    """One for each item, in the caller's order."""
    worst = [status.max(tuple(range(1, status.ndim)), initial=0) for status in statuses]
    return jax.lax.stop_gradient(jnp.concatenate(worst)[order])


def _is_on_host(arrays: Sequence[Any]) -> bool:
    """Then NumPy can copy them, which saves compiling a program with an operand for each."""
    return (
        not is_traced(arrays)
        and jax.default_backend() == "cpu"
        and not any(getattr(array, "committed", False) for array in arrays)
    )


_stack_compiled, _unstack_compiled = jax.jit(jnp.stack), jax.jit(jnp.unstack)


def _stack(arrays: Sequence[Any]) -> jax.Array:
    if _is_on_host(arrays):
        return jax.device_put(np.stack([np.asarray(array) for array in arrays]))
    return _stack_compiled(arrays)


def _unstack(batch: Any) -> list[Any]:
    """The members of a pytree of batches."""
    leaves, structure = jax.tree.flatten(batch)
    if _is_on_host(leaves):
        members = jax.device_put([list(np.asarray(leaf)) for leaf in leaves])
    else:
        members = list(map(_unstack_compiled, leaves))
    return [jax.tree.unflatten(structure, member) for member in zip(*members, strict=True)]
