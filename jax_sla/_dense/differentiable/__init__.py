"""The differentiable functions of `jax_sla.dense`."""
