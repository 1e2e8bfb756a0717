"""The functions of `sla.dense` that have LAPACK's names."""
