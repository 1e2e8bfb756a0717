"""The checks of an answer in plain JAX, for sparse and dense solves alike."""
