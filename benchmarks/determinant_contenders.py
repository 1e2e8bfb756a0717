"""The log-determinant and its gradient, by our factor and by sparsax."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import jax_sla as sla
from benchmarks.contender import Contender, Group, on_all_cores, on_device
from benchmarks.direct_peers import on_whole_pattern
from benchmarks.problems import Problem
from benchmarks.workloads import Workload


def _compiled(log_size: Callable[[jax.Array], Any], workload: Workload) -> Callable[..., Any]:
    one = jax.grad(log_size) if workload.task == "logdet-gradient" else log_size
    if workload.batch == 1:
        return jax.jit(lambda values, _: one(values[0])[None])
    return jax.jit(lambda values, _: jax.vmap(one)(values))


def _sparsax(workload: Workload, problem: Problem) -> Iterator[Contender]:
    import sparsax

    if not problem.positive_definite:
        if workload.task == "logdet":  # these have no derivative
            for name, function in (("KLU", sparsax.lu_logdet), ("UMFPACK", sparsax.umf_logdet)):
                log_size = functools.partial(function, problem.row, problem.col, n=problem.n)
                yield Contender("sparsax", name, _compiled(log_size, workload), on_device)
        return
    upper = problem.row <= problem.col
    log_size = functools.partial(
        sparsax.logdet, problem.row[upper], problem.col[upper], n=problem.n
    )

    def gather(result: Any) -> np.ndarray:
        return np.asarray(result) if result.ndim == 1 else on_whole_pattern(result, upper)

    run = _compiled(log_size, workload)
    yield Contender("sparsax", "CHOLMOD", run, lambda v, b: on_device(v[:, upper], b), gather)


def determinant_contenders(
    workload: Workload, problem: Problem, with_peers: bool
) -> Iterator[Contender]:
    pattern = sla.Pattern(problem.row, problem.col, (problem.n, problem.n))
    method = "cholesky" if problem.positive_definite else "lu"

    def log_size(values: jax.Array) -> jax.Array:
        return sla.factor(sla.SparseMatrix(pattern, values), method).slogdet()[1]

    yield Contender("jax_sla", method, _compiled(log_size, workload), on_device, group=Group.OURS)
    if with_peers and importlib.util.find_spec("sparsax"):
        for contender in _sparsax(workload, problem):
            yield contender
            if workload.batch > 1:
                yield on_all_cores(contender)
