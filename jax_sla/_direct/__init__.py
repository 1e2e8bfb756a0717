"""LU, Cholesky and LDL. `solver.py` follows a solve from the method to the choice of a kernel."""
