"""Times one workload: new values at every call, contenders in turn, every answer checked."""

import dataclasses
import statistics
import time
from pathlib import Path

import jax
import numpy as np

from benchmarks.contenders import Contender, contenders
from benchmarks.workloads import SUITES

_MORE_TRIALS = 2
_SHORT_CALL = 0.002  # seconds


@dataclasses.dataclass
class Timing:
    library: str
    name: str
    first_call: float  # seconds, with analysis and compilation
    peak_bytes: int | None  # growth of resident memory during the first call
    seconds: list[float] = dataclasses.field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def _resident(field: str) -> int:
    line = next(x for x in Path("/proc/self/status").read_text().splitlines() if field in x)
    return 1024 * int(line.split()[1])


def _reset_peak() -> int | None:
    """Resident bytes now, where the system can track a peak from here on."""
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    return _resident("VmRSS")


def measure(suite: str, name: str, repeats: int, with_peers: bool) -> list[Timing]:
    """Ours, then the fastest form of each peer. Run it in a process of its own."""
    jax.config.update("jax_enable_x64", True)
    workload, rng = SUITES[suite][name], np.random.default_rng(0)
    problem = workload.problem()

    def call(contender: Contender) -> tuple[float, int | None]:
        values, b = workload.draw(problem, rng)
        arguments = jax.block_until_ready(contender.place(values, b))
        before = _reset_peak()
        start = time.perf_counter()
        result = jax.block_until_ready(contender.run(*arguments))
        seconds = time.perf_counter() - start
        growth = None if before is None else _resident("VmHWM") - before
        workload.check(problem, values, b, contender.gather(result))
        return seconds, growth

    fastest: dict[str, tuple[float, Contender, Timing]] = {}
    for contender in contenders(workload, problem, with_peers):
        timing = Timing(contender.library, contender.name, *call(contender))
        to_beat = fastest.get(contender.library, (np.inf,))[0]
        trial = call(contender)[0]
        if trial < 2 * to_beat:  # close enough for noise to matter
            trial = min(trial, *(call(contender)[0] for _ in range(_MORE_TRIALS)))
        if trial < to_beat:
            fastest[contender.library] = trial, contender, timing

    # Short calls are noisy and cheap, so they get more rounds.
    is_short = max(trial for trial, _, _ in fastest.values()) < _SHORT_CALL
    for _ in range(repeats * (10 if is_short else 1)):
        for _, contender, timing in fastest.values():
            timing.seconds.append(call(contender)[0])
    return [timing for _, _, timing in fastest.values()]
