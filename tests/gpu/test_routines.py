"""Every way through the vendors' back ends, against LAPACK. These run on a real GPU too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from jax_sla import dense
from jax_sla._dense import routines
from jax_sla._native.backends import default_platform
from jax_sla._native.gpu import target_name
from tests.dense import reference
from tests.dense.support import (
    all_clear,
    assert_matches,
    assert_only_spoils,
    assert_rebuilds,
    example,
    general,
    positive_definite,
    run_together,
)
from tests.gpu import doubles
from tests.meshes import collectives, each_axis_type, make_mesh, needs_devices
from tests.support import adjoint, assert_close, each_dtype, normal

# (batch, n): for the batched routines and our kernels, and for the routines that take one matrix.
MANY_SMALL, FEW_LARGE = (67, 5), (2, 130)
SOLVES = ["getrs", "potrs", "trtrs", "ormqr"]


@each_dtype
@pytest.mark.parametrize("name", ["getrf", "getri", "potrf", "geqrf", "gerqf", "orgqr", *SOLVES])
def test_many_small_and_few_large(vendor, name, dtype):
    sizes = MANY_SMALL, FEW_LARGE
    examples = [example(name, (batch,), n=n, k=3, dtype=dtype) for batch, n in sizes]
    ours, theirs, _ = examples[0]
    choices = [{"trans": "N"}, {"trans": "C"}] if name in SOLVES and name != "potrs" else [{}]
    cases = [(arrays, options) for *_, arrays in examples for options in choices]
    for arrays, options, found in run_together(ours, cases):
        assert_matches(found, theirs(*arrays, **options))


@pytest.mark.parametrize("name", SOLVES)
def test_a_solve_leaves_its_operands_alone(vendor, name):
    ours, _, arrays = example(name, (9,), k=1)
    on_device = [jnp.array(array) for array in arrays]
    jax.block_until_ready(jax.jit(ours)(*on_device))
    for after, before in zip(on_device, arrays, strict=True):
        np.testing.assert_array_equal(after, before)


@each_dtype
def test_oblong_lu_with_a_zero_column(vendor, dtype):
    shapes = [(67, 7, 4), (67, 4, 7), (2, 130, 70), (2, 70, 130)]
    arrays = [all_clear(general, shape[:1], *shape[1:], dtype=dtype) for shape in shapes]
    for a in arrays:
        a[1, :, min(a.shape[1:]) - 1] = 0
    for (a,), _, found in run_together(dense.getrf, [((a,), {}) for a in arrays]):
        expected = reference.getrf(a)
        assert expected[2][1] == min(a.shape[1:])
        assert_matches(found, expected)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_oblong_lu_of_extreme_numbers(vendor, dtype):
    a = all_clear(general, (3,), 6, 4, dtype=dtype)
    scales = np.float32([2.0**100, 1, 2.0**-100])[:, None, None]
    lu, pivots, info = dense.getrf(a * scales)
    assert_matches((np.tril(lu, -1) + np.triu(lu) / scales, pivots, info), reference.getrf(a))


@pytest.mark.parametrize("shape", [(5, 4, 4), (5, 6, 4), (1, 4, 4)])
def test_the_pivots_of_nan_lie_inside_the_matrix(vendor, shape):
    pivots = np.asarray(dense.getrf(np.full(shape, np.nan))[1])
    assert ((pivots >= 0) & (pivots < shape[1])).all()


@pytest.mark.parametrize(("batch", "n"), [MANY_SMALL, FEW_LARGE])
@pytest.mark.parametrize("pivot", [-1, 130, 2**31 - 1, -(2**31)])
def test_a_wild_pivot_never_reaches_the_library(vendor, batch, n, pivot):
    _, _, (lu, pivots, b) = example("getrs", (batch,), n=n)
    x, (inverse, _) = reference.getrs(lu, pivots, b), reference.getri(lu, pivots)
    pivots[1, 2] = pivot
    assert_only_spoils([1], jax.jit(dense.getrs)(lu, pivots, b), x)
    found, info = jax.jit(dense.getri)(lu, pivots)
    assert_only_spoils([1], found, inverse)
    assert info[1] == routines.INVALID_PIVOTS


@pytest.mark.parametrize(("batch", "n"), [(4, 6), (1, 300)])
@pytest.mark.parametrize("entry", [np.nan, -1.0, 0.0])
def test_potrf_names_the_first_bad_pivot(vendor, batch, n, entry):
    a = all_clear(positive_definite, (batch,), n, n)
    expected, _ = reference.potrf(a)
    a[-1, 3, 3], a[-1, 5, 5] = entry, -1
    c, info = dense.potrf(a)
    assert info.tolist() == [0] * (batch - 1) + [4]
    assert_only_spoils([batch - 1], c, expected)


@each_dtype
@pytest.mark.parametrize(("batch", "m", "n"), [(67, 9, 4), (2, 200, 70)])
def test_more_columns_of_q_than_reflectors(vendor, batch, m, n, dtype):
    qr, tau = reference.geqrf(all_clear(general, (batch,), m, n, dtype=dtype))
    cases = [((qr, tau), {"mode": "complete"}), ((qr, tau[:, :-2]), {})]
    for arrays, options, found in run_together(dense.orgqr, cases):
        assert_matches(found, reference.orgqr(*arrays, **options))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_qr_of_extreme_and_deficient_matrices(vendor, dtype):
    a = normal(np.random.default_rng(0), (4, 12, 12), dtype)
    a[0], a[1, :, 3] = 1, 0
    a *= np.float32([1, 1, 1e30, 1e-30])[:, None, None]
    qr, tau = dense.geqrf(a)
    q = np.asarray(dense.orgqr(qr, tau))
    assert_rebuilds(q @ np.triu(qr), a)
    assert_rebuilds(adjoint(q) @ q, np.eye(12, dtype=dtype))
    rq, tau = dense.gerqf(a)
    assert_rebuilds(np.asarray(dense.ormrq(rq, tau, np.triu(rq), side="R")), a)


@pytest.mark.parametrize("name", SOLVES)
def test_more_right_hand_sides_than_a_grid_has_blocks(vendor, name):
    examples = [example(name, (2,), n=2, k=65537), example(name, (3, 1), (3, 700), n=2, k=2)]
    ours, theirs, _ = examples[0]
    for arrays, _, found in run_together(ours, [(arrays, {}) for *_, arrays in examples]):
        assert_matches(found, theirs(*arrays))


@needs_devices
@each_axis_type
@pytest.mark.parametrize("matrix_batch", [(1, 1), (2, 1), (1, 8)])
def test_shared_matrices_need_no_collective(vendor, axis_type, matrix_batch):
    mesh = make_mesh(axis_type)
    examples = [example(name, matrix_batch, (2, 8)) for name in SOLVES]

    def placed(array):
        spec = (name if size > 1 else None for name, size in zip("ij", array.shape, strict=False))
        return jax.device_put(array, NamedSharding(mesh, P(*spec)))

    def program(operands):
        return [ours(*arrays) for (ours, *_), arrays in zip(examples, operands, strict=True)]

    with jax.set_mesh(mesh):
        operands = [list(map(placed, arrays)) for *_, arrays in examples]
        compiled = jax.jit(program).lower(operands).compile()
        found = compiled(operands)
    assert not collectives(compiled)
    assert_matches(found, [theirs(*arrays) for _, theirs, arrays in examples])


def test_a_batch_of_over_2_to_the_31_entries(vendor):
    """The doubles compute only the ends of each piece, and so touch little of the 8.6 GB."""
    n, count = 256, 2**15 + 2
    last = all_clear(positive_definite, (), n, n, dtype="float32")

    def last_factor(a):
        results = jax.ShapeDtypeStruct(a.shape, "f4"), jax.ShapeDtypeStruct((count, 1), "i4")
        potrf = jax.ffi.ffi_call(target_name(vendor, "potrf"), results, input_output_aliases={0: 0})
        c, info = potrf(a, rows=np.int64(n), columns=np.int64(n))
        return c[-1], info[-1, 0]

    if default_platform() == "cpu":
        double = doubles.load(vendor)
        program = jax.jit(lambda: last_factor(double.untouched((count, n * n), "f4", last)))
        compiled = program.lower().compile()
        assert compiled.memory_analysis().temp_size_in_bytes < 9e9, "XLA would copy the batch"
        with double.watching(ends_only=True) as calls:
            c, info = jax.device_get(compiled())
        assert [each.split()[1] for each in calls if each.startswith("potrf")] == ["32767", "3"]
    else:
        c, info = jax.jit(last_factor)(jnp.tile(last.ravel(), (count, 1)))
    assert_close(np.tril(c.reshape(n, n).T), reference.potrf(last)[0])
    assert info == 0
