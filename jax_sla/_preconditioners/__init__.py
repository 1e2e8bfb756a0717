"""Preconditioners in plain JAX, with the same state as those of `ffi/core/preconditioners`."""
