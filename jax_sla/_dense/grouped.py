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

from jax_sla._arguments import checked_numbers, is_traced
from jax_sla._dense import pivots
from jax_sla._dense.arguments import as_matrices
from jax_sla._dense.lapack import indefinite, lu
from jax_sla._solving.checked import run_checked
from jax_sla._solving.failure import Policy
from jax_sla._status import SolveInfo

# These take pivots as their second argument, which must be checked before vmap traces them.
_PIVOTS: dict[Any, pivots.Convention] = {
    lu.getrs: pivots.LU,
    lu.getri: pivots.LU,
    indefinite.hetrs: pivots.INDEFINITE,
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
        types = tuple((each.shape, each.dtype, _is_weak(each)) for each in arrays)
        groups[types][position] = arrays

    order = np.argsort([position for group in groups.values() for position in group])

    def run(**overrides: Any) -> list[Any]:
        mapped, batches = jax.vmap(functools.partial(function, **options | overrides)), []
        for group in groups.values():
            with _blaming(next(iter(group))):
                batches.append(mapped(*map(_stack, zip(*group.values(), strict=True))))
        return batches

    def run_quietly(policy: Policy) -> tuple[Any, SolveInfo]:
        batches = run(on_failure=policy.name.lower(), return_info=True)
        return batches, _worst_of_each([info for _, info in batches], order)

    # Failures are reported here, where their positions in the lists are known.
    if groups and (handling := _failure_options(function, options)):
        batches = run_checked(run_quietly, **handling)
        batches = batches[0] if handling["return_info"] else [result for result, _ in batches]
    else:
        batches = run()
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


def _failure_options(function: Any, options: dict[str, Any]) -> dict[str, Any]:
    """`on_failure` and `return_info`, if the function takes them."""
    names, known = ("on_failure", "return_info"), inspect.signature(function).parameters
    if not all(name in known for name in names):
        return {}
    return {name: options.get(name, known[name].default) for name in names}


@jax.jit
def _worst_of_each(infos: Sequence[SolveInfo], order: Any) -> SolveInfo:
    """A report with one entry for each item, whatever its batch axes, in the caller's order."""

    def joined(*fields: jax.Array) -> jax.Array:
        worst = [field.max(tuple(range(1, field.ndim)), initial=False) for field in fields]
        return jnp.concatenate(worst, dtype=fields[0].dtype)[order]

    return jax.tree.map(joined, *jax.lax.stop_gradient(infos))


def _is_weak(array: Any) -> bool:
    return getattr(array, "weak_type", False)


def _is_on_host(arrays: Sequence[Any]) -> bool:
    """Whether NumPy can copy them, which saves compiling a program with an operand for each."""
    return (
        not is_traced(arrays)
        and jax.default_backend() == "cpu"
        and not any(getattr(array, "committed", False) for array in arrays)
    )


_stack_compiled, _unstack_compiled = jax.jit(jnp.stack), jax.jit(jnp.unstack)


def _stack(arrays: Sequence[Any]) -> jax.Array:
    if _is_on_host(arrays) and not _is_weak(arrays[0]):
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
