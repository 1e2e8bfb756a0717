"""`python -m benchmarks` for a rehearsal: on NVIDIA's test doubles, with every workload shrunk."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import jax

from benchmarks import __main__ as command
from benchmarks import cudss_peer, measure, suites
from benchmarks.problems import grid
from tests.gpu.support import running_on


def small_sparse(workload):
    return dataclasses.replace(workload, problem=lambda: grid(4, 4), batch=2)


def small_thresholds(choice):
    workload = choice.workload
    if hasattr(workload, "problem"):
        return dataclasses.replace(choice, workload=small_sparse(workload))
    sizes = {"n": min(workload.n, 5), "batch": min(workload.batch, 2)}
    return dataclasses.replace(choice, workload=dataclasses.replace(workload, **sizes))


SHRINK = {
    "thresholds": small_thresholds,
    "gpu": lambda each: dataclasses.replace(each, tile=small_sparse(each.tile), copies=2),
    "attention": lambda each: dataclasses.replace(each, lengths=(9, 23), heads=2),
    "copy": lambda each: dataclasses.replace(each, entries=4, range_bytes=128),
}

if __name__ == "__main__":
    jax.config.update("jax_disable_most_optimizations", True)
    for name, shrink in SHRINK.items():
        workloads = suites.SUITES[name].workloads
        workloads.update({key: shrink(each) for key, each in workloads.items()})
    suites.is_on_cpu = lambda: False
    cudss_peer.open_library = lambda: None  # its double is no library that a peer could call
    measure._EXTRA_TIME = measure._PATIENCE = 0
    command._workers = lambda _: ThreadPoolExecutor(1)
    with running_on("cuda"):
        command.main()
