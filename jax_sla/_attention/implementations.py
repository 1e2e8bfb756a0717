"""Chooses what runs the passes, once the platform is known."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax

from jax_sla._attention import blockwise, kernel_configs, passes, triton
from jax_sla._attention.passes import Pass
from jax_sla._attention.problem import Problem, Stored
from jax_sla._attention.tiles import Spans

IMPLEMENTATIONS = "auto", "pallas", "pallas_interpret", "xla"


class Runner(NamedTuple):
    run: Callable[[Problem, Pass, Stored, Spans], Stored]
    backward: tuple[Pass, ...]


def choose_runner(problem: Problem, platform: str | None, is_only_platform: bool) -> Runner:
    """A named implementation runs or is refused; only `"auto"` has a choice."""
    name, loops = problem.implementation, functools.partial(blockwise.run, platform=platform)
    in_xla = Runner(loops, (passes.BACKWARD_AT_ONCE, passes.NAN_FOR_INVALID_KEYS))
    if name == "xla":
        return in_xla
    interpret = name == "pallas_interpret"
    obstacle = None if interpret else device_obstacle(platform, is_only_platform)
    if obstacle := obstacle or _kernel_obstacle(problem):
        if name == "auto":
            return in_xla
        raise ValueError(f"implementation is {name!r}, but {obstacle}; use 'auto' or 'xla'")

    from jax_sla._attention import kernels

    def in_pallas(problem: Problem, step: Pass, stored: Stored, spans: Spans) -> Stored:
        is_roomy = platform == "cuda" and nvidia_generation() in (9, 10)
        config = kernel_configs.choose_config(problem, step, is_roomy)
        return kernels.run(problem, step, stored, spans, config, interpret)

    return Runner(in_pallas, (passes.BACKWARD_QUERIES, passes.BACKWARD_KEYS))


def nvidia_generation() -> int | None:
    """The major compute capability of this process's GPU, if it has one."""
    try:
        device = jax.local_devices(backend="cuda")[0]
    except RuntimeError:
        return None
    return int(device.compute_capability.partition(".")[0])


def device_obstacle(platform: str | None, is_only_platform: bool = True) -> str | None:
    if platform not in ("cuda", "rocm"):
        return "the kernels need a GPU, or else 'pallas_interpret'"
    if not is_only_platform:
        return "Pallas lowers for one platform at a time"
    if platform == "cuda" and (nvidia_generation() or 8) < 8:
        return "Triton needs compute capability 8.0"
    return triton.obstacle()


def _kernel_obstacle(problem: Problem) -> str | None:
    if problem.dtype.itemsize > 4:
        return f"the kernels do not take {problem.dtype}"
    if problem.head_dim > kernel_configs.MAX_HEAD_DIM:
        return f"the head size is {problem.head_dim}, over {kernel_configs.MAX_HEAD_DIM}"
    return None
