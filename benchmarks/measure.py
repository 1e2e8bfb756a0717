"""Times one workload: new values at every call, contenders in turn, every answer checked."""

import collections
import contextlib
import ctypes
import dataclasses
import statistics
import time
from pathlib import Path

import jax
import numpy as np

from benchmarks.contender import Contender, Group
from benchmarks.suites import SUITES

_MORE_TRIALS = 2
_OUT_OF_THE_RACE = 1.5  # times the best trial of its group
_SHORT_CALL = 0.002  # seconds
_LONG_CALL = 5  # seconds; one such call is timing enough
_EXTRA_TIME = 2  # seconds for the rounds of a short call
_PATIENCE = 0.5  # seconds to wait for spinning threads


@dataclasses.dataclass
class Timing:
    library: str
    name: str
    group: Group
    first_call: float  # seconds, with analysis and compilation
    peak_bytes: int | None  # growth of resident memory during the first call
    seconds: list[float] = dataclasses.field(default_factory=list)
    misses: int = 0  # calls in which a peer's answer failed the check
    work: float | None = None  # the bytes or operations of one call, where that is known
    steps: int | None = None  # iterations in the first call, where they are reported

    @property
    def label(self) -> str:
        return self.name if self.steps is None else f"{self.name} ({self.steps})"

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


def _return_free_memory() -> None:
    """Otherwise a contender could grow into the heap that an earlier one left, unseen."""
    with contextlib.suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


def _running_threads() -> int:
    count = 0
    for task in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):  # it has just ended
            count += (task / "stat").read_text().rpartition(") ")[2].startswith("R")
    return count


def _wait_for_idle_threads() -> None:
    """BLAS and OpenMP threads spin after their work, which would slow the next contender."""
    deadline = time.perf_counter() + _PATIENCE
    while _running_threads() > 1 and time.perf_counter() < deadline:
        time.sleep(0.001)


def measure(suite: str, name: str, repeats: int, with_peers: bool) -> list[Timing]:
    """Ours, then every form of each peer. Run it in a process of its own."""
    jax.config.update("jax_enable_x64", True)
    race = SUITES[suite].race(SUITES[suite].workloads[name], with_peers)
    rng = np.random.default_rng(0)
    misses: collections.Counter[int] = collections.Counter()
    steps: dict[int, int] = {}

    def call(contender: Contender, is_first: bool = False) -> tuple[float, int | None]:
        values, b = race.draw(rng)
        arguments = jax.block_until_ready(contender.place(values, b))
        _wait_for_idle_threads()
        if is_first:
            _return_free_memory()
        before = _reset_peak()
        start = time.perf_counter()
        result = jax.block_until_ready(contender.run(*arguments))
        seconds = time.perf_counter() - start
        growth = None if before is None else _resident("VmHWM") - before
        if contender.steps and is_first:
            steps[id(contender)] = contender.steps(*arguments)
        try:
            race.check(values, b, contender.gather(result))
        except AssertionError:
            if contender.library == "jax_sla":
                raise
            misses[id(contender)] += 1
        return seconds, growth

    entrants = []
    best_trial: dict[Group, float] = collections.defaultdict(lambda: np.inf)
    for contender in race.contenders:
        timing = Timing(contender.library, contender.name, contender.group, *call(contender, True))
        timing.seconds.append(call(contender)[0])
        if timing.median < min(2 * best_trial[timing.group], _LONG_CALL):  # noise may matter
            timing.seconds += [call(contender)[0] for _ in range(_MORE_TRIALS)]
        best_trial[timing.group] = min(best_trial[timing.group], *timing.seconds)
        entrants.append((contender, timing))

    finalists = [
        (contender, timing)
        for contender, timing in entrants
        if min(timing.seconds) < min(_OUT_OF_THE_RACE * best_trial[timing.group], _LONG_CALL)
    ]
    for _, timing in finalists:
        timing.seconds.clear()
    # Short calls are noisy and cheap, so they get more rounds.
    deadline = time.perf_counter() + _EXTRA_TIME
    for done in range(repeats * (10 if best_trial[Group.OURS] < _SHORT_CALL else 1)):
        if done >= repeats and time.perf_counter() > deadline:
            break
        for contender, timing in finalists:
            timing.seconds.append(call(contender)[0])
    entrants[0][1].work = race.work()
    return [
        dataclasses.replace(timing, misses=misses[id(c)], steps=steps.get(id(c)))
        for c, timing in entrants
    ]
