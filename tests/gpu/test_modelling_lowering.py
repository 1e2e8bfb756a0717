"""Building, least squares and what a factor knows all lower for other devices."""

import jax
import numpy as np
import pytest

import jax_sla as sla
from tests.support import path_laplacian, with_gradients

CALLS = {
    "building": lambda A, b: sla.constrain(sla.bmat([[A @ A + sla.eye(6)]])[::-1], b, [0], 1.0)[1],
    "least squares": lambda A, b: sla.solve(A[:, :4], b, "augmented"),
    "null space": lambda A, b: sla.solve(A, b, null_space=np.ones(6)),
    "inverse": lambda A, b: sla.factor(A, "cholesky").inverse_diagonal(),
    "inertia": lambda A, b: b * sla.factor(A, "ldl").inertia()[0],
    "sample": lambda A, b: sla.factor(A, "cholesky").sample(jax.random.key(0)),
}


@pytest.mark.filterwarnings("ignore:jax_sla.s sparse solves on")
@pytest.mark.parametrize("name", CALLS)
def test_a_call_and_its_gradient_need_no_handler_of_the_cpu(name):
    traced = jax.jit(with_gradients(CALLS[name])).trace(
        sla.as_sparse(path_laplacian(6)), np.ones(6)
    )
    text = traced.lower(lowering_platforms=("cuda", "rocm", "tpu")).as_text()
    assert "custom_call @jax_sla" not in text.replace("@jax_sla_cuda", "").replace(
        "@jax_sla_rocm", ""
    )
    assert "callback" not in text
