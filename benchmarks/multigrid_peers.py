"""PyAMG's set-up and CG, in each form that might be its fastest."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.contender import Contender
from benchmarks.problems import Problem
from benchmarks.workloads import KRYLOV_RTOL, Workload


def _contender(name: str, set_up: Callable[[Any], Any], problem: Problem) -> Contender:
    residuals: list[float] = []

    def place(values: np.ndarray, b: np.ndarray) -> tuple[Any, ...]:
        matrix = problem.matrix(values[0])
        return matrix if problem.near_null_space is None else matrix.tobsr((3, 3)), b[0]

    def run(matrix: Any, b: np.ndarray) -> np.ndarray:
        options = {"tol": KRYLOV_RTOL, "maxiter": 1000, "accel": "cg", "residuals": residuals}
        return set_up(matrix).solve(b, **options)[None]

    return Contender("PyAMG", name, run, place, steps=lambda *_: len(residuals) - 1)


def _pyamg(workload: Workload, problem: Problem) -> Iterator[Contender]:
    import pyamg

    aggregation = functools.partial(pyamg.smoothed_aggregation_solver, B=problem.near_null_space)
    yield _contender("SA", aggregation, problem)
    if workload.shows_values:
        strength = "symmetric", {"theta": 0.08}
        yield _contender("SA, strong", functools.partial(aggregation, strength=strength), problem)
    if problem.near_null_space is None:
        yield _contender("classical", pyamg.ruge_stuben_solver, problem)


PEERS = {"pyamg": _pyamg}
