"""Runs commands side by side until a deadline, and leaves none of their processes behind."""

import contextlib
import dataclasses
import math
import os
import signal
import subprocess
import tempfile
import time


@dataclasses.dataclass
class Job:
    name: str
    command: list[str]
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    limit: float = math.inf  # seconds
    outcome: str = "not begun"  # or "passed", "failed", "out of time"
    seconds: float = 0
    output: str = ""


class _Running:
    def __init__(self, job, deadline, output):
        self.job, self._start = job, time.monotonic()
        self._deadline = min(deadline, self._start + job.limit)
        self._output = output
        self._process = subprocess.Popen(
            job.command,
            env=os.environ | job.environment,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            process_group=0,
        )

    def kill(self):
        """The whole group, since a sanitizer or a benchmark has children."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def has_ended(self):
        code = self._process.poll()
        if code is None and time.monotonic() < self._deadline:
            return False
        self.kill()
        self._output.seek(0)
        self.job.outcome = {None: "out of time", 0: "passed"}.get(code, "failed")
        self.job.seconds, self.job.output = time.monotonic() - self._start, self._output.read()
        return True


def run_jobs(jobs, at_once, seconds, on_end):
    """Begins the jobs in order, fills in their results, and calls `on_end(job)` for each."""
    deadline, waiting, running = time.monotonic() + seconds, list(jobs), []
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: [each.kill() for each in running])
        while running or (waiting and time.monotonic() < deadline):
            while waiting and len(running) < at_once and time.monotonic() < deadline:
                output = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
                running.append(_Running(waiting.pop(0), deadline, output))
            time.sleep(0.05)
            for ended in [each for each in running if each.has_ended()]:
                running.remove(ended)
                on_end(ended.job)
