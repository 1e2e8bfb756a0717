"""Brings each device the items that it needs from others, such as the halo of a vector.

This is the only way in which anything but a sum passes between devices. Nothing is ever sent back
to be added, so results repeat bit for bit.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._distributed.partition import Numbering, padded
from jax_sla._matrix.entries import take

STATIC: Any = {"static": True}
_SHORT_MESSAGES = 4096  # items, which take no longer to send than one does

Pairs = tuple[tuple[int, int], ...]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Exchange:
    """In each *phase* a device sends to at most one other, and receives from at most one.

    Without phases, each device sends equally many items to every device, in one all-to-all.
    """

    sent: Any  # the own items that go out, in the order of the phases
    phases: tuple[tuple[int, Pairs], ...] = dataclasses.field(metadata=STATIC)  # each one's length
    length: int = dataclasses.field(metadata=STATIC)  # of an extended array

    @classmethod
    def plan(
        cls, numbering: Numbering, needed: Sequence[np.ndarray]
    ) -> tuple["Exchange", list[np.ndarray]]:
        """Takes the items that each block needs, and gives their places in its extended array."""
        items, comm = numbering.items, numbering.items.comm
        places, outside, ghosts = [], [], []
        for numbers, own in zip(needed, items.slices, strict=True):
            places.append(np.subtract(numbers, own.start, dtype=np.int32))
            outside.append(np.flatnonzero(places[-1].view(np.uint32) >= own.stop - own.start))
            ghosts.append(np.unique(numbering.ids(numbers[outside[-1]]), return_inverse=True))
        owners = [items.owners(ids) for ids, _ in ghosts]
        counts = comm.all_gather([np.bincount(each, minlength=comm.devices) for each in owners])
        phases, length, arrives_at, leaves_from = _schedule(counts)

        orders = []
        for k, (device, owner, (ids, which)) in enumerate(
            zip(comm.blocks, owners, ghosts, strict=True)
        ):
            rank = np.arange(len(ids)) - np.searchsorted(owner, owner)
            places[k][outside[k]] = (items.block + arrives_at[device, owner] + rank)[which]
            orders.append(np.stack([ids, leaves_from[device, owner] + rank], 1))
        order = np.concatenate(orders)
        ids, slot = items.deliver(order[:, 0], order).T
        sent, sender = np.zeros((len(places), max(length, 1)), np.int32), items.owners(ids)
        sent[sender - comm.blocks.start, slot] = ids - items.offsets[sender]
        return cls(sent, phases, items.block + length), places

    def extended(self, own: jax.Array, axis: Any) -> jax.Array:
        """On one device: its own items, followed by those that it receives."""
        if len(own) == self.length:
            return own
        outgoing = take(own, self.sent)
        if not self.phases:
            return jnp.concatenate([own, jax.lax.all_to_all(outgoing, axis, 0, 0, tiled=True)])
        lengths, pairs = zip(*self.phases, strict=True)
        messages = zip(jax.lax.split(outgoing, lengths), pairs, strict=True)
        return jnp.concatenate([own, *(jax.lax.ppermute(x, axis, to) for x, to in messages)])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Gather:
    """Makes an array from any items of another. Its padding repeats an item."""

    exchange: Exchange
    places: Any

    @classmethod
    def plan(cls, numbering: Numbering, needed: Sequence[np.ndarray], length: int) -> "Gather":
        exchange, places = Exchange.plan(numbering, needed)
        return cls(exchange, padded(places, length))

    def __call__(self, own: jax.Array, axis: Any) -> jax.Array:
        return take(self.exchange.extended(own, axis), self.places)


def _schedule(counts: np.ndarray) -> tuple[Any, int, np.ndarray, np.ndarray]:
    """The phases, their total length, and where each message starts at its two ends.

    The tables are `[receiver, sender]`. Each message takes the first phase that is free at both
    ends. The longest go first, so that those of a phase need little padding.
    """
    devices, longest = len(counts), int(counts.max())
    receivers, senders = np.nonzero(counts)
    order = np.argsort(-counts[receivers, senders], kind="stable")
    receives, sends = [0] * devices, [0] * devices  # a bit for each phase that is taken
    phases: list[tuple[int, list[tuple[int, int]]]] = []
    phase_of = np.zeros_like(counts)
    for receiver, sender in zip(receivers[order].tolist(), senders[order].tolist(), strict=True):
        taken = receives[receiver] | sends[sender]
        free = ~taken & (taken + 1)
        receives[receiver] |= free
        sends[sender] |= free
        phase_of[receiver, sender] = number = free.bit_length() - 1
        if number == len(phases):
            phases.append((int(counts[receiver, sender]), []))
        phases[number][1].append((sender, receiver))

    starts = np.cumsum([0, *(length for length, _ in phases)])
    if len(phases) > 2 and devices * longest <= max(2 * starts[-1], _SHORT_MESSAGES):
        arrives_at = np.broadcast_to(np.arange(devices) * longest, counts.shape)
        return (), devices * longest, arrives_at, arrives_at.T
    fixed = tuple((length, tuple(pairs)) for length, pairs in phases)
    return fixed, int(starts[-1]), starts[phase_of], starts[phase_of]
