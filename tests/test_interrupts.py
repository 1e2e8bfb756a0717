"""Ctrl-C ends long native work, and only where Python would raise a KeyboardInterrupt."""

import signal

import pytest

from tests.support import run_python

pytestmark = pytest.mark.cpu_kernels

# CG reaches one more unknown of a chain in each step, so `endless` is slow without ever stalling.
PRELUDE = """
import os, signal, threading, time
import jax, jax.numpy as jnp, numpy as np, scipy.sparse, jax_sla as sla
jax.config.update("jax_enable_x64", True)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it

def chain(n):
    return sla.as_sparse(scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n)))

def steps(count, A, b):
    return sla.solve(A, b, sla.CG(maxiter=count), on_failure="keep")

def endless(A, b):
    return sla.solve(A, b, "cg")

def press_soon():
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()

def is_interrupted(function, *arguments):
    press_soon()
    try:
        jax.block_until_ready(function(*arguments))
    except KeyboardInterrupt:
        return True
    return False

A, b = chain(10**6), jnp.zeros(10**6).at[0].set(1)
steps(1, A, b)
"""


def test_long_solves_end_and_the_program_goes_on():
    """Each would take an hour. Work that went on behind would hold up the solve after it."""
    script = """
def many_short(A, b):
    return jax.lax.fori_loop(0, 10**6, lambda _, x: steps(1, A, b + 0 * x), b)

def after_other_work(A, b):
    return endless(A, b + 0 * jnp.sin(b))

for function in endless, many_short, after_other_work:
    print(is_interrupted(jax.jit(function).lower(A, b).compile(), A, b))
    assert np.isclose(steps(1, A, b)[0], 0.5)
signal.signal(signal.SIGINT, signal.default_int_handler)  # as a notebook does for each cell
print(is_interrupted(endless, A, b))
"""
    assert run_python("-c", PRELUDE + script).stdout.split() == 4 * ["True"]


@pytest.mark.slow
def test_the_process_exits_although_the_solve_was_dispatched_to_another_thread():
    script = """
solve = jax.jit(lambda A, b: endless(A, b + 0 * jnp.sin(b))).lower(A, b).compile()
press_soon()
solve(A, b).block_until_ready()
"""
    done = run_python("-c", PRELUDE + script, check=False)
    assert done.returncode == -signal.SIGINT
    assert "KeyboardInterrupt" in done.stderr


@pytest.mark.slow
def test_long_batches_and_large_factorisations_end():
    script = """
from tests.support import cube
batch = jax.jit(lambda A: endless(A, jnp.ones((A.shape[0], 2000)))).lower(small := chain(10**4))
print(is_interrupted(batch.compile(), small))
large = sla.as_sparse(cube(48) * (1 + 1j))
factor = jax.jit(sla.factor).lower(large).compile()
press_soon()
try:
    result = factor(large)
    jax.block_until_ready(result)
except KeyboardInterrupt:
    try:
        jax.block_until_ready(result)
    except (NameError, RuntimeError):  # there is no result, or only an error in its place
        print(True)
"""
    assert run_python("-c", PRELUDE + script).stdout.split() == 2 * ["True"]


@pytest.mark.slow
def test_a_program_that_handles_or_ignores_the_signal_keeps_its_solves():
    script = """
def outlasts_a_press():
    count = 50
    while True:
        solve = jax.jit(lambda A, b: steps(count, A, b)).lower(A, b).compile()
        start = time.monotonic()
        press_soon()
        assert solve(A, b)[0] > 0.9
        if time.monotonic() > start + 1:
            return True
        time.sleep(0.5)
        count *= 3

presses = []
for handler in signal.SIG_IGN, lambda *_: presses.append(1):
    signal.signal(signal.SIGINT, handler)
    print(outlasts_a_press())
print(bool(presses))
"""
    assert run_python("-c", PRELUDE + script).stdout.split() == 3 * ["True"]
