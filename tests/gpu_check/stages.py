"""The jobs of each stage. Each is a process, since a fault on a GPU spoils all later work."""

import dataclasses
import sys
from pathlib import Path

from tests.gpu.test_smoke import CASES
from tests.gpu_check.jobs import Job

_SPARSE = "solve factor status pivoting scaling failed_gradients transformations batch_functions"
_SPARSE += " implementations layouts matrix properties"
_KRYLOV = "solves status preconditioners least_squares derivatives"
_MOSAIC = Path("tests/attention/test_mosaic.py")
# The likeliest faults come first, in case time runs out.
_TEST_FILES = [
    _MOSAIC,
    *sorted(Path("tests/gpu").glob("test_*.py")),
    *(Path(f"tests/test_{name}.py") for name in _SPARSE.split()),
    *(Path(f"tests/krylov/test_{name}.py") for name in _KRYLOV.split()),
    *(
        file
        for folder in ("copy", "dense", "attention")
        for file in sorted(Path("tests", folder).glob("test_*.py"))
        if file != _MOSAIC
    ),
]
# A name, the seconds that it may take, the suite, and its workloads.
_BENCHMARKS = [
    ("direct-thresholds", 90, "thresholds", "fill-*", "library-*"),
    ("krylov-thresholds", 110, "thresholds", "krylov-*"),
    ("dense-thresholds", 70, "thresholds", "dense-*"),
    ("sparse", 90, "gpu", "*-medium-1024", "direct-small-8192"),
    ("attention", 70, "attention", "log-normal-*", "equal-128*"),
    ("copy", 30, "copy", "256x4KiB", "100000x4KiB"),
]


@dataclasses.dataclass(frozen=True)
class Stages:
    is_rehearsal: bool
    is_nvidia: bool
    scratch: Path  # for the benchmarks' JSON

    def smoke(self):
        report = Job("report", [sys.executable, "-m", "jax_sla"])
        file = "tests/gpu/test_smoke.py"
        return [
            report,
            *(Job(name, self._pytest(file, "-m", f"handler(name='{name}')")) for name in CASES),
            Job("mosaic", self._pytest(_MOSAIC, "-m", "not slow", "-k", "128-gaps")),
        ]

    def tests(self):
        sanitizers = map(self._sanitized, ("memcheck", "racecheck", "synccheck"))
        # The batches of the geometry's slow tests are nothing to a GPU.
        marks = {"test_geometry.py": ""}
        return [
            *(sanitizers if self.is_nvidia else ()),
            *(
                Job(str(file), self._pytest(file, "-m", marks.get(file.name, "not slow")))
                for file in _TEST_FILES
                if file.name != "test_smoke.py"
            ),
        ]

    def benchmarks(self):
        module = "tests.gpu_check.small_benchmarks" if self.is_rehearsal else "benchmarks"

        def job(name, limit, suite, *only):
            options = "--repeats", "3", "--json", str(self.scratch / name), "--only", *only
            return Job(name, [sys.executable, "-m", module, suite, *options], limit=limit)

        return [job(*each) for each in _BENCHMARKS]

    def _pytest(self, *arguments):
        where = "--rehearse" if self.is_rehearsal else "--gpu"
        return [sys.executable, "-m", "pytest", "-q", "--tb=short", where, *map(str, arguments)]

    def _sanitized(self, tool):
        """It sees little inside XLA's pool, and XLA's own probing calls fail by design."""
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        sanitizer += ["--report-api-errors", "no", "--kernel-name", "kns=jax_sla"]
        tests = self._pytest(
            "tests/gpu/test_smoke.py", "tests/gpu/test_geometry.py", "-m", "not slow"
        )
        command = tests if self.is_rehearsal else sanitizer + tests
        return Job(tool, command, {"XLA_PYTHON_CLIENT_ALLOCATOR": "address"})
