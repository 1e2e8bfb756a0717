"""The one table from which every dense routine takes its implementation."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jax_sla._dense import routines
from jax_sla._dense.column_order import in_column_order, takes_columns
from jax_sla._dense.composed import cholesky, determinant, inverse, least_squares, orthogonal, solve
from jax_sla._dense.portable import cholesky as portable_cholesky
from jax_sla._dense.portable import indefinite, lu, qr, triangular
from jax_sla._dense.routine import Routine, on_flat_arrays
from jax_sla._dense.vendor import fused, library
from jax_sla._native.backends import GPUS
from jax_sla._native.explicit_split import Rule
from jax_sla._native.extension import cpu
from jax_sla._native.ffi_lowering import CpuHandler
from jax_sla._native.implementation import Call, Implementation, lower_by_choice
from jax_sla._native.jax_lowering import jax_rule

_ROUTINES = {name: each for name, each in vars(routines).items() if isinstance(each, Routine)}


class _CpuKernels(CpuHandler[Call]):
    _handlers = frozenset(cpu.handlers())

    def obstacle(self, call: Call) -> str | None:
        return None if call.primitive.name in self._handlers else "it lacks this routine"

    def attributes(self, call: Call) -> dict[str, Any]:
        options = dict(call.params)
        shapes = options.pop("shapes")
        # The matrix comes first, or else it follows a right-hand side.
        rows, columns = shapes[call.primitive.vectors < len(shapes)]
        given = {"rows": rows, "columns": columns, **options}
        if call.primitive in (routines.solve.primitive, routines.solve_triangular.primitive):
            given["by_columns"] = self._takes_columns(call)
        return {key: x if isinstance(x, bool) else np.int64(x) for key, x in given.items()}

    def lowering(self, call: Call) -> Rule:
        rule = super().lowering(call)
        return in_column_order(rule) if self._takes_columns(call) else rule

    def _takes_columns(self, call: Call) -> bool:
        return takes_columns(call, bool(call.params.get("by_columns")))


class _Functions(Implementation[Call]):
    """JAX functions, each with the name and the signature of a routine. They may call others.

    Their operands have equally many batch axes, and their results have those of the first. Those
    that are for some back ends only get the back end as a first argument.
    """

    def __init__(
        self, name: str, backends: Sequence[str] | None, *functions: Callable[..., list[jax.Array]]
    ) -> None:
        self.name, self.backends = name, backends
        self._functions = {_ROUTINES[each.__name__].primitive: each for each in functions}

    def obstacle(self, call: Call) -> str | None:
        return None if call.primitive in self._functions else "it lacks this routine"

    def lowering(self, call: Call) -> Rule:
        first = [call.backend] if self.backends else []
        rule = jax_rule(on_flat_arrays(functools.partial(self._functions[call.primitive], *first)))
        return lambda *operands, by_columns=False, **options: rule(*operands, **options)


class _LuWithoutRocsolver(Implementation[Call]):
    """JAX's own LU calls rocSOLVER's getrf, which has a race in some versions."""

    name = "portable"

    def obstacle(self, call: Call) -> str | None:
        is_needed = call.platform == "rocm" and call.primitive is routines.getrf.primitive
        return None if is_needed else "it is only for getrf on AMD"

    def lowering(self, call: Call) -> Rule:
        return jax_rule(on_flat_arrays(lu.getrf_by_columns))


IMPLEMENTATIONS: list[Implementation[Call]] = [
    _CpuKernels(),
    _Functions("fused", GPUS, fused.solve, fused.inv, fused.cholesky),
    _Functions(
        "library",
        GPUS,
        *(library.getrf, library.getrs, library.getri, library.potrf, library.potrs),
        *(library.trtrs, library.geqrf, library.orgqr, library.ormqr),
    ),
    _Functions("library", ["rocm"], library.gerqf),
    _Functions(
        "composed",
        None,
        *(solve.solve, solve.solve_triangular, solve.factor),
        *(inverse.inv, cholesky.cholesky, determinant.slogdet),
        *(orthogonal.qr, orthogonal.rq, least_squares.tall_factor, least_squares.tall_condition),
    ),
    _LuWithoutRocsolver(),
    _Functions(
        "portable",
        None,
        *(lu.getrf, lu.getrs, lu.getri, portable_cholesky.potrf, portable_cholesky.potrs),
        *(triangular.trtrs, indefinite.hetrf, indefinite.hetrs),
        *(qr.geqrf, qr.gerqf, qr.orgqr, qr.ormqr, qr.ormrq),
    ),
]

for _routine in _ROUTINES.values():
    lower_by_choice(_routine.primitive, IMPLEMENTATIONS)
