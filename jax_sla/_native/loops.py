"""Loops that are written for one system and run under vmap for a batch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._native.batches import vary_like


@jax.custom_batching.custom_vmap
def any_member(flag: jax.Array) -> jax.Array:
    """Whether the flag is set for any member of the batch.

    A loop with this condition has one trip count for all members. Its counter then stays a scalar,
    and vmap adds no select for each carried array. The body must itself mask the finished members.
    """
    return flag


@any_member.def_vmap
def _any_member_vmap(size: int, is_batched: Any, flag: jax.Array) -> tuple[jax.Array, bool]:
    return any_member(flag.any(axis=0) if is_batched[0] else flag), False


def select(flag: Any, if_set: Any, otherwise: Any) -> Any:
    """`jnp.where` on each leaf of two pytrees, as for the state of a member that has stopped."""
    return jax.tree.map(lambda *both: jnp.where(flag, *both), if_set, otherwise)


def while_loop(condition: Callable[..., Any], body: Callable[..., Any], start: Any) -> Any:
    """`lax.while_loop` on a tuple, whose items are the arguments of both functions."""
    models = jax.tree.leaves(start)

    def varying(carry: Any) -> Any:
        # Inside `shard_map`, a constant may start a value that comes to vary by device.
        return jax.tree.map(lambda leaf: vary_like(leaf, *models), carry)

    return jax.lax.while_loop(
        lambda carry: condition(*carry), lambda carry: varying(body(*carry)), varying(start)
    )


def scan(body: Callable[..., Any], start: Any, steps: Any, reverse: bool = False) -> Any:
    """`lax.scan` for a body that returns only its carry."""
    return jax.lax.scan(lambda *both: (body(*both), None), start, steps, reverse=reverse)[0]
