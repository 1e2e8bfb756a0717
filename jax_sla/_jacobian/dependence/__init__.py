"""Finds which inputs each result of a linear jaxpr can depend on, without running it."""
