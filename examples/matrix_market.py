"""Solves the system in a Matrix Market file, and prints its status, residual and time."""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.io
import scipy.sparse

import jax_sla as sla


def read(path: Path) -> Any:
    try:
        return scipy.io.mmread(path, spmatrix=False)
    except (OSError, ValueError, OverflowError, EOFError) as problem:
        raise ValueError(f"cannot read {path}: {problem}") from None


def solve_and_report(matrix: Any, b: Any, method: str) -> bool:
    A = sla.as_sparse(matrix)
    if b is None:
        b = A @ np.ones(A.shape[1])
    elif scipy.sparse.issparse(b):
        b = b.toarray()
    solve = jax.jit(lambda A, b: sla.solve(A, b, method, return_info=True))
    times = []
    for _ in range(2):
        start = time.perf_counter()
        _, info = jax.block_until_ready(solve(A, b))
        times.append(1e3 * (time.perf_counter() - start))

    statuses = ", ".join(sla.Status(status).name for status in np.unique(info.status))
    print(f"matrix    {A.shape[0]} x {A.shape[1]}, {A.pattern.nnz} entries, {A.dtype}")
    print(f"status    {statuses}{' (with pivoting)' if info.pivoted.any() else ''}")
    print(f"residual  {np.max(np.asarray(info.residual), initial=0):.1e}  (|b - Ax| / |b|)")
    print(f"steps     {np.max(np.asarray(info.iterations), initial=0)}")
    print(f"time      {times[1]:.2f} ms; {times[0]:.0f} ms with analysis and compilation")
    return bool(info.ok.all())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="the matrix: .mtx, .mtx.gz or .mtx.bz2")
    parser.add_argument("--rhs", type=Path, metavar="FILE", help="b; by default A times ones")
    parser.add_argument("--method", default="auto", help="such as lu, cholesky, cg or lsqr")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    try:
        b = read(options.rhs) if options.rhs else None
        solved = solve_and_report(read(options.file), b, options.method)
    except ValueError as problem:
        parser.exit(2, f"error: {problem}\n")
    sys.exit(0 if solved else 1)


if __name__ == "__main__":
    main()
