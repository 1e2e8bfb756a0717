"""One way to run a workload."""

import dataclasses
import enum
import importlib.util
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from benchmarks.workloads import Workload

Solve = Callable[[jax.Array, jax.Array], jax.Array]


class Group(enum.StrEnum):
    """The fastest contender of each group is reported."""

    OURS = "jax_sla"
    PEER = "peer"
    THREADED = "threaded peer"
    PLAIN = "plain JAX form"
    PARDISO = "Pardiso"
    PRIMME = "PRIMME"
    HYPRE = "hypre"
    DENSE = "dense"
    CUPY = "CuPy"
    STATIC = "static lengths"
    LOOP = "XLA loop"
    MEMCPY = "memcpy"
    THREADED_MEMCPY = "threaded memcpy"
    TORCH = "torch-sla"
    PYTORCH = "PyTorch"


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def torch_device() -> str | None:
    """PyTorch's name for JAX's default device, if it can use that. It calls AMD's `"cuda"` too."""
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    devices = {"cpu": "cpu", "gpu": "cuda" if torch.cuda.is_available() else None}
    return devices.get(jax.default_backend())


def finished(result: Any, device: str) -> Any:
    """`result`, once PyTorch has done all its work on the device."""
    if device != "cpu":
        importlib.import_module("torch").cuda.synchronize()
    return result


@dataclasses.dataclass
class Contender:
    """`run` is timed. It takes what `place` makes of values and `b`; `gather` reads its result."""

    library: str
    name: str
    run: Callable[..., Any]
    place: Callable[[Any, np.ndarray], tuple[Any, ...]]
    gather: Callable[[Any], Any] = np.asarray
    group: Group = Group.PEER
    steps: Callable[..., int] | None = None  # its iterations, on the arguments of its last run


def ours(name: str, run: Callable[..., Any], place: Any, gather: Any = np.asarray) -> Contender:
    return Contender("jax_sla", name, run, place, gather, Group.OURS)


@dataclasses.dataclass(frozen=True)
class Race:
    """`draw` gives new values and `b`. `check` takes those and an answer, and raises if it errs."""

    contenders: Iterable[Contender]  # ours first
    draw: Callable[[np.random.Generator], tuple[Any, np.ndarray]]
    check: Callable[[Any, np.ndarray, Any], None]
    work: Callable[[], float | None] = lambda: None  # the bytes or operations of one call


def compiled(solve: Solve, workload: Workload) -> Callable[..., Any]:
    if workload.task == "gradient":
        return jax.jit(jax.vmap(jax.grad(lambda values, b: (solve(values, b) ** 2).sum() / 2)))
    if workload.task == "columns" or workload.batch == 1:
        return jax.jit(lambda values, b: solve(values[0], b[0])[None])
    return jax.jit(jax.vmap(solve))


def on_device(values: np.ndarray, b: np.ndarray, dtype: str = "float64") -> tuple[jax.Array, ...]:
    return jax.numpy.array(values, dtype), jax.numpy.array(b, dtype)


def on_all_cores(serial: Contender) -> Contender:
    """A peer may run a batch on one thread, so give each core a share of it."""
    import threadpoolctl

    cores = core_count()
    pool, blas = ThreadPoolExecutor(cores), threadpoolctl.ThreadpoolController()

    def run(*shares: tuple[Any, ...]) -> list[Any]:
        with blas.limit(limits=1):
            return list(pool.map(lambda share: jax.block_until_ready(serial.run(*share)), shares))

    def place(values: np.ndarray, b: np.ndarray) -> tuple[Any, ...]:
        count = min(cores, len(b))
        return tuple(map(serial.place, np.array_split(values, count), np.array_split(b, count)))

    def gather(shares: list[Any]) -> Any:
        return jax.tree.map(lambda *parts: np.concatenate(parts), *map(serial.gather, shares))

    return Contender(serial.library, serial.name, run, place, gather, Group.THREADED)
