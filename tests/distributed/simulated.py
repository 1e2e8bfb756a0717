"""Runs the analysis of many processes in threads, and joins their tables for this one's devices."""

import contextlib
import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np

import jax_sla as sla
from jax_sla._distributed import hierarchy
from jax_sla._distributed.building import placed
from jax_sla._distributed.communicator import Communicator
from jax_sla._distributed.layout import layout_of
from jax_sla._distributed.strip import Strip
from jax_sla._distributed.tables import Tables

# Python 3.11 has one lock for all instances of a cached property. This property waits for the other
# processes, so the first thread to read it would lock the others out for good.
Strip.entries.lock = contextlib.nullcontext()


class ThreadCommunicator(Communicator):
    def __init__(self, first_blocks, rank, barrier, post):
        self.first_blocks, self.devices = np.array(first_blocks), first_blocks[-1]
        self.mesh, self.axis, self.rank, self._own = object(), "rows", rank, rank
        self._peers, self._barrier, self._post = range(self.size), barrier, post
        self._speakers = [SimpleNamespace(process_index=k) for k in self._peers]

    def _among_all(self, messages):
        self._post[self.rank] = messages
        self._barrier.wait()
        received = [each[self.rank].copy() for each in self._post]
        self._barrier.wait()
        return received

    def place(self, shape, axis, part):
        return np.concatenate([part(k) for k in range(len(self.blocks))], axis)


def in_each_process(first_blocks, function):
    """The results of `function(comm)`. Process `k` has the devices from `first_blocks[k]` on."""
    count = len(first_blocks) - 1
    barrier, post = threading.Barrier(count, timeout=60), [None] * count

    def run(rank):
        try:
            return function(ThreadCommunicator(first_blocks, rank, barrier, post))
        except Exception:
            barrier.abort()
            raise

    with ThreadPoolExecutor(count) as pool:
        outcomes = [pool.submit(run, rank) for rank in range(count)]
    # A broken barrier mostly follows from another thread's error, so that one is raised first.
    for outcome in outcomes:
        if not isinstance(outcome.exception(), threading.BrokenBarrierError):
            outcome.result()
    return [outcome.result() for outcome in outcomes]


def dealt(matrix, comm):
    """A process's layout, when the entries are dealt out like cards, and its values."""
    entries, own = matrix.tocoo(), slice(comm.rank, None, comm.size)
    pattern = sla.Pattern(entries.row[own], entries.col[own], matrix.shape)
    return layout_of(comm, pattern, is_whole=False), entries.data[own]


def with_multigrid(matrix, mesh, first_blocks, options=lambda values: sla.AMG()):
    """The distributed matrix, whose `"amg"` is the hierarchy that those processes would make."""

    def analyse(comm):
        layout, values = dealt(matrix, comm)
        tables = layout.blocks.arrays, hierarchy.analyse(layout, options(values))
        return tables, placed(layout, values)

    joined = jax.tree.map(lambda *own: np.concatenate(own), *in_each_process(first_blocks, analyse))
    (blocks, multigrid), values = joined
    layout = sla.distribute(matrix, mesh, "rows")._layout
    kept = {sla.AMG(): Tables(layout.comm, multigrid)}
    layout = dataclasses.replace(layout, blocks=Tables(layout.comm, blocks), _kept=kept)
    return sla.DistributedMatrix(layout, jax.numpy.asarray(values))
