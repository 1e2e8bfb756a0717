"""What a compiled solve sends, and the memory that it takes."""

import re

import jax
import numpy as np
import pytest

import jax_sla as sla
from tests.distributed.support import COLLECTIVE, largest_message, on_rows, row_mesh
from tests.gpu.support import running_on
from tests.meshes import needs_devices
from tests.support import cube

pytestmark = needs_devices


def compiled_gradient(side, mesh, method):
    def loss(D, b):
        return sla.solve(D, b, method).sum()

    D, b = sla.distribute(cube(side), mesh, "rows"), on_rows(np.ones(side**3), mesh)
    return jax.jit(jax.grad(loss, (0, 1))).lower(D, b).compile()


@pytest.mark.parametrize(
    "method",
    [
        sla.BiCGStab(),
        pytest.param(sla.GMRES(rtol=1e-8, preconditioner="ilu0"), marks=pytest.mark.slow),
    ],
)
def test_nothing_larger_than_a_face_is_sent(method):
    text = compiled_gradient(16, row_mesh(4, jax.sharding.AxisType.Auto), method).as_text()
    assert largest_message(text) == 16**2
    assert 'custom_call_target="jax_sla_matvec"' in text


@pytest.mark.parametrize(
    ("method", "sums", "products"),
    [(sla.CG, 2, 1), (sla.MINRES, 2, 1), (sla.BiCGStab, 3, 2), (sla.GMRES, 2, 1)],
)
def test_the_collectives_of_a_step(method, sums, products):
    mesh = row_mesh(2)
    D, b = sla.distribute(cube(4), mesh, "rows"), on_rows(np.ones(64), mesh)
    text = jax.jit(lambda D, b: sla.solve(D, b, method(rtol=1e-8))).lower(D, b).compile().as_text()
    with_products = [each for each in text.split("\n\n") if "collective-permute(" in each]
    # The step is the innermost loop that has a product, and XLA lists callees first.
    bodies = set(re.findall(r"body=(%[\w.-]+)", text))
    step = next(each for each in with_products if each.split()[0] in bodies)
    names = sorted(name for _, name in re.findall(COLLECTIVE, step))
    assert names == ["all-reduce"] * sums + ["collective-permute"] * products


@pytest.mark.parametrize("preconditioner", ["ic0", "amg"])
def test_a_gradient_lowers_for_other_devices(preconditioner):
    def loss(D, b):
        return sla.solve(D, b, sla.CG(rtol=1e-8, preconditioner=preconditioner)).sum()

    D = sla.distribute(cube(5), row_mesh(4), "rows")
    with running_on("portable"):
        traced = jax.jit(jax.value_and_grad(loss, 1)).trace(D, np.ones(125))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "collective_permute" in text
    assert "custom_call @jax_sla" not in text
    assert "callback" not in text
