"""`explain`."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray

from jax_sla._arguments import floating_dtype, is_traced
from jax_sla._direct.implementation import DirectCall
from jax_sla._matrix.operators import OnPattern
from jax_sla._matrix.sparse_matrix import SparseMatrix, as_sparse
from jax_sla._method import Method
from jax_sla._native.backends import BACKENDS, PORTABLE, default_platform
from jax_sla._native.extension import TooLargeError
from jax_sla._native.implementation import choose, why_not
from jax_sla._solving.failure import Policy
from jax_sla._solving.implicit import implicit_solve
from jax_sla._sparse.methods import resolve_method
from jax_sla._sparse.solve import solve
from jax_sla._sparse.systems import Systems


class _Report(str):
    """It looks the same at a prompt as when it is printed."""

    __repr__ = str.__str__


def explain(A: Any, method: str | Method = "auto") -> str:
    """Says what `solve(A, b, method)` will run on JAX's default device, and solves nothing.

    The report names the implementation and why the others are passed over, the ordering and the
    fill of a direct method, and the memory for one `b` in each system. Its wording may change.

    Args:
        A: A `SparseMatrix`, or anything that `as_sparse` takes. The size of the batch matters, so
            give it the batch axes that a `vmap` would add.
        method: As for `solve`.
    """
    if callable(A):
        raise TypeError("A is a function, which always runs in plain JAX; explain takes a matrix")
    A = as_sparse(A)
    if is_traced(A.values):
        raise TypeError("A is traced; call explain outside jit, vmap and grad")
    method, dtype = resolve_method(method, A.shape), floating_dtype(values=A.values)
    batch, platform = A.values.shape[:-1], default_platform()
    lines = [f"{type(method).__name__} on {platform}: {math.prod(batch):,} x {A.shape} in {dtype}"]
    try:
        lines.extend(_lines(A, method, ShapedArray((*batch, A.shape[0]), dtype), platform))
    except TooLargeError as refusal:
        lines.append(f"Refused: {refusal}")
    return _Report("\n".join(lines))


def _lines(A: SparseMatrix, method: Method, b: ShapedArray, platform: str) -> Iterator[str]:
    table, call = _choice(A, method, b, BACKENDS.get(platform, PORTABLE))
    call = dataclasses.replace(call, devices=len(jnp.asarray(A.values).devices()))
    chosen = choose(table, call)
    yield f"Runs {chosen.name!r}: {chosen.summary}."
    for each in table:
        if each is not chosen:
            reason = why_not(each, call) or f"{chosen.name!r} comes first"
            yield f"  Not {each.name!r} ({each.summary}), as {reason}."
    if isinstance(call, DirectCall):
        yield from _fill(call, is_dense=chosen.name == "dense")

    # Compiling the solve is the one way to learn what XLA will allocate.
    def run(values: jax.Array, b: jax.Array) -> Any:
        return solve(SparseMatrix(A.pattern, values), b, method, columns=False, return_info=True)

    sizes: Any = jax.jit(run).lower(A.values, b).compile().memory_analysis()
    given = (A.values.nbytes + b.size * b.dtype.itemsize) / call.devices
    own = sizes.temp_size_in_bytes + chosen.memory(call)
    yield (
        f"Memory on each device: about {_bytes(given)} for A and b, {_bytes(own)} for workspace "
        f"and the kernel's tables, and {_bytes(sizes.output_size_in_bytes)} for the results."
    )


def _choice(A: SparseMatrix, method: Method, b: ShapedArray, backend: str) -> Any:
    """Follows a solve as far as its solver, so that damping and preconditioners are seen."""
    found = []

    def note(solver: Any, *operands: Any, **options: Any) -> Any:
        _indices, _plan, b, _guess, values, *_ = operands
        found.append(solver.choice(backend, jax.typeof(b), jax.typeof(values)))
        return implicit_solve(solver, *operands, **options)

    systems = Systems(OnPattern(A.values, A.pattern), method)
    jax.eval_shape(lambda b: systems.solve(b, Policy.NAN, columns=False, rule=note), b)
    return found[0]


def _fill(call: DirectCall, is_dense: bool) -> Iterator[str]:
    task, n = call.task, call.task.shape[0]
    entries = n * (n + 1) // 2 if is_dense else task.order.entries
    work = n**3 / 6 if is_dense else task.order.work
    yield f"Ordering: {'none' if is_dense else task.order.ordering}."
    yield f"Fill: {entries:,} entries and {work:.2g} multiply-adds in a triangular factor."
    if call.params["solver"].keeps_factor:
        size = _bytes(task.stored_size * call.dtype.itemsize)
        yield f"A factor that is kept, as for a gradient, takes {size} for each matrix."


def _bytes(count: float) -> str:
    power = min(int(math.log10(max(count, 1))) // 3, 4)
    return f"{count / 1000**power:.3g} {['B', 'kB', 'MB', 'GB', 'TB'][power]}"
