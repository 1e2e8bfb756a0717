"""The bridge between JAX and the compiled kernels."""
