"""Reads the matrices from applications. They are not part of the project, and may be absent."""

import os
from pathlib import Path

import pytest
import scipy.io

FOLDER = Path(os.environ.get("JAX_SLA_MATRICES", Path(__file__).parents[2] / "shared" / "matrices"))
needs_matrices = pytest.mark.skipif(
    not FOLDER.is_dir(), reason="no public matrices; name their folder in JAX_SLA_MATRICES"
)


def read(path):
    return scipy.io.mmread(FOLDER / path, spmatrix=False)


def read_all(name):
    """The one matrix of that name, or those in the folder of that name."""
    return [read(path) for path in sorted((FOLDER / name).glob("A_*")) or [f"{name}.mtx"]]
