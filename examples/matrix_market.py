"""Solves the system in a Matrix Market file, and prints its status, residual and time."""

import argparse
import bz2
import gzip
import io
import re
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.io
import scipy.sparse

import jax_sla as sla

INTEGER = r"[-+]?[0-9]+"
REAL = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[ed][-+]?[0-9]+)?|inf|infinity|nan)"
VALUES = {
    "pattern": [],
    "complex": [REAL, REAL],
    "integer": [INTEGER],
    "unsigned-integer": [INTEGER],
}
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}


def read(path: Path) -> Any:
    try:
        with OPENERS.get(path.suffix, open)(
            path, "rt", encoding="utf-8-sig", errors="replace"
        ) as f:
            return scipy.io.mmread(io.BytesIO("\n".join(checked(f)).encode()), spmatrix=False)
    except (OSError, ValueError, OverflowError, EOFError, zlib.error) as problem:
        raise ValueError(f"cannot read {path}: {problem}") from None


def checked(lines: Iterable[str]) -> Iterator[str]:
    """The same lines, in a form that SciPy reads in full.

    SciPy stops at the first character that it does not expect, and ignores the rest of the line. It
    would read Fortran's `1.5D+02` as 1.5, and `4,5` as 4.
    """
    stripped = enumerate((" ".join(line.lower().split()) for line in lines), 1)
    banner = next((line for _, line in stripped if line), "")
    if not (header := re.match(r"%%matrixmarket \w+ (\w+) ([\w-]+) [\w-]+", banner)):
        raise ValueError(
            f"it starts with {banner[:60]!r}; save it as UTF-8 text that starts with a line like "
            "'%%MatrixMarket matrix coordinate real general'"
        )
    yield header[0].replace("matrixmarket", "MatrixMarket")

    layout, field = header.groups()
    indices = [INTEGER] * (2 if layout == "coordinate" else 0)
    size = re.compile(f"{INTEGER}( {INTEGER})*"), "the sizes, as integers"
    numbers = indices + VALUES.get(field, [REAL])
    entry = re.compile(" ".join(numbers)), f"{len(numbers)} number(s) for '{layout} {field}'"
    expected, description = size
    for number, line in stripped:
        if not (data := line.partition("%")[0].rstrip()):
            yield ""  # so that SciPy counts the same lines
        elif expected.fullmatch(data):
            yield data.replace("d", "e").replace("+", "")
            expected, description = entry
        else:
            raise ValueError(
                f"line {number} is {data[:60]!r}, but must hold {description}, with spaces between "
                "them and a point before any decimals"
            )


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
