"""Which back end serves each platform."""

import functools
from collections.abc import Callable
from typing import Any

from jax.extend.core import Primitive
from jax.interpreters import mlir

from jax_sla._native.extension import cpu
from jax_sla._native.gpu import OBSTACLES

# A GPU's own back end has the name of its platform.
NATIVE, PORTABLE = "native", "portable"
# Read when a program is lowered. Other platforms get the portable back end.
BACKENDS = {
    "cpu": NATIVE,
    **{platform: PORTABLE if obstacle else platform for platform, obstacle in OBSTACLES.items()},
}


def lower_by_backend(primitive: Primitive, rule: Callable[..., Any]) -> None:
    """Lowers `primitive` by `rule(backend, ctx, *operands, **params)`, on every platform."""

    def lower(platform: str | None, *arguments: Any, **params: Any) -> Any:
        cpu.listen_for_ctrl_c()  # here Python's lock is held, and a handler must wait for it
        return rule(BACKENDS.get(platform or "", PORTABLE), *arguments, **params)

    for platform in (None, *BACKENDS):
        mlir.register_lowering(primitive, functools.partial(lower, platform), platform=platform)
