"""Ours and the installed peers, for a workload."""

import functools
import importlib.util
from collections.abc import Iterator
from typing import Any

import numpy as np

import jax_sla as sla
from benchmarks import direct_peers, krylov_peers, multigrid_peers
from benchmarks.contender import Contender, Group, compiled, on_all_cores, on_device
from benchmarks.problems import Problem
from benchmarks.workloads import KRYLOV_RTOL, Workload

_METHODS: dict[str, Any] = {
    kind.__name__.lower(): kind for kind in (sla.LU, sla.Cholesky, sla.CG, sla.BiCGStab, sla.GMRES)
}


def _preconditioner(workload: Workload, problem: Problem) -> str | sla.AMG:
    if workload.preconditioner != "amg":
        return workload.preconditioner
    typical = problem.draw(np.random.default_rng(1), 1)[0][0] if workload.shows_values else None
    return sla.AMG(typical, near_null_space=problem.near_null_space)


def _steps(solve: Any, values: Any, b: Any) -> int:
    return int(solve(values, b, return_info=True)[1].iterations.max())


def our_solve(
    workload: Workload, problem: Problem, implementation: str = "auto"
) -> tuple[str, Any]:
    """A name, and `sla.solve` as a function of values and `b`."""
    pattern = sla.Pattern(problem.row, problem.col, (problem.n, problem.n))
    name = workload.method or ("cholesky" if problem.positive_definite else "lu")
    options: dict[str, Any] = {"implementation": implementation}
    if workload.is_krylov:
        options |= {"rtol": KRYLOV_RTOL, "preconditioner": _preconditioner(workload, problem)}
    method = _METHODS[name](**options)

    def solve(values: Any, b: Any, **options: Any) -> Any:
        return sla.solve(sla.SparseMatrix(pattern, values), b, method, **options)

    return name, solve


def contenders(workload: Workload, problem: Problem, with_peers: bool) -> Iterator[Contender]:
    """Ours first, then those of each installed peer."""
    place = functools.partial(on_device, dtype=workload.dtype)
    is_multigrid = workload.preconditioner == "amg"
    has_plain_form = workload.is_krylov and not workload.is_large
    for group in (Group.OURS, Group.PLAIN) if has_plain_form else (Group.OURS,):
        name, solve = our_solve(workload, problem, "xla" if group is Group.PLAIN else "auto")
        steps = functools.partial(_steps, solve) if is_multigrid else None
        yield Contender("jax_sla", name, compiled(solve, workload), place, group=group, steps=steps)
    peers: Any = (
        multigrid_peers if is_multigrid else krylov_peers if workload.is_krylov else direct_peers
    )
    for module, forms in peers.PEERS.items():
        if with_peers and importlib.util.find_spec(module):
            for contender in forms(workload, problem):
                yield contender
                if (
                    contender.group is Group.PEER
                    and workload.task != "columns"
                    and workload.batch > 1
                ):
                    yield on_all_cores(contender)
