"""Sparse matrices, in three views.

- The user's is `SparseMatrix`: a `Pattern`, and a batch of values on it.
- A solver's is in `operators.py`: a static operator, and arrays that are a primitive's operands.
- Algorithms in plain JAX work on `Entries`, which is one matrix with its duplicates summed. Where
  they need only products, they take a `LinearMap`, which is a function and its transpose.
"""
