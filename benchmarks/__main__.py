"""Times jax_sla and each installed peer in one run, and checks every answer."""

import argparse
import fnmatch
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax

from benchmarks import report
from benchmarks.measure import measure
from benchmarks.problems import UnavailableError
from benchmarks.suites import SUITES, Suite


def _workers(suite: Suite) -> ProcessPoolExecutor:
    """A process for each workload, so that none inherits another's memory or caches.

    A GPU takes seconds to start, so there one process serves them all.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.measure", *suite.slow_imports])
    tasks = 1 if jax.default_backend() == "cpu" else None
    return ProcessPoolExecutor(1, context, max_tasks_per_child=tasks)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="?", default="direct", choices=SUITES)
    parser.add_argument(
        "--only", nargs="+", metavar="WORKLOAD", help="names, or patterns like 'solve-*'"
    )
    parser.add_argument("--repeats", type=int, help="timed calls of each contender")
    parser.add_argument("--no-peers", action="store_true", help="time jax_sla alone")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every timing")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save a chart of the ratios")
    options = parser.parse_args()
    suite = SUITES[options.suite]
    matches = {each: fnmatch.filter(suite.workloads, each) for each in options.only or ["*"]}
    if unknown := [pattern for pattern, names in matches.items() if not names]:
        parser.error(f"unknown workload {', '.join(unknown)}; use {', '.join(suite.workloads)}")
    repeats = suite.repeats if options.repeats is None else options.repeats
    if repeats < 1:
        parser.error("--repeats must be at least 1")

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peers share a GPU
    print(", ".join(f"{key} {value}" for key, value in report.machine().items()))
    print(report.header(options.suite))
    results: report.Results = {}
    with _workers(suite) as workers:
        for name in dict.fromkeys(name for names in matches.values() for name in names):
            job = workers.submit(measure, options.suite, name, repeats, not options.no_peers)
            try:
                results[name] = job.result()
            except UnavailableError as reason:
                print(f"{name:<{report.NAME_WIDTH}} skipped: {reason}")
                continue
            print(report.table_row(options.suite, name, results[name]), flush=True)
            if options.json:  # after each workload, in case the run is cut short
                report.write_json(results, options.json)
    if options.plot:
        report.write_plot(options.suite, results, options.plot)


if __name__ == "__main__":
    main()
