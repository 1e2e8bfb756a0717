"""The Krylov methods: the choice of back end, and the plain JAX form of `ffi/core/krylov`."""
