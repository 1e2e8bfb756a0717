"""Building a distributed matrix, and its products."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.sharding import AxisType

import jax_sla as sla
from tests.distributed.support import gathered, on_rows, row_mesh, triangulated, vectors
from tests.gpu.support import running_on
from tests.meshes import each_axis_type, needs_devices
from tests.support import assert_close, grid, scrambled

pytestmark = needs_devices


@pytest.mark.parametrize(
    ("devices", "n", "dtype", "axis_type"),
    [
        (1, 50, "float64", AxisType.Explicit),
        (3, 50, "complex64", AxisType.Auto),
        (4, 52, "float32", AxisType.Explicit),
        (4, 5, "complex128", AxisType.Explicit),  # the last device has no rows
    ],
)
def test_products(devices, n, dtype, axis_type):
    matrix, x = triangulated(n, 1, dtype), vectors(n, 2, dtype=dtype)
    D = sla.distribute(matrix, row_mesh(devices, axis_type), "rows")
    assert (D.shape, D.dtype, D.batch_shape) == ((n, n), dtype, ())
    assert abs(gathered(D.T) - matrix.T).max() == 0
    found = jax.jit(lambda D, x: (D @ x, (D + D * 3 - -D / 2).H @ x[:, 0]))(D, x)
    assert_close(found, (matrix @ x, 4.5 * matrix.conj().T @ x[:, 0]))


@pytest.mark.parametrize("has_hub", [False, True])
def test_products_without_the_kernel(has_hub):
    matrix, x = triangulated(90, 1).tolil(), vectors(90)
    if has_hub:
        matrix[40] = 1
    D = sla.distribute(matrix, row_mesh(4), "rows")
    assert D._layout.rows.sizes.is_regular != has_hub
    with running_on("portable"):
        assert_close(jax.jit(lambda D: (D @ x, D.T @ x))(D), (matrix @ x, matrix.T @ x))


@each_axis_type
def test_a_batch_with_duplicates_and_its_derivatives(axis_type):
    rng, mesh = np.random.default_rng(0), row_mesh(4, axis_type)
    dense = triangulated(18, 1).toarray() * rng.uniform(1, 2, (3, 18, 18))
    A, x = scrambled(rng, dense), vectors(3, 18)
    assert_close(sla.distribute(A, mesh, "rows") @ x, np.einsum("bij,bj->bi", dense, x))

    def derivatives(convert):
        def loss(values, x):
            return jnp.sin(convert(sla.SparseMatrix(A.pattern, values)) @ x).sum()

        return jax.jit(lambda *at: jax.jvp(jax.grad(loss, (0, 1)), at, at))(A.values, x)

    assert_close(derivatives(lambda A: sla.distribute(A, mesh, "rows")), derivatives(lambda A: A))


def test_values_from_a_field_and_padding_without_effect():
    mesh, matrix, field = row_mesh(4), grid(6).tocoo(), vectors(36)
    D = sla.distribute(matrix, mesh, "rows")

    def total(field, spoiled):
        at_row, at_col = D.at_entries(field)
        is_padding = (D.row == 0) & (D.col == 0) & (D.values == 0)
        values = jnp.where(is_padding, spoiled, D.values * at_row * at_col**2)
        return (D.with_values(values) @ field).sum()

    def expected(field):
        return (matrix.data * field[matrix.row] * field[matrix.col] ** 3).sum()

    assert D.nnz > matrix.nnz
    with jax.set_mesh(mesh):
        value, gradients = jax.jit(jax.value_and_grad(total, (0, 1)))(on_rows(field, mesh), np.nan)
    assert_close((value, gradients[0]), jax.value_and_grad(expected)(field))
    assert gradients[1] == 0


def test_a_formula_does_not_fail_on_the_padding_alone():
    D, k = sla.distribute(grid(6), row_mesh(4), "rows"), 2 + np.cos(np.arange(36.0))

    def total(s, D):
        a, c = D.at_entries(k)
        return ((s * D.with_values(s * a * c / (a + c))) @ k).sum()

    row, col = grid(6).nonzero()
    assert_close(
        jax.jit(jax.grad(total))(1.0, D), 2 * (k[row] * k[col] ** 2 / (k[row] + k[col])).sum()
    )


def test_other_dtypes_are_promoted():
    D, x = sla.distribute(grid(2), row_mesh(4), "rows"), np.arange(4)
    assert_close(
        (D @ x, x.astype(np.float32) @ sum([D, 1j * D])), (grid(2) @ x, (1 + 1j) * grid(2) @ x)
    )


def test_a_layout_lives_as_long_as_a_matrix_has_it():
    mesh = row_mesh(4)
    D = sla.distribute(grid(3), mesh, "rows")
    for n in range(1, 12):
        sla.distribute(scipy.sparse.eye_array(n), mesh, "rows")
    gc.collect()
    assert abs(gathered(D + sla.distribute(2 * grid(3), mesh, "rows")) - 3 * grid(3)).max() == 0


def test_equal_patterns_share_their_analysis():
    mesh, entries = row_mesh(4), grid(4).tocoo()
    local = sla.distribute_local(entries.row, entries.col, 2 * entries.data, (16, 16), mesh, "rows")
    assert jax.tree.structure(local) == jax.tree.structure(sla.distribute(entries, mesh, "rows"))
    assert sla.local_rows(16, mesh, "rows") == range(16)
    assert {shard.data.shape for shard in local.values.addressable_shards} == {(local.nnz // 4,)}


@each_axis_type
def test_a_program_that_only_closes_over_the_matrix(axis_type):
    D, x = sla.distribute(grid(2), row_mesh(4, axis_type), "rows"), vectors(4)
    assert_close(jax.jit(lambda x: D @ x)(x), grid(2) @ x)


def test_many_duplicates_are_summed_with_one_rounding():
    zeros, values = np.zeros(10**5, int), np.full(10**5, 0.1, np.float32)
    D = sla.distribute_local(zeros, zeros, values, (1, 1), row_mesh(1), "rows")
    assert D.values[0] == np.float32(values.sum(dtype=np.float64))


def test_bad_arguments():
    mesh, b = row_mesh(4), np.ones(16)
    D = sla.distribute(grid(4), mesh, "rows")
    inside = jax.shard_map(
        lambda x: D @ jnp.tile(x, 4), mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows")
    )
    cases = {
        "must be square": lambda: sla.distribute(scipy.sparse.eye_array(3, 4), mesh, "rows"),
        "the mesh has the axes": lambda: sla.distribute(grid(2), mesh, "columns"),
        "must be a Mesh": lambda: sla.distribute(grid(2), jax.devices(), "rows"),
        "outside the 2 rows": lambda: sla.distribute_local([2], [0], [1.0], (2, 2), mesh, "rows"),
        "pattern's 1 entries": lambda: sla.distribute_local([0], [0], b, (2, 2), mesh, "rows"),
        "convert to float32": lambda: sla.distribute(np.eye(2, dtype=np.float16), mesh, "rows"),
        "its own row and col": lambda: D.with_values(b),
        "x has shape": lambda: D @ b[1:],
        "with the same entries": lambda: D + D.T,
        "serves only in": lambda: sla.eigsh(D),
        "inside a shard_map": lambda: inside(on_rows(b, mesh)),
        r"is LU\(\), but A is distributed.*'cg'": lambda: sla.solve(D, b),
        "is Cholesky": lambda: sla.factor(D, "cholesky"),
        "is LSQR": lambda: sla.solve(D, b, "lsqr"),
        "null_space is given": lambda: sla.solve(D, b, "cg", null_space=b),
        "takes no function": lambda: sla.solve(D, b, sla.CG(preconditioner=lambda r: r)),
        "AMG has 16 values": lambda: sla.solve(D, b, sla.CG(preconditioner=sla.AMG(b))),
        "A is not one": lambda: sla.solve(grid(4), b, sla.CG(preconditioner="cholesky")),
        "needs the factor of": lambda: sla.factor(D, "cg").inverse_on_pattern(),
        "use its own solve": lambda: sla.solve(
            grid(4), b, sla.CG(preconditioner=sla.factor(D, "cg"))
        ),
    }
    for message, call in cases.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    with jax.set_mesh(row_mesh(2)), pytest.raises(ValueError, match="the current mesh"):
        D @ b
