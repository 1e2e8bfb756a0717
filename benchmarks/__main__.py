"""Times jax_sla and each installed peer in one run, and checks every answer."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import report
from benchmarks.measure import measure
from benchmarks.problems import UnavailableError
from benchmarks.workloads import SUITES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="?", default="direct", choices=SUITES)
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD", help="run just these")
    parser.add_argument("--repeats", type=int, default=15, help="timed calls of each contender")
    parser.add_argument("--no-peers", action="store_true", help="time jax_sla alone")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every timing")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save a bar chart")
    options = parser.parse_args()
    known = list(SUITES[options.suite])
    if unknown := set(options.only or ()) - set(known):
        parser.error(f"unknown workload {', '.join(sorted(unknown))}; use {', '.join(known)}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")

    print(", ".join(f"{key} {value}" for key, value in report.machine().items()))
    print(report.header(options.suite))
    results: report.Results = {}
    for name in options.only or known:
        # A process each, so that no workload inherits another's memory or caches.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            job = process.submit(
                measure, options.suite, name, options.repeats, not options.no_peers
            )
            try:
                results[name] = job.result()
            except UnavailableError as reason:
                print(f"{name:<11} skipped: {reason}")
                continue
        print(report.table_row(options.suite, name, results[name]), flush=True)
    if options.json:
        report.write_json(results, options.json)
    if options.plot:
        report.write_plot(results, options.plot)


if __name__ == "__main__":
    main()
