"""Runs a pass as one kernel. Arrays that its copies cannot address are padded first."""

import dataclasses
import functools
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import ManualAxisType

from jax_sla._attention.mosaic import ampere, gpu, hopper, schedule
from jax_sla._attention.mosaic.configs import ALIGNMENT, reads_heads_in_place
from jax_sla._attention.mosaic.plan import Plan
from jax_sla._attention.passes import FORWARD
from jax_sla._attention.problem import Field, Side, Stored
from jax_sla._attention.spans import Spans

_INTERPRETER = threading.Lock()  # its state is global


def run(plan: Plan, stored: Stored, spans: Spans) -> Stored:
    """The arrays that the pass writes. It updates those that are already `stored`."""
    buffers = len(spans.q_starts)
    table, programs = schedule.ordered_tiles(plan, spans)
    sources = {name: _source(plan, name, stored) for name in plan.reads}
    launch: Any = functools.partial(_launch, plan, buffers, programs)
    if plan.interpret:
        # The interpreter has effects, which a lowering cannot add. So it is a program of its own.
        interpreted = functools.partial(_interpret, plan, buffers, programs)
        launch = functools.partial(jax.pure_callback, interpreted, _result_types(plan, buffers))
    results: Stored = {}
    for name, found in launch(table, sources).items():
        field = plan.problem.field(name)
        results[field.array] = _placed(plan, name, found, (stored | results).get(field.array))
    return results


def _launch(plan: Plan, buffers: int, programs: int, table: jax.Array, sources: Stored) -> Stored:
    generation = hopper if plan.config.is_hopper else ampere

    def body(program: jax.Array, warpgroup: jax.Array, *refs: Any) -> None:
        table, sources, results, scratch = refs
        first, head = schedule.locate(program, programs, schedule.heads_together(plan, buffers))
        each_tile = functools.partial(schedule.each_tile, plan, table, first, programs)
        generation.run(
            plan, warpgroup, each_tile, head=head, arrays=sources | results, scratch=scratch
        )

    name, types = f"jax_sla_attention_{plan.step.name}", _result_types(plan, buffers)
    sizes = programs * plan.heads, generation.WARPGROUPS
    with jax.enable_x64(False):
        kernel = gpu.kernel(body, name, types, generation.scratch(plan), *sizes, plan.interpret)
        return kernel(table, sources)[0]


_compiled = jax.jit(_launch, static_argnums=(0, 1, 2))


def _interpret(*arguments: Any) -> Any:
    with _INTERPRETER:
        return jax.tree.map(np.asarray, _compiled(*arguments))


def _result_types(plan: Plan, buffers: int) -> dict[str, jax.ShapeDtypeStruct]:
    types = {}
    for name in plan.step.writes:
        field = plan.field(name)
        sizes = {"B": buffers, "S": _rows(plan, field), "H": plan.heads, "D": plan.width}
        shape = tuple(sizes[axis] for axis in field.axes)
        types[name] = jax.ShapeDtypeStruct(shape, field.dtype, manual_axis_type=ManualAxisType())
    return types


def _rows(plan: Plan, field: Field) -> int:
    """Only Hopper's copies of vectors stop at a buffer's end. All else needs room beyond it."""
    rows = -(-max(plan.problem.rows(field.side), 1) // ALIGNMENT) * ALIGNMENT
    room = max(plan.config.tile, plan.config.block)
    return rows if field.is_vector and plan.config.is_hopper else rows + room


def _source(plan: Plan, name: str, stored: Stored) -> jax.Array:
    problem, field = plan.problem, plan.problem.field(name)
    array, sizes = stored[field.array], {"S": _rows(plan, field)}
    if field.is_vector and not reads_heads_in_place(problem):
        array, sizes["D"] = array[..., : problem.head_dim], plan.width
    is_queries = field.is_vector and field.side is Side.QUERIES
    if is_queries and problem.may_hide_rows and plan.step != FORWARD:
        # A query that sees no key has weights of 0, which would still pass on its NaN.
        is_hidden = _transposed(stored["excess"] == jnp.inf, "BHS", field.axes)
        array = jnp.where(is_hidden, 0, array)
    axes = plan.field(name).axes
    if "P" in field.axes and "P" not in axes:
        array = jax.lax.index_in_dim(array, field.part, field.axes.index("P"), keepdims=False)
        field = dataclasses.replace(field, axes=field.axes.replace("P", ""))
    array = _transposed(array, field.axes, axes).astype(plan.field(name).dtype)
    shape = zip(axes, array.shape, strict=True)
    return _padded(array, [sizes.get(axis, size) - size for axis, size in shape])


def _placed(plan: Plan, name: str, found: jax.Array, target: jax.Array | None) -> jax.Array:
    """A result in the layout of its field, or in its part of `target`."""
    problem, field = plan.problem, plan.problem.field(name)
    axes = field.axes.replace("P", "")
    found = _transposed(found, plan.field(name).axes, axes).astype(field.dtype)
    limits = {"S": problem.rows(field.side), "D": problem.head_dim}
    found = found[tuple(slice(limits.get(axis)) for axis in axes)]
    if field.is_vector:
        found = _padded(found, [0, 0, 0, field.shape[-1] - problem.head_dim])
    if axes == field.axes:
        return found
    target = jnp.zeros((len(found), *field.shape), field.dtype) if target is None else target
    return jax.lax.dynamic_update_index_in_dim(target, found, field.part, field.axes.index("P"))


def _transposed(array: jax.Array, axes: str, wanted: str) -> jax.Array:
    """Axes that it lacks get the size 1."""
    array = array.transpose([axes.index(axis) for axis in wanted if axis in axes])
    return jnp.expand_dims(array, [i for i, axis in enumerate(wanted) if axis not in axes])


def _padded(array: jax.Array, extra: list[int]) -> jax.Array:
    return jnp.pad(array, [(0, each) for each in extra]) if any(extra) else array
