"""One process of a contender in `distributed.py`, which sends it requests.

PETSc has an environment of its own, so each class imports its library when it starts.
"""

import contextlib
import os
import sys
from multiprocessing.connection import Client
from typing import Any

import numpy as np


class Ours:
    def __init__(self, coordinator: str, rank: str) -> None:
        if hasattr(os, "SCHED_BATCH"):
            # One core, as MPI gives a rank. Without preemption, gloo's thread does not spin on it.
            cores = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, [cores[int(rank) % len(cores)]])
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        import jax

        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_platforms", "cpu")
        self.rank = int(rank)
        options: Any = {
            "cluster_detection_method": "deactivate",
            "coordinator_bind_address": coordinator,
        }
        jax.distributed.initialize(coordinator, 2, self.rank, **options)
        self._mesh = jax.make_mesh((2,), ("rows",))

    def assemble(
        self, start: Any, col: Any, values: Any, b: Any, rtol: float, kind: str, keeps: bool
    ) -> None:
        import jax

        import jax_sla as sla

        n = 2 * len(b)
        row = np.repeat(sla.local_rows(n, self._mesh, "rows"), np.diff(start))
        self._matrix = sla.distribute_local(row, col, values, (n, n), self._mesh, "rows")
        sharding = jax.NamedSharding(self._mesh, jax.P("rows"))
        self._b = jax.make_array_from_process_local_data(sharding, b)
        self._method = sla.CG(rtol=rtol, preconditioner=kind)
        if not keeps:
            self._matrix._layout._kept.clear()

    def solve(self) -> None:
        import jax_sla as sla

        self._x, self._info = sla.solve(self._matrix, self._b, self._method, return_info=True)
        self._x.block_until_ready()

    def solution(self) -> np.ndarray:
        return np.asarray(self._x.addressable_data(0))

    def steps(self) -> int:
        return int(self._info.iterations)


class Petsc:
    def __init__(self) -> None:
        from petsc4py import PETSc

        self._petsc, self.rank = PETSc, PETSc.COMM_WORLD.rank
        self._made: dict[str, Any] = {}

    def assemble(
        self, start: Any, col: Any, values: Any, b: Any, rtol: float, options: str, keeps: bool
    ) -> None:
        petsc, sizes = self._petsc, (len(b), 2 * len(b))
        if keeps and options in self._made:
            self._solver = self._made[options]
            matrix = self._solver.getOperators()[0]
            matrix.setValuesCSR(start, col, values)
            matrix.assemble()
        else:
            matrix = petsc.Mat().createAIJ((sizes, sizes), csr=(start, col, values))
            self._solver = self._made[options if keeps else ""] = self._new_solver(
                matrix, rtol, options
            )
        self._x, self._b = matrix.createVecs()
        self._b.array[:] = b
        petsc.garbage_cleanup()

    def _new_solver(self, matrix: Any, rtol: float, options: str) -> Any:
        petsc, settings = self._petsc, self._petsc.Options()
        settings.clear()
        settings.insertString(
            f"-ksp_type cg -ksp_norm_type unpreconditioned -ksp_rtol {rtol} {options}"
        )
        matrix.setOption(petsc.Mat.Option.SPD, True)
        solver = petsc.KSP().create()
        solver.setOperators(matrix.convert(settings.getString("mat_type", "aij")))
        solver.setFromOptions()
        return solver

    def solve(self) -> None:
        self._solver.solve(self._b, self._x)

    def solution(self) -> np.ndarray:
        return self._x.array

    def steps(self) -> int:
        return self._solver.its


def main(*arguments: str) -> None:
    rank = Ours(*arguments[:-1]) if arguments[:-1] else Petsc()
    with Client(arguments[-1]) as link, contextlib.suppress(EOFError):
        link.send(rank.rank)
        while True:
            name, given = link.recv()
            link.send(getattr(rank, name)(*given))


if __name__ == "__main__":
    main(*sys.argv[1:])
