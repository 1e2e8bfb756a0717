"""cuDSS itself on a uniform batch: it factors and solves on a kept analysis, and checks nothing."""

import ctypes
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.contender import Contender, on_device
from benchmarks.problems import Problem
from jax_sla._native import gpu, sparse_libraries

_INT32, _FLOAT64, _SPD, _LOWER = 10, 1, 3, 1
_ANALYSIS, _FACTORISATION, _SOLVE = 3, 4, 1008
_BATCH_SIZE = 18


def open_library() -> Any:
    """The cuDSS that jax_sla would use, or None."""
    if sparse_libraries.obstacle("cuda"):
        return None
    with open("/proc/self/maps") as loaded:
        return ctypes.CDLL(next(line.split()[-1] for line in loaded if "/libcudss.so" in line))


def contender(library: Any, problem: Problem, batch: int) -> Contender:
    def call(name: str, *arguments: Any) -> None:
        if status := getattr(library, f"cudss{name}")(*arguments):
            raise RuntimeError(f"cudss{name} failed with status {status}")

    def created(name: str, *arguments: Any, before: tuple[Any, ...] = ()) -> ctypes.c_void_p:
        made = ctypes.c_void_p()
        call(name, *before, ctypes.byref(made), *arguments)
        return made

    def address(array: jax.Array) -> ctypes.c_void_p:
        return ctypes.c_void_p(array.block_until_ready().unsafe_buffer_pointer())

    handle, config = created("Create"), created("ConfigCreate")
    data = created("DataCreate", before=(handle,))
    call("ConfigSet", config, _BATCH_SIZE, ctypes.byref(ctypes.c_int(batch)), ctypes.c_size_t(4))

    kept = (problem.row >= problem.col) | (not problem.positive_definite)
    start = jnp.asarray(np.searchsorted(problem.row[kept], np.arange(problem.n + 1)), "int32")
    column, x = jnp.asarray(problem.col[kept], "int32"), jnp.zeros((batch, problem.n))
    n, nnz, one = map(ctypes.c_int64, (problem.n, len(column), 1))
    types = _INT32, _INT32, _FLOAT64
    kind = (_SPD, _LOWER) if problem.positive_definite else (0, 0)
    phases = [_ANALYSIS, _FACTORISATION, _SOLVE]
    runtime = ctypes.CDLL(gpu.installed("cuda")[0].libraries[0])

    def run(values: jax.Array, b: jax.Array) -> jax.Array:
        arrays = address(start), None, address(column), address(values)
        matrices = [created("MatrixCreateCsr", n, n, nnz, *arrays, *types, *kind, 0)]
        matrices += [
            created("MatrixCreateDn", n, one, n, address(each), _FLOAT64, 0) for each in (x, b)
        ]
        for phase in phases:
            call("Execute", handle, phase, config, data, *matrices)
        phases[:] = _FACTORISATION, _SOLVE
        runtime.cudaDeviceSynchronize()
        for matrix in matrices:
            call("MatrixDestroy", matrix)
        return x

    return Contender("cuDSS", "uniform batch", run, lambda v, b: on_device(v[:, kept], b))
