"""Our attention inside Flax's attention modules. It does not import Flax."""

from jax_sla.interop.flax._attention import attention_fn

__all__ = ["attention_fn"]
