"""Large work either fits or is refused with its size."""

import os
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sla as sla
from jax_sla._native.extension import cpu
from tests.support import assert_close, grid, run_python


@pytest.mark.slow
def test_a_million_unknowns_with_a_gradient():
    n = 10**6
    i = np.arange(n)
    pattern = sla.Pattern(np.r_[i, i[1:], i[:-1]], np.r_[i, i[:-1], i[1:]], (n, n))
    A = sla.SparseMatrix(pattern, np.r_[np.full(n, 3.0), np.full(2 * n - 2, -1.0)])
    b = A.to_scipy() @ np.ones(n)
    value, gradient = jax.jit(jax.value_and_grad(lambda A, b: sla.solve(A, b) @ b))(A, b)
    assert_close((value, gradient.values), (b.sum(), np.full(pattern.nnz, -1.0)))


@pytest.mark.skipif(not os.environ.get("JAX_SLA_HUGE"), reason="needs 4 GB; set JAX_SLA_HUGE=1")
def test_cg_takes_under_400_bytes_for_each_of_ten_million_unknowns():
    code = """
import resource, jax, numpy as np, jax_sla as sla
jax.config.update("jax_enable_x64", True)
jax.devices()
before, n = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, 216**3
lines = [np.moveaxis(np.arange(n, dtype="i4").reshape(3 * [216]), axis, 0) for axis in range(3)]
low, high = (np.concatenate([line[part].ravel() for line in lines]) for part in np.s_[:-1, 1:])
pattern = sla.Pattern(np.r_[:n, low, high], np.r_[:n, high, low], (n, n))
del lines, low, high
values = jax.jit(lambda: jax.numpy.where(jax.numpy.arange(pattern.nnz) < n, 6.5, -1.0))()
_, info = sla.solve(sla.SparseMatrix(pattern, values), jax.numpy.ones(n), "cg", return_info=True)
assert info.ok
print(1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / n)
"""
    assert float(run_python("-c", code).stdout) < 400


def test_a_batch_past_65535():
    scales = np.arange(1.0, 65538)[:, None]
    A = sla.SparseMatrix(sla.Pattern([0, 1], [0, 1], (2, 2)), scales * [1, 2])
    np.testing.assert_allclose(sla.solve(A, [1, 2]) * scales, 1, rtol=1e-15)


@pytest.mark.slow
def test_fill_that_cannot_fit_is_refused_at_analysis():
    n = 120_000
    row = np.tile(np.arange(n), 6)
    col = np.r_[np.arange(n), np.random.default_rng(0).integers(n, size=5 * n)]
    A = sla.SparseMatrix(sla.Pattern(row, col, (n, n)), np.ones(6 * n))
    with pytest.raises(sla.TooLargeError, match=r"needs \d\.\d+e\+09 entries.*amg"):
        sla.solve(A, np.ones(n))


@pytest.mark.cpu_kernels
def test_one_factor_that_cannot_fit_in_its_dtype_is_refused(monkeypatch):
    A = sla.as_sparse(grid(31))
    assert sla.solve(A, np.ones(31**2), "cholesky", return_info=True)[1].ok
    monkeypatch.setattr(cpu, "memory_limit", lambda: 400_000)
    with pytest.raises(sla.TooLargeError, match=r"e\+05 bytes in complex128.*amg"):
        sla.factor(1j * A)


def test_a_batch_of_factors_that_cannot_fit_is_refused_at_lowering():
    pattern = sla.as_sparse(grid(30)).pattern
    values = jax.ShapeDtypeStruct((10**9, pattern.nnz), jnp.float64)
    with pytest.raises(sla.TooLargeError, match=r"needs \d\.\d+e\+14 bytes.*split the batch"):
        jax.jit(lambda values: sla.factor(sla.SparseMatrix(pattern, values))).lower(values)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's size from /proc")
def test_a_huge_empty_pattern_is_refused_under_a_cap():
    code = """
import resource, jax, numpy as np, jax_sla as sla
from jax_sla.interop.lineax import SparseSolver
n = 2 * 10**9
A = sla.SparseMatrix(sla.Pattern([0], [0], (n, n)), np.ones(1))
b = jax.ShapeDtypeStruct((n,), "float32")
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**31, resource.RLIM_INFINITY))
methods = "lu", "ldl", "cg", sla.GMRES(preconditioner="ilu0"), sla.CG(preconditioner="amg")
calls = [lambda method=method: sla.factor(A, method) for method in methods]
calls += [A.todense, A.to_scipy, A.diagonal, lambda: SparseSolver(A.pattern)]
calls += [lambda: jax.eval_shape(lambda x: sla.jacobian(jax.numpy.sin, x, A.pattern), b)]
calls += [lambda: jax.jit(lambda b: sla.solve(A, b, sla.CG(implementation="xla"))).lower(b)]
for call in calls:
    try:
        call()
    except sla.TooLargeError as error:
        print(error)
"""
    messages = run_python("-c", code).stdout.splitlines()
    assert len(messages) == 11
    assert all(re.search(r"needs [\d.]+e\+\d\d bytes", message) for message in messages)


V1 = "30 24 0:26 {} /sys/fs/cgroup/memory rw shared:9 - cgroup cgroup rw,cpu,memory\n"
V2 = "31 24 0:27 {} /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
UNLIMITED = 2**63 - 4096


@pytest.mark.parametrize(
    ("mounts", "groups", "caps", "expected"),
    [
        (V2.format("/"), "0::/job/step", {"job": 5000, "job/step": "max", "other": 1}, 5000),
        (V2.format("/"), "0::/job/step", {"job": 5000, "job/step": 4000}, 4000),
        (V2.format("/"), "0::/", {".": 3000}, 3000),
        (V2.format("/"), "0::/job", {"job": "max"}, 2**63 - 1),
        (
            V2.format("/") + V1.format("/"),
            "5:pids:/other\n4:cpu,memory:/job/step\n0::/",
            {"memory": UNLIMITED, "memory/job": 5000, "memory/job/step": UNLIMITED},
            5000,
        ),
        (V1.format("/box"), "4:memory:/box/job", {"memory": 7000, "memory/job": 6000}, 6000),
        (V1.format("/box"), "4:memory:/boxes", {"memory": 7000}, 7000),
        ("", "", {}, 2**63 - 1),
    ],
    ids=["parent", "own", "container", "none", "v1", "v1 container", "v1 elsewhere", "no cgroups"],
)
def test_the_caps_of_nested_cgroups_are_seen(tmp_path, mounts, groups, caps, expected):
    files = {"proc/self/mountinfo": f"1 0 8:1 / / rw - ext4 /dev/a rw\n{mounts}"}
    files["proc/self/cgroup"] = groups
    for group, cap in caps.items():
        name = "memory.limit_in_bytes" if group.startswith("memory") else "memory.max"
        files[f"sys/fs/cgroup/{group}/{name}"] = cap
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert cpu.cgroup_memory_limit(str(tmp_path)) == expected
