"""Checks on many seeded systems that an answer which is ok is accurate.

`families` makes the systems, `reference` solves them in higher precision, `solvers` runs the
library, and `outcomes` compares the two. `python -m tests.campaign --help` has the options.
"""
