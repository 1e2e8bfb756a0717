"""What only the native back end promises: no work beside its call, and batches that fill memory."""

import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sla as sla
from tests.dense.support import ROUTINES, example

pytestmark = pytest.mark.cpu_kernels


@pytest.mark.parametrize("name", ROUTINES)
def test_the_native_call_is_the_only_pass_over_the_data(name):
    ours, _, arrays = example(name, (4, 5), n=8)
    text = jax.jit(ours).lower(*arrays).compile().as_text()
    operations = set(re.findall(r" ([a-z-]+)\(", text[text.index("ENTRY") :]))
    assert operations <= {"parameter", "bitcast", "custom-call", "get-tuple-element", "tuple"}


@pytest.mark.skipif(not os.environ.get("JAX_SLA_HUGE"), reason="needs 18 GB; set JAX_SLA_HUGE=1")
@pytest.mark.parametrize("name", ["potrf", "getrf", "trtrs"])
def test_over_2_to_the_31_elements(name):
    n, count = 32, 2**21 + 3
    roots = (1 + np.arange(count) % 1021).astype("f4")[:, None]
    a = jax.jit(lambda roots: roots[..., None] ** 2 * jnp.eye(n, dtype="f4"))(roots)
    if name == "trtrs":
        diagonals, info = sla.dense.trtrs(a, roots**2 * np.arange(n, dtype="f4"), lower=True)
        expected = np.arange(n)
    else:
        factor, *_, info = getattr(sla.dense, name)(a)
        diagonals = np.asarray(factor).diagonal(0, 1, 2)
        expected = roots if name == "potrf" else roots**2
    assert abs(np.asarray(diagonals) / np.maximum(expected, 1) - np.sign(expected)).max() < 1e-6
    assert not info.any()
