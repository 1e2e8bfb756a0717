"""Batched dense factorisations, behind `jax_sla.dense`."""

from jax_sla._dense import (
    portable,  # noqa: F401  (registers its forms)
    vendor,  # noqa: F401  (registers its forms)
)
