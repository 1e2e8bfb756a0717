"""Runs stages of the check. Each writes STAGE.log and STAGE.json, and ends within 8 minutes."""

import argparse
import fnmatch
import json
import os
import signal
import sys
import tempfile
from pathlib import Path

from jax_sla._native.gpu import OBSTACLES
from tests.gpu import doubles
from tests.gpu_check.jobs import run_jobs
from tests.gpu_check.stages import Stages

STAGES = "smoke", "tests", "benchmarks"
_SECONDS = 460  # which leaves time to install the kit
_MOST_AT_ONCE = 14  # each process holds memory on the GPU


def run_stage(name, jobs, at_once, seconds, logs, scratch):
    """Returns whether all passed. The files are kept up to date, in case the machine is lost."""

    def save():
        fields = "outcome", "seconds"
        results = {job.name: {field: getattr(job, field) for field in fields} for job in jobs}
        for job in jobs:
            if (timings := scratch / job.name).is_file():
                results[job.name]["timings"] = json.loads(timings.read_text())
        (logs / f"{name}.json").write_text(json.dumps(results, indent=1) + "\n")

    def on_end(job):
        line = f"{job.name}: {job.outcome}, {job.seconds:.0f} s"
        print(line, flush=True)
        print(f"== {line}\n{job.output}", file=log, flush=True)
        save()

    with (logs / f"{name}.log").open("w") as log:
        save()
        run_jobs(jobs, at_once, seconds, on_end)
    left = [f"{job.name} ({job.outcome})" for job in jobs if job.outcome != "passed"]
    print(f"== {name}: {len(jobs) - len(left)} of {len(jobs)} passed.", *left, sep="\n  ")
    return not left


def main():
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("stage", nargs="?", choices=STAGES, help="by default, all in turn")
    parser.add_argument("--logs", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="JOB", help="names or patterns")
    parser.add_argument("--rehearse", action="store_true", help="on the test doubles, with no GPU")
    options = parser.parse_args()
    if not options.rehearse and all(OBSTACLES.values()):
        parser.error("no GPU extension is loaded.\n" + "\n".join(OBSTACLES.values()))

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the jobs are killed too
    os.environ |= {"PYTHONUNBUFFERED": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    os.environ |= {"OPENBLAS_NUM_THREADS": "1"}
    workers, seconds = min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE), _SECONDS
    if options.rehearse:
        doubles.load("cuda")  # builds them, so that no job has to
        seconds *= _MOST_AT_ONCE / workers
    outcomes = []
    with tempfile.TemporaryDirectory() as scratch:
        stages = Stages(options.rehearse, options.rehearse or not OBSTACLES["cuda"], Path(scratch))
        for name in [options.stage] if options.stage else STAGES:
            jobs = getattr(stages, name)()
            jobs = [j for j in jobs if any(fnmatch.fnmatch(j.name, each) for each in options.only)]
            at_once = 1 if name == "benchmarks" and not options.rehearse else workers
            if jobs:
                outcomes.append(
                    run_stage(name, jobs, at_once, seconds, options.logs, Path(scratch))
                )
    if not outcomes:
        parser.error(f"no job matches {' '.join(options.only)}")
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
