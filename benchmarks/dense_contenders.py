"""`sla.dense`, `jnp.linalg` and PyTorch, all on the kind of device that is JAX's default."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

import jax_sla as sla
from benchmarks.contender import Contender, Group, core_count, finished, on_all_cores, torch_device
from benchmarks.dense_workloads import DenseWorkload


def _operands(workload: DenseWorkload, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, ...]:
    return (a, b) if workload.solves else (a,)


def _in_jax(workload: DenseWorkload, library: str, module: Any, **options: Any) -> Contender:
    def loss(a: jax.Array, b: jax.Array) -> jax.Array:
        return (module.solve(a, b) ** 2).sum() / 2

    def place(a: np.ndarray, b: np.ndarray) -> tuple[jax.Array, ...]:
        return tuple(map(jnp.array, _operands(workload, a, b)))

    function = jax.grad(loss) if workload.task == "gradient" else getattr(module, workload.task)
    run = jax.jit(functools.partial(function, **options))
    return Contender(library, workload.task, run, place, jax.device_get)


def _in_torch(workload: DenseWorkload, device: str, threads: int | None) -> Contender:
    """The `_ex` functions skip a check of `info` that would wait for the device."""
    import torch

    def gradient(a: Any, b: Any) -> Any:
        x = torch.linalg.solve_ex(a.requires_grad_(), b)[0]
        return torch.autograd.grad(x, a, x.detach())[0]

    functions: dict[str, Callable[..., Any]] = {
        "solve": lambda a, b: torch.linalg.solve_ex(a, b)[0],
        "cholesky": lambda a: torch.linalg.cholesky_ex(a)[0],
        "inv": lambda a: torch.linalg.inv_ex(a)[0],
        "qr": lambda a: tuple(torch.linalg.qr(a)),
        "gradient": gradient,
        "solve_triangular": lambda a, b: torch.linalg.solve_triangular(a, b, upper=False),
    }

    def place(a: np.ndarray, b: np.ndarray) -> tuple[Any, ...]:
        if threads:
            torch.set_num_threads(threads)
        tensors = (torch.tensor(x, device=device) for x in _operands(workload, a, b))
        return finished(tuple(tensors), device)

    def run(*operands: Any) -> Any:
        return finished(functions[workload.task](*operands), device)

    def gather(result: Any) -> Any:
        return jax.tree.map(lambda tensor: tensor.numpy(force=True), result)

    return Contender("PyTorch", workload.task, run, place, gather, Group.PYTORCH)


def dense_contenders(workload: DenseWorkload, with_peers: bool) -> Iterator[Contender]:
    """Ours first."""
    is_triangular = workload.task == "solve_triangular"
    options = {"lower": True} if is_triangular else {}
    ours = _in_jax(workload, "jax_sla", sla.dense, **options)
    yield dataclasses.replace(ours, name=f"batch {workload.batch}", group=Group.OURS)
    if not with_peers:
        return
    can_split = jax.default_backend() == "cpu" and workload.batch > 1
    if workload.task == "cholesky":
        options["symmetrize_input"] = False
    library, module = (
        ("jax.scipy", jax.scipy.linalg) if is_triangular else ("jnp.linalg", jnp.linalg)
    )
    yield (peer := _in_jax(workload, library, module, **options))
    if can_split:
        yield on_all_cores(peer)
    if device := torch_device():
        # Once its threads have been set, PyTorch hangs in MKL on a batch of large LUs.
        would_hang = workload.n > 128 and workload.task in ("solve", "inv", "gradient")
        yield _in_torch(workload, device, None if would_hang else core_count())
        if can_split and not would_hang:
            split = on_all_cores(_in_torch(workload, device, 1))
            yield dataclasses.replace(split, name=f"{split.name}, threaded", group=Group.PYTORCH)
