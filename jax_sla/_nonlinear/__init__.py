"""Systems of nonlinear equations, by Newton's method on a sparse Jacobian."""
