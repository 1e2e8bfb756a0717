"""The routines in plain JAX, for devices without an extension. Importing registers them."""

from jax_sla._dense.portable import cholesky, indefinite, lu, qr, triangular  # noqa: F401
