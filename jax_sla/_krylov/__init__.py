"""The Krylov methods: their options, and their implementation in plain JAX.

`ffi/core/krylov` has the same algorithms in C++. To read them, start with `driver.py`.
"""
