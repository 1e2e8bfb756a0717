"""Eigenproblems under JAX's transformations, on meshes of devices, and on other platforms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jax_sla as sla
from tests.eigen.support import GRID, stored
from tests.meshes import collectives, make_mesh

slow = pytest.mark.slow
A = stored(GRID + np.diag(np.linspace(0, 1, len(GRID))))
W, V = np.linalg.eigh(GRID + np.diag(np.linspace(0, 1, len(GRID))))
FINDERS = {
    "eigsh": lambda A: sla.eigsh(A, 2, which="SA"),
    "lobpcg": lambda A: sla.eigsh(A, 2, which="SA", method="lobpcg"),
    "eigs": lambda A: sla.eigs(A, 2, which="SM"),
    "svds": lambda A: (lambda u, s, _: (s, u))(*sla.svds(A, 2, "SM")),
}


def loss(values, name="eigsh"):
    """Scaling the matrix leaves its second term as it is."""
    w, v = FINDERS[name](sla.SparseMatrix(A.pattern, values))
    return (w.real + abs(v[..., 0, :]) ** 2).sum(-1)


def expected(scales):
    return scales * W[:2].sum() + (V[0, :2] ** 2).sum()


def test_a_large_batch_is_taken_in_groups():
    scales = np.linspace(1, 2, 130 * 2).reshape(130, 2)
    found = jax.jit(jax.vmap(jax.vmap(loss)))(scales[..., None] * A.values)
    np.testing.assert_allclose(found, expected(scales), rtol=1e-7)


def test_an_empty_batch():
    w, v = sla.eigsh(sla.SparseMatrix(A.pattern, np.zeros((0, A.pattern.nnz))), 2, which="SA")
    assert (w.shape, v.shape) == ((0, 2), (0, len(GRID), 2))


@slow
def test_a_gradient_through_scan_and_checkpoint():
    def total(scale):
        step = jax.checkpoint(lambda sum_, t: (sum_ + loss(t * scale * A.values), None))
        return jax.lax.scan(step, 0.0, jnp.array([1.0, 2.0]))[0]

    np.testing.assert_allclose(jax.jit(jax.grad(total))(1.0), 3 * W[:2].sum(), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("eigsh", "explicit"),
        *(pytest.param("eigsh", form, marks=slow) for form in ("auto", "manual")),
        pytest.param("lobpcg", "manual", marks=slow),
        pytest.param("eigs", "explicit", marks=slow),
        pytest.param("eigs", "manual", marks=slow),
        pytest.param("svds", "explicit", marks=slow),
    ],
)
def test_a_sharded_batch_stays_where_it_lies(name, form):
    run = jax.vmap(jax.value_and_grad(lambda scale: loss(scale * A.values, name)))
    scales = np.linspace(1, 2, 8)
    with jax.set_mesh(make_mesh(AxisType.Explicit if form == "explicit" else AxisType.Auto)):
        if form == "manual":
            run = jax.shard_map(run, in_specs=P("i"), out_specs=P("i"))
        placed = jax.device_put(scales, P("i"))
        program = jax.jit(run).lower(placed).compile()
        values, slopes = program(placed)
    assert collectives(program) <= {"flags"}
    assert not slopes.is_fully_replicated
    np.testing.assert_allclose(values, expected(scales), rtol=1e-7)
    np.testing.assert_allclose(slopes, W[:2].sum(), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:jax_sla.s sparse solves on")
@pytest.mark.parametrize(
    "name", ["eigsh", *(pytest.param(name, marks=slow) for name in list(FINDERS)[1:])]
)
def test_a_gradient_lowers_for_every_platform(name):
    traced = jax.jit(jax.grad(lambda values: loss(values, name))).trace(A.values)
    text = traced.lower(lowering_platforms=("cuda", "rocm", "tpu")).as_text()
    for vendor in ("cuda", "rocm"):
        text = text.replace(f"@jax_sla_{vendor}", "")
    assert "custom_call @jax_sla" not in text
    assert "callback" not in text
