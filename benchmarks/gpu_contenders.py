"""Ours, `jax.scipy`, dense `jnp.linalg`, CuPy and cuDSS, on a GPU's sparse workloads."""

import dataclasses
import functools
import importlib.util
import inspect
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import cudss_peer, krylov_peers
from benchmarks.contender import Contender, Group, on_device
from benchmarks.gpu_workloads import GpuWorkload
from benchmarks.problems import Problem
from benchmarks.sparse_contenders import contenders
from benchmarks.workloads import KRYLOV_RTOL

# Past these a peer takes many seconds for each call.
_MOST_DENSE_WORK, _MOST_UNKNOWNS_FOR_QR = 2**43, 2**18
_DENSE_ENTRIES_AT_ONCE = 2**28


def gpu_contenders(
    workload: GpuWorkload, problem: Problem, with_peers: bool
) -> Iterator[Contender]:
    found = list(contenders(workload.tile, problem, with_peers=False))
    if with_peers:
        found += _dense(workload, problem)
        if workload.tile.is_krylov:
            found += krylov_peers.PEERS["jax"](workload.tile, problem)
        elif library := cudss_peer.open_library():
            found.append(cudss_peer.contender(library, problem, workload.batch))
        if importlib.util.find_spec("cupy"):
            found += _cupy(workload, problem)
    return (_tiled(contender, workload.copies) for contender in found)


def _tiled(contender: Contender, copies: int) -> Contender:
    def place(values: np.ndarray, b: np.ndarray) -> tuple[Any, ...]:
        return tuple(jnp.tile(each, (copies, 1)) for each in contender.place(values, b))

    def gather(result: Any) -> np.ndarray:
        """The last tile, or NaN where another differs from it."""
        tiles = jnp.from_dlpack(result).reshape(copies, -1, result.shape[-1])
        agrees = abs(tiles - tiles[-1]).max(0) <= 100 * KRYLOV_RTOL * abs(tiles[-1]).max()
        return np.asarray(jnp.where(agrees, tiles[-1], jnp.nan))

    return dataclasses.replace(contender, place=place, gather=gather)


def _dense(workload: GpuWorkload, problem: Problem) -> Iterator[Contender]:
    n = problem.n
    if workload.batch * n**3 > _MOST_DENSE_WORK:
        return

    def by_cholesky(a: Any, b: Any) -> Any:
        return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(a, symmetrize_input=False), True), b)

    def run(values: Any, b: Any, solve: Any) -> Any:
        def one(pair: Any) -> Any:
            return solve(jnp.zeros((n, n)).at[problem.row, problem.col].set(pair[0]), pair[1])

        return jax.lax.map(one, (values, b), batch_size=max(1, _DENSE_ENTRIES_AT_ONCE // n**2))

    forms = {"solve": jnp.linalg.solve} | (
        {"cholesky": by_cholesky} if problem.positive_definite else {}
    )
    for name, solve in forms.items():
        compiled = jax.jit(functools.partial(run, solve=solve))
        yield Contender("jnp.linalg", name, compiled, on_device, group=Group.DENSE)


def _cupy(workload: GpuWorkload, problem: Problem) -> Iterator[Contender]:
    """It has no batches, so it gets one block-diagonal matrix."""
    import cupy
    from cupyx.scipy import sparse
    from cupyx.scipy.sparse import linalg

    batch, n, nnz = workload.batch, problem.n, len(problem.row)
    if not workload.tile.is_krylov and batch * n > _MOST_UNKNOWNS_FOR_QR:
        return
    members = cupy.arange(batch, dtype="int32")[:, None]
    starts = cupy.asarray(np.searchsorted(problem.row, np.arange(n)).astype("int32"))
    start = cupy.concatenate(
        [(starts + nnz * members).ravel(), cupy.asarray([batch * nnz], "int32")]
    )
    column = (cupy.asarray(problem.col) + n * members).ravel()
    on_diagonal = cupy.asarray(np.flatnonzero(problem.row == problem.col))
    name = {"cg": "cg", "bicgstab": "gmres"}.get(str(workload.tile.method), "spsolve")
    solver = getattr(linalg, name)

    def run(values: Any, b: Any) -> Any:
        values, b = cupy.from_dlpack(values), cupy.from_dlpack(b)
        matrix = sparse.csr_matrix((values.ravel(), column, start), shape=(batch * n,) * 2)
        if name == "spsolve":
            x = solver(matrix, b.ravel())
        else:
            inverse = (1 / values[:, on_diagonal]).ravel()
            jacobi = linalg.LinearOperator(matrix.shape, lambda r: inverse * r, dtype=b.dtype)
            # One tolerance on the whole batch, which is the loosest that could serve each member.
            key = "rtol" if "rtol" in inspect.signature(solver).parameters else "tol"
            x = solver(matrix, b.ravel(), M=jacobi, **{key: KRYLOV_RTOL})[0]
        cupy.cuda.Device().synchronize()
        return x.reshape(batch, n)

    yield Contender("CuPy", name, run, on_device, group=Group.CUPY)
