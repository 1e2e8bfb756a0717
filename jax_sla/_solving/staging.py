"""Runs a solver's own plain JAX as one primitive, for work that needs no derivative.

Outside jit it is then one program, which is freed with the pattern. Under vmap it sees the batch.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh

from jax_sla._native.jax_lowering import lower_to_jax, with_settings
from jax_sla._native.primitive import BatchedPrimitive

Step = Callable[..., Sequence[jax.Array]]


def staged(step: Step, owner: Hashable, *arrays: jax.Array) -> list[jax.Array]:
    """`step(owner, *arrays)`. All arrays are `[..., length]`, and their batches broadcast."""
    return _staged_p(jnp.zeros(0), *jax.lax.stop_gradient(arrays), step=step, owner=owner)


def _run(batch: jax.Array, *arrays: jax.Array, step: Step, owner: Hashable) -> list[jax.Array]:
    """`batch` is empty, and has the batch shape of the results."""
    return [jnp.broadcast_to(x, (*batch.shape[:-1], x.shape[-1])) for x in step(owner, *arrays)]


def _result_types(_: Any, *arrays: Any, step: Step, owner: Hashable) -> list[Any]:
    members = [jax.ShapeDtypeStruct(each.shape[-1:], each.dtype) for each in arrays]
    with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
        results = jax.eval_shape(with_settings(functools.partial(step, owner)), *members)
    return [(each.shape[-1], each.dtype) for each in results]


_staged_p = BatchedPrimitive("jax_sla_staged", _result_types, tables=0, vectors=1, native=False)
lower_to_jax(_staged_p, _run)
