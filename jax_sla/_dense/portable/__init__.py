"""The LAPACK-named routines in plain JAX, for devices without an extension."""
