"""Batched dense factorisations, behind `jax_sla.dense`."""
