"""Batched dense factorisations, behind `jax_sla.dense`."""

from jax_sla._dense import implementations  # noqa: F401  (gives each routine its lowering)
