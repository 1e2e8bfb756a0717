"""Imports, threads, instruction sets and memory: the library leaves no mark on its process."""

import importlib.metadata
import os
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest

import jax_sla as sla
from jax_sla._native import extension
from tests.support import assert_close, dense_solve, grid, run_python, system

on_linux = pytest.mark.skipif(platform.system() != "Linux", reason="uses Linux's process interface")
LOWER_SETS = extension.cpu.instruction_sets()[:-1]


def test_importing_changes_no_setting_and_starts_no_back_end():
    script = """
import ctypes, signal, jax
def settings():
    return dict(jax.config.values), ctypes.pythonapi.PyOS_getsig(signal.SIGINT)
before = settings()
import jax_sla
assert settings() == before
jax.config.update("jax_num_cpu_devices", 3)  # refused once a back end has started
print(len(jax.devices("cpu")))
"""
    assert run_python("-c", script).stdout.split() == ["3"]


def test_the_version_is_the_installed_one():
    assert sla.__version__ == importlib.metadata.version("jax-sla")


def test_a_handler_newer_than_jaxlib_is_refused():
    major, minor = extension.runtime_ffi_version()
    extension.check_ffi_version((major, minor - 1), (major, minor))
    for built in [(major, minor + 1), (major - 1, minor)]:
        with pytest.raises(ImportError, match="Upgrade jax"):
            extension.check_ffi_version(built, (major, minor))


@pytest.mark.slow
@pytest.mark.parametrize("name", LOWER_SETS)
def test_each_lower_instruction_set(name):
    script = f"""
import sys, jax_sla, pytest
assert jax_sla.instruction_set() == {name!r}
files = "tests/test_properties.py", "tests/test_pivoting.py"
sys.exit(pytest.main(["-q", "-m", "not slow", *files]))
"""
    assert " passed" in run_python("-c", script, JAX_SLA_ISA=name).stdout


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["JAX_SLA_ISA", "JAX_SLA_DENSE"])
def test_an_unknown_setting_is_refused(variable):
    done = run_python("-c", "import jax_sla", check=False, **{variable: "mmx"})
    assert f"ValueError: {variable} is 'mmx'" in done.stderr


@on_linux
@pytest.mark.slow
def test_parallel_work_finishes_on_one_core():
    script = f"""
import os
os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])
import jax, jax_sla as sla
from tests.support import system
A, b = system(dtype="float32", batch=(500,), n=40)
solve = lambda A, b: [sla.solve(k * A, b, return_info=True)[1].ok.all() for k in (1, 2, 3)]
print(jax.jit(solve)(A, b))
"""
    assert run_python("-c", script).stdout.count("True") == 3


def test_calls_from_many_threads():
    def solve(k):
        A, b = system(batch=(100,), n=20 + k % 3)
        return sla.solve(A, b), dense_solve(A.todense(), b)

    with ThreadPoolExecutor(6) as pool:
        for found, expected in pool.map(solve, range(24)):
            assert_close(found, expected)


@pytest.mark.slow
def test_the_persistent_cache_serves_a_second_process(tmp_path):
    script = """
import jax, jax_sla as sla
from tests.support import system
A, b = system(dtype="float32")
print(jax.jit(jax.grad(lambda A: sla.solve(A, b).sum()))(A).values)
"""
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    first = run_python("-c", script, **cache).stdout
    entries = set(tmp_path.iterdir())
    assert entries
    assert run_python("-c", script, **cache).stdout == first
    assert set(tmp_path.iterdir()) == entries


def resident_bytes(field="VmRSS"):
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def growth_over_10000_calls():
    A, b = system(batch=(9,), n=20)
    A = sla.SparseMatrix(A.pattern, A.values.at[0].set(1))  # this member goes through pivoting
    step = jax.jit(jax.grad(lambda A: sla.factor(A).solve(b).sum()))

    def after(calls):
        for _ in range(calls):
            jax.block_until_ready(step(A))
        return resident_bytes()

    before = after(500)
    return after(10_000) - before


def in_own_process(measure):
    """With the system's allocator. The heap that other tests leave moves by several MB."""
    code = f"from tests import conftest, test_process; print(test_process.{measure.__name__}())"
    return int(run_python("-c", code, LD_PRELOAD="").stdout)


@on_linux
def test_memory_stays_flat_over_10000_calls():
    assert in_own_process(growth_over_10000_calls) < 8e6


def growth_over_200_patterns():
    rng, matrix, b = np.random.default_rng(0), grid(40), np.ones(1600)

    def after(count):
        for _ in range(count):
            order = rng.permutation(1600)
            pattern = sla.Pattern(order[matrix.row], order[matrix.col], matrix.shape)
            sla.solve(sla.SparseMatrix(pattern, matrix.data), b).block_until_ready()
        return resident_bytes()

    before = after(30)
    return after(200) - before


@on_linux
@pytest.mark.slow
@pytest.mark.cpu_kernels
def test_memory_stays_level_over_throw_away_patterns():
    assert in_own_process(growth_over_200_patterns) < 200 * 0.05e6  # a program takes 0.3 MB


def workspace_of_3000_systems():
    A = sla.as_sparse(grid(32))
    A = sla.SparseMatrix(A.pattern, jax.numpy.tile(A.values, (3000, 1)))
    b = jax.numpy.ones((3000, 1024))
    solve = jax.jit(sla.solve).lower(A, b).compile()
    jax.block_until_ready((A, b))
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_bytes()
    assert np.isfinite(solve(A, b)[-1]).all()
    return resident_bytes("VmHWM") - before - b.nbytes


@on_linux
def test_workspace_does_not_grow_with_the_batch():
    """All the factors would take 540 MB."""
    assert in_own_process(workspace_of_3000_systems) < 20e6 + 8e6 * os.cpu_count()
