"""Puts the index tables of an analysis on their devices, and hands them to programs."""

import functools
from typing import Any

import jax

from jax_sla._distributed.team import Team, outside_traces


class Tables:
    """A pytree of arrays `[devices, length]`, from this process's rows of each."""

    def __init__(self, team: Team, own: Any) -> None:
        def place(table: Any) -> jax.Array:
            return team.place((team.devices, table.shape[1]), 0, lambda k: table[k : k + 1])

        self._arrays, self._is_addressable = jax.tree.map(place, own), team.is_alone

    def read(self, is_traced: bool) -> Any:
        """The tables, for a call that may be traced.

        JAX passes an array that a program closes over as one more argument. Before 0.12 it copies
        it into the program instead, which no process can do for the parts of others. It does pass
        a reference, however.
        """
        passes_arrays = getattr(jax.config, "jax_use_simplified_jaxpr_constants", True)
        if passes_arrays or self._is_addressable or not is_traced:
            return self._arrays
        return jax.tree.map(lambda reference: reference[...], self._references)

    @functools.cached_property
    def _references(self) -> Any:
        return outside_traces(jax.tree.map, jax.new_ref, self._arrays)
