"""JAX's own solvers under vmap, with Jacobi and a padded-row gather, and torch-sla."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from benchmarks.contender import Contender, Group, compiled, on_device
from benchmarks.problems import Problem
from benchmarks.workloads import KRYLOV_RTOL, Workload


def _padded_rows(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The entry and column in each slot of each row. Padding is one past the last entry."""
    slot = np.arange(len(problem.row)) - np.searchsorted(problem.row, problem.row)
    entry = np.full((problem.n, slot.max() + 1), len(slot), np.int32)
    entry[problem.row, slot] = np.arange(len(slot))
    return entry, np.pad(problem.col, (0, 1)).astype(np.int32)[entry]


def _jax_scipy(workload: Workload, problem: Problem) -> Iterator[Contender]:
    entry, column = _padded_rows(problem)
    on_diagonal = np.flatnonzero(problem.row == problem.col)

    def by_rows(values: Any) -> Any:
        table = values[entry]
        return lambda x: (table * x[column]).sum(1)

    def by_slots(values: Any) -> Any:
        table = values[entry.T]
        return lambda x: (table * x[column.T]).sum(0)

    def written_out(values: Any) -> Any:
        slots = [(values[e], c) for e, c in zip(entry.T, column.T, strict=True)]
        return lambda x: sum(table * x[c] for table, c in slots)

    def solve(values: Any, b: Any, product: Any, **options: Any) -> Any:
        matrix, inverse = product(jax.numpy.append(values, 0)), 1 / values[on_diagonal]
        solver = getattr(jax.scipy.sparse.linalg, str(workload.method))
        return solver(matrix, b, tol=KRYLOV_RTOL, M=lambda r: inverse * r, **options)[0]

    variants: list[dict[str, Any]] = [{}]
    if workload.method == "gmres":
        variants = [{"restart": 30, "solve_method": each} for each in ("batched", "incremental")]
    for options in variants:
        for product in (written_out, by_slots, by_rows):
            run = compiled(functools.partial(solve, product=product, **options), workload)
            yield Contender("jax.scipy", product.__name__.replace("_", " "), run, on_device)


def _torch_sla(workload: Workload, problem: Problem) -> Iterator[Contender]:
    if workload.task != "solve":
        return
    import torch
    import torch_sla

    indices = [torch.from_numpy(each.astype(np.int64)) for each in (problem.row, problem.col)]

    def run(values: Any, b: Any) -> Any:
        # It takes one absolute tolerance, so it gets the loosest of ours.
        atol = KRYLOV_RTOL * float(b.norm(dim=1).max())
        shape = problem.n, problem.n
        return torch_sla.spsolve_batch_same_layout(
            values, *indices, shape, b, workload.method, atol
        )

    def place(values: np.ndarray, b: np.ndarray) -> tuple[Any, ...]:
        return torch.from_numpy(values), torch.from_numpy(b)

    yield Contender("torch-sla", str(workload.method), run, place, group=Group.TORCH)


PEERS = {"jax": _jax_scipy, "torch_sla": _torch_sla}
