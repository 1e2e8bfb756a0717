"""One small case for each handler. On a new device, these are the first to run."""

import functools

import jax
import numpy as np
import pytest

import jax_sla as sla
from jax_sla._native import sparse_libraries
from jax_sla._native.gpu import target_name
from tests.dense.support import assert_matches, example
from tests.support import custom_calls, dense_solve, implemented, system

# Each case takes the vendor, and gives a function, its operands and the right result.


def routine(name, vendor):
    ours, theirs, arrays = example(name, (3,))
    return ours, arrays, theirs(*arrays)


def gerqf(vendor):
    if vendor == "cuda":
        pytest.skip("only rocSOLVER has it")
    return routine("gerqf", vendor)


def checked(name, vendor):
    A, b = system("cholesky", batch=(3,))
    a = np.asarray(A.todense())
    arrays = (a, b[..., None]) if name == "solve" else (a,)
    return getattr(sla.dense, name), arrays, getattr(np.linalg, name)(*arrays)


def sparse(method, vendor, is_stored=False):
    A, b = system("cholesky", batch=(3,))

    def solve(A, b):
        return sla.factor(A, method).solve(b) if is_stored else sla.solve(A, b, method)

    return solve, (A, b), dense_solve(A.todense(), b)


def by_library(vendor):
    if reason := sparse_libraries.obstacle(vendor):
        pytest.skip(f"there is no sparse library: {reason}")
    return sparse(implemented("lu", "cudss" if vendor == "cuda" else "rocsolver"), vendor)


def copy(vendor):
    rows = np.arange(12.0).reshape(6, 2)
    arrays = rows, -rows, np.int32([0, 4]), np.int32([3, 0]), np.int32([2, 1])
    return sla.copy_ranges, arrays, rows[[3, 4, 2, 3, 0, 5]] * [[-1], [-1], [1], [1], [-1], [1]]


_ROUTINES = "getrf", "getrs", "getri", "potrf", "potrs", "geqrf", "orgqr", "ormqr"
CASES = {
    **{name: functools.partial(routine, name) for name in _ROUTINES},
    "trsm": functools.partial(routine, "trtrs"),
    "gerqf": gerqf,
    **{name: functools.partial(checked, name) for name in ("solve", "inv", "cholesky")},
    "direct_factor": functools.partial(sparse, "cholesky", is_stored=True),
    "direct_solve": functools.partial(sparse, "lu"),
    "krylov_set_up": functools.partial(sparse, sla.CG(rtol=1e-14), is_stored=True),
    "krylov_solve": functools.partial(sparse, sla.GMRES(rtol=1e-14)),
    "library_solve": by_library,
    "copy": copy,
}


@pytest.mark.parametrize(
    "handler", [pytest.param(name, marks=pytest.mark.handler(name=name)) for name in CASES]
)
def test_a_handler_gives_the_right_answer(vendor, handler):
    function, arrays, expected = CASES[handler](vendor)
    assert target_name(vendor, handler) in custom_calls(function, *arrays)
    assert_matches(jax.jit(function)(*arrays), expected)


def test_every_handler_has_a_case(double):
    assert set(double.handlers) <= set(CASES)
