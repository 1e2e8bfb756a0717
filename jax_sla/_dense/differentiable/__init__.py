"""The differentiable functions of `jax_sla.dense`."""

from jax_sla._dense import composed  # noqa: F401
from jax_sla._dense.differentiable.cholesky import cho_solve, cholesky
from jax_sla._dense.differentiable.inverse import inv, slogdet
from jax_sla._dense.differentiable.orthogonal import qr, rq
from jax_sla._dense.differentiable.systems import lstsq, solve

__all__ = ["cho_solve", "cholesky", "inv", "lstsq", "qr", "rq", "slogdet", "solve"]
