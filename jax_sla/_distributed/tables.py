"""Puts the index tables of an analysis on their devices, and hands them to programs.

A caller's jitted function closes over the tables. JAX passes such an array as one more argument,
unless it copies it into the program: a small one always, and any one before JAX 0.12. No process
can copy the parts of others. So across processes, small tables are padded, and before JAX 0.12 all
of them are references, which JAX does pass.
"""

import functools
from typing import Any

import jax
import numpy as np

from jax_sla._arguments import is_traced
from jax_sla._distributed.communicator import Communicator, outside_traces


class Tables:
    """A pytree of arrays `[devices, length]`, from this process's rows of each."""

    def __init__(self, comm: Communicator, own: Any) -> None:
        self._comm = comm
        self.arrays = jax.tree.map(self._placed, own)

    def read(self) -> Any:
        """The tables, for a call that may be traced."""
        tables = self.arrays
        if not self._comm.is_alone and is_traced(jax.lax.iota(np.int32, 1)):
            tables = jax.tree.map(lambda x, like: x[:, : like.shape[1]], self._passed, tables)
        if not jax.sharding.get_abstract_mesh().empty:
            return tables
        # Nothing else may tell a jitted program which devices it runs on.
        return jax.tree.map(lambda x, like: jax.device_put(x, like.sharding), tables, self.arrays)

    def _placed(self, own: np.ndarray) -> jax.Array:
        return self._comm.place((self._comm.devices, own.shape[1]), 0, lambda k: own[k : k + 1])

    @functools.cached_property
    def _passed(self) -> Any:
        def padded(table: jax.Array) -> jax.Array:
            missing = jax.config.jax_embedded_constants_max_bytes - table.nbytes  # type: ignore[attr-defined]
            if missing < 0:
                return table
            shards = {
                each.index[0].start: np.asarray(each.data) for each in table.addressable_shards
            }
            own = np.concatenate([shards[k] for k in sorted(shards)])
            return self._placed(np.pad(own, [(0, 0), (0, missing + 1)]))

        if getattr(jax.config, "jax_use_simplified_jaxpr_constants", True):
            return jax.tree.map(padded, self.arrays)
        return outside_traces(jax.tree.map, jax.new_ref, self.arrays)
