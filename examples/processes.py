"""Starts the processes of an example on CPUs, which communicate by gloo.

With no `--coordinator`, an example starts its workers on this host. To use several hosts, run it
once on each, with the same `--coordinator` and `--processes`, and its own `--process-id`.
"""

import argparse
import socket
import subprocess
import sys
import time

import jax


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--processes", type=int, default=2, help="on all hosts together")
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    parser.add_argument("--process-id", type=int, help="this one's, from 0")
    parser.add_argument("--timeout", type=int, default=120, help="seconds for all to join")


def join(parser: argparse.ArgumentParser, options: argparse.Namespace, split: str) -> None:
    """Returns only in a worker, once all have joined. They share out the option named `split`."""
    if min(options.processes, options.timeout) < 1:
        parser.error("--processes and --timeout must be at least 1")
    if (options.coordinator is None) != (options.process_id is None):
        parser.error("give both --coordinator and --process-id, or neither")
    if getattr(options, split) % options.processes:
        parser.error(f"--{split} must be a multiple of --processes")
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


def report(line: str) -> None:
    if jax.process_index() == 0:
        print(line, flush=True)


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
