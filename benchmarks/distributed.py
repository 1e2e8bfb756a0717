"""One system in two processes, beside PETSc on two ranks.

Each contender is a pair of processes that run `distributed_ranks.py`, with one thread each. They
are handed their own rows and assemble the matrix before the clock starts. `JAX_SLA_PETSC` names the
folder of an environment that has `mpiexec`, and Python with petsc4py.
"""

import contextlib
import functools
import os
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contender import Contender, Group, Race
from benchmarks.problems import Problem, grid

RANKS, RTOL = 2, 1e-8
_SCRIPT = str(Path(__file__).with_name("distributed_ranks.py"))
_SECONDS_TO_START = 120
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NPROC"), "1")
_AS_ANY_USER = dict.fromkeys(("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), "1")

# These take a quarter of the time that its defaults do.
_HYPRE_3D = "-pc_hypre_boomeramg_coarsen_type HMIS -pc_hypre_boomeramg_interp_type ext+i"
_HYPRE_3D += " -pc_hypre_boomeramg_P_max 4 -pc_hypre_boomeramg_agg_nl 1"
# The forms in which PETSc is tried.
_JACOBI = {
    "Jacobi": "-pc_type jacobi",
    "Jacobi, 1 sum": "-pc_type jacobi -ksp_cg_single_reduction",
    "Jacobi, half": "-pc_type jacobi -mat_type sbaij",
}
_MULTIGRID = {
    "GAMG": "-pc_type gamg",
    "GAMG, MIS-2": "-pc_type gamg -pc_gamg_aggressive_square_graph false",
    "hypre": f"-pc_type hypre {_HYPRE_3D}",
}


class Ranks:
    """Processes that each answer one request at a time. They end when this object does."""

    def __init__(self, commands: list[list[str]], environment: dict[str, str]) -> None:
        cleanup = contextlib.ExitStack()
        weakref.finalize(self, cleanup.close)
        address = str(Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "socket"))
        with socket.create_server(address, family=socket.AF_UNIX) as server:
            server.settimeout(_SECONDS_TO_START)
            for command in commands:
                options: Any = {"env": os.environ | _ONE_THREAD | environment}
                process = subprocess.Popen(
                    [*command, address], stdout=subprocess.DEVNULL, **options
                )
                cleanup.enter_context(process)
            links = [
                cleanup.enter_context(Connection(server.accept()[0].detach())) for _ in range(RANKS)
            ]
        self._links = sorted(links, key=Connection.recv)

    def ask(self, name: str, arguments: Callable[[int], Any] = lambda rank: ()) -> list[Any]:
        for rank, link in enumerate(self._links):
            link.send((name, arguments(rank)))
        return [link.recv() for link in self._links]


def _our_ranks() -> Ranks:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    return Ranks([[sys.executable, _SCRIPT, coordinator, str(rank)] for rank in range(RANKS)], {})


def _petsc_ranks(folder: Path) -> Ranks:
    launcher = [str(folder / "bin/mpiexec"), "--bind-to", "core", "--mca", "btl", "self,sm"]
    return Ranks([[*launcher, "-n", str(RANKS), str(folder / "bin/python"), _SCRIPT]], _AS_ANY_USER)


def _contender(
    ranks: Ranks, problem: Problem, setting: tuple[str, bool], *names: str, group: Group
) -> Contender:
    def place(values: np.ndarray, b: np.ndarray) -> tuple[()]:
        matrix, block = problem.matrix(values).tocsr(), problem.n // RANKS

        def share(rank: int) -> tuple[Any, ...]:
            own = slice(rank * block, (rank + 1) * block)
            rows = matrix[own]
            return rows.indptr, rows.indices, rows.data, b[own], RTOL, *setting

        ranks.ask("assemble", share)
        return ()

    return Contender(
        names[0],
        names[1],
        lambda: ranks.ask("solve"),
        place,
        lambda _: np.concatenate(ranks.ask("solution")),
        group,
        lambda: ranks.ask("steps")[0],
    )


def race(side: int, preconditioner: str, keeps_structure: bool, with_peers: bool) -> Race:
    """Unless it `keeps_structure`, every call analyses the multigrid hierarchy again."""
    problem = grid(side, side, side)

    def contenders() -> Iterator[Contender]:
        setting = preconditioner, keeps_structure
        yield _contender(_our_ranks(), problem, setting, "jax_sla", "CG", group=Group.OURS)
        if with_peers and (folder := os.environ.get("JAX_SLA_PETSC")):
            ranks = _petsc_ranks(Path(folder))
            for name, options in (_MULTIGRID if preconditioner == "amg" else _JACOBI).items():
                group = Group.HYPRE if "hypre" in options else Group.PEER
                yield _contender(
                    ranks, problem, (options, keeps_structure), "PETSc", name, group=group
                )

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        values, b = problem.draw(rng, 1)
        return values[0], b[0]

    def check(values: np.ndarray, b: np.ndarray, x: np.ndarray) -> None:
        misfit = np.linalg.norm(b - problem.matrix(values) @ x) / np.linalg.norm(b)
        if not misfit <= 1.01 * RTOL:
            raise AssertionError(f"a residual of {misfit:.2g} misses the tolerance")

    return Race(contenders(), draw, check)


# Each takes `with_peers`.
DISTRIBUTED: dict[str, Callable[[bool], Race]] = {
    "jacobi": functools.partial(race, 100, "jacobi", False),
    "multigrid": functools.partial(race, 100, "amg", False),
    "multigrid-again": functools.partial(race, 100, "amg", True),
}
