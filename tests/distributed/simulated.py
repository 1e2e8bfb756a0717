"""Runs the analysis of many processes in threads, and joins their tables for this one's devices."""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np

import jax_sla as sla
from jax_sla._distributed import hierarchy
from jax_sla._distributed.building import placed
from jax_sla._distributed.layout import layout_of
from jax_sla._distributed.tables import Tables
from jax_sla._distributed.team import Team


class ThreadTeam(Team):
    def __init__(self, first_blocks, member, barrier, post):
        self.first_blocks, self.devices = np.array(first_blocks), first_blocks[-1]
        self.mesh, self.axis, self.member, self._own = object(), "rows", member, member
        self._peers, self._barrier, self._post = range(self.size), barrier, post
        self._speakers = [SimpleNamespace(process_index=k) for k in self._peers]

    def _among_all(self, messages):
        self._post[self.member] = messages
        self._barrier.wait()
        received = [each[self.member].copy() for each in self._post]
        self._barrier.wait()
        return received

    def place(self, shape, axis, part):
        return np.concatenate([part(k) for k in range(len(self.blocks))], axis)


def in_each_process(first_blocks, function):
    """The results of `function(team)`. Process `k` has the devices from `first_blocks[k]` on."""
    count = len(first_blocks) - 1
    barrier, post = threading.Barrier(count, timeout=300), [None] * count

    def run(member):
        try:
            return function(ThreadTeam(first_blocks, member, barrier, post))
        except threading.BrokenBarrierError:
            return None  # another thread has the cause
        except Exception:
            barrier.abort()
            raise

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def dealt(matrix, team):
    """A process's layout, when the entries are dealt out like cards, and its values."""
    entries, own = matrix.tocoo(), slice(team.member, None, team.size)
    pattern = sla.Pattern(entries.row[own], entries.col[own], matrix.shape)
    return layout_of(team, pattern, is_whole=False), entries.data[own]


def with_multigrid(matrix, mesh, first_blocks, options=lambda values: sla.AMG()):
    """The distributed matrix, whose `"amg"` is the hierarchy that those processes would make."""

    def analyse(team):
        layout, values = dealt(matrix, team)
        tables = layout.blocks.arrays, hierarchy.analyse(layout, options(values))
        return tables, placed(layout, values)

    joined = jax.tree.map(lambda *own: np.concatenate(own), *in_each_process(first_blocks, analyse))
    (blocks, multigrid), values = joined
    layout = sla.distribute(matrix, mesh, "rows")._layout
    kept = {sla.AMG(): Tables(layout.team, multigrid)}
    layout = dataclasses.replace(layout, blocks=Tables(layout.team, blocks), _kept=kept)
    return sla.DistributedMatrix(layout, jax.numpy.asarray(values))
