"""Fits one conductivity to a sweep of experiments that is spread over several processes.

In each experiment a plate is cooled at its own rate: `-k laplace(u) + rate u = source`. The rates
are sharded over all devices and `k` is shared, so each device solves its own systems, and only the
misfit and its derivative in `k` are summed between them.

With no `--coordinator`, this starts its workers on this host. To use several hosts, run it once on
each, with the same `--coordinator` and `--processes`, and its own `--process-id`.
"""

import argparse
import socket
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.sharding import PartitionSpec

import jax_sla as sla

TRUE_CONDUCTIVITY, FIRST_GUESS = 0.7, 2.0


def discretise(side: int) -> tuple[sla.SparseMatrix, sla.SparseMatrix]:
    """Diffusion and the identity, on the unit square with cold edges."""
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    diffusion = (side + 1) ** 2 * scipy.sparse.kronsum(line, line)
    return sla.as_sparse(diffusion), sla.as_sparse(scipy.sparse.eye_array(side**2))


def fit(side: int, members: int, steps: int) -> None:
    """Every process runs this, and it is the same for any number of them."""
    diffusion, identity = discretise(side)

    def log_mean_temperature(log_k: jax.Array, rate: jax.Array) -> jax.Array:
        A = jnp.exp(log_k) * diffusion + rate * identity
        return jnp.log(sla.solve(A, jnp.ones(side**2), "cholesky").mean())

    sweep = jax.jit(jax.vmap(log_mean_temperature, (None, 0)))

    @jax.jit
    @jax.value_and_grad
    def misfit(log_k: jax.Array, rates: jax.Array, measured: jax.Array) -> jax.Array:
        return ((sweep(log_k, rates) - measured) ** 2).mean()

    def report(line: str) -> None:
        if jax.process_index() == 0:
            print(line, flush=True)

    mesh = jax.make_mesh((jax.device_count(),), ("members",))
    with jax.set_mesh(mesh):
        # Each process hands over only the parts that its own devices hold.
        all_rates = np.geomspace(0.1, 100, members)
        sharding = jax.NamedSharding(mesh, PartitionSpec("members"))
        rates = jax.make_array_from_callback((members,), sharding, lambda part: all_rates[part])
        held = sum(shard.data.size for shard in rates.addressable_shards)
        report(f"process 0 of {jax.process_count()} holds {held} of {members} members")

        measured = sweep(np.log(TRUE_CONDUCTIVITY), rates)
        log_k = np.log(FIRST_GUESS)
        for step in range(steps):
            value, slope = map(float, misfit(log_k, rates, measured))
            report(f"step {step}: k {np.exp(log_k):.12f}, misfit {value:.12e}, slope {slope:.12e}")
            log_k -= 0.7 * slope
    report(f"fitted k = {np.exp(log_k):.4f}; the true one is {TRUE_CONDUCTIVITY}")


def start_workers(count: int) -> int:
    """Runs this script in so many processes. If one fails, it ends the others, which would wait."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, *sys.argv, "--coordinator", coordinator, "--process-id"]
    workers: list[subprocess.Popen[bytes]] = []
    try:
        workers.extend(subprocess.Popen([*command, str(index)]) for index in range(count))
        while None in (codes := [worker.poll() for worker in workers]) and not any(codes):
            time.sleep(0.05)
        return int(any(codes))
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=32, help="grid points along an edge")
    parser.add_argument("--members", type=int, default=256, help="cooling rates")
    parser.add_argument("--steps", type=int, default=12, help="of gradient descent")
    parser.add_argument("--processes", type=int, default=2, help="on all hosts together")
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    parser.add_argument("--process-id", type=int, help="this one's, from 0")
    parser.add_argument("--timeout", type=int, default=120, help="seconds for all to join")
    options = parser.parse_args()
    if min(options.side, options.members, options.processes, options.timeout) < 1:
        parser.error("--side, --members, --processes and --timeout must be at least 1")
    if (options.coordinator is None) != (options.process_id is None):
        parser.error("give both --coordinator and --process-id, or neither")
    if options.members % options.processes:
        parser.error("--members must be a multiple of --processes")
    if options.coordinator is None:
        sys.exit(start_workers(options.processes))
    if not 0 <= options.process_id < options.processes:
        parser.error("--process-id must be at least 0, and less than --processes")

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 1)  # a solve already uses all the cores of a process
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    is_local = options.coordinator.startswith("127.")
    jax.distributed.initialize(
        options.coordinator,
        options.processes,
        options.process_id,
        cluster_detection_method="deactivate",
        initialization_timeout=options.timeout,
        coordinator_bind_address=options.coordinator if is_local else None,  # or every interface
    )
    fit(options.side, options.members, options.steps)


if __name__ == "__main__":
    main()
