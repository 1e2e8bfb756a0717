"""Races among our own implementations on a GPU, on both sides of each threshold for `"auto"`."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax

import jax_sla as sla
from benchmarks.contender import Contender, Group, compiled, on_device
from benchmarks.dense_contenders import dense_contenders
from benchmarks.dense_workloads import DenseWorkload, Factorisation
from benchmarks.problems import Problem, band, grid
from benchmarks.sparse_contenders import our_solve
from benchmarks.workloads import Workload
from jax_sla._native import sparse_libraries
from jax_sla._native.backends import BACKENDS, default_platform


@dataclasses.dataclass(frozen=True)
class Choice:
    """A workload, and the implementations that race `"auto"` on it."""

    workload: Any
    rivals: tuple[str, ...] = ()


def sparse_rivals(choice: Choice, problem: Problem) -> Iterator[Contender]:
    """`"library"` stands for the vendor's, and is left out if that is not installed."""
    vendor = BACKENDS[default_platform()]
    for name in ("auto", *choice.rivals):
        if name == "library":
            if sparse_libraries.obstacle(vendor):
                continue
            name = "cudss" if vendor == "cuda" else "rocsolver"
        run = compiled(our_solve(choice.workload, problem, name)[1], choice.workload)
        group = Group.OURS if name == "auto" else Group.PEER
        yield Contender("jax_sla", name, run, on_device, group=group)


def dense_rivals(choice: Choice) -> Iterator[Contender]:
    """The batch as one call, and its members one by one."""
    ours = next(dense_contenders(choice.workload, with_peers=False))
    yield ours
    if choice.rivals:
        function = getattr(sla.dense, choice.workload.task)
        run = jax.jit(lambda *arrays: jax.lax.map(lambda member: function(*member), arrays))
        yield dataclasses.replace(ours, name=choice.rivals[0], run=run, group=Group.PEER)


def _on_grid(side: int, batch: int, **options: Any) -> Workload:
    return Workload(functools.partial(grid, side, side), batch, **options)


_BATCHED_FROM: dict[Factorisation, int] = {"solve": 17, "cholesky": 3, "qr": 65}

THRESHOLDS = {
    # GPU_DENSE_FROM_FILL. At these widths a factor is 24%, 44% and 75% full.
    **{
        f"fill-{width}": Choice(
            Workload(functools.partial(band, 128, width), 256), ("sparse", "dense")
        )
        for width in (16, 32, 64)
    },
    # LIBRARY_FROM_WORK, which a side of 160 reaches, and LIBRARY_TO_MEMBERS.
    **{
        f"library-{side}-{batch}": Choice(_on_grid(side, batch), ("sparse", "library"))
        for side, batch in [(80, 1), (200, 1), (200, 32), (200, 128)]
    },
    # The fused kernel's limits for a few systems and for many, at sides of 104 and 418.
    **{
        f"krylov-{side}-{batch}": Choice(_on_grid(side, batch, method="cg"), ("fused", "xla"))
        for side, batch in [(64, 1), (160, 1), (160, 16), (448, 64)]
    },
    # The least batches that go to NVIDIA's batched routines.
    **{
        f"dense-{task}-512": Choice(DenseWorkload(task, 512, batch), ("one by one",))
        for task, batch in _BATCHED_FROM.items()
    },
    # Our kernel for small matrices ends at order 64, and at 16 columns.
    **{
        f"dense-solve-{n}-{columns}": Choice(DenseWorkload("solve", n, 1024, columns=columns))
        for n, columns in [(64, 1), (65, 1), (64, 16), (64, 17)]
    },
}
