"""The kernels for small checked solves, inverses and Cholesky factors. These run on a GPU too."""

import functools

import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from jax_sla import Status, dense
from jax_sla._dense import routines
from jax_sla._dense.vendor import fused
from jax_sla._native.backends import default_platform
from tests.dense.accuracy import TARGET_ERROR, condition, refined_solve, relative_errors
from tests.dense.support import (
    CLEAR,
    all_clear,
    assert_only_spoils,
    assert_ratio,
    assert_rebuilds,
    general,
    hermitian_part,
    norm,
    positive_definite,
    wide,
)
from tests.gpu.support import RUN_ERRORS
from tests.support import adjoint, assert_close, backward_error, dense_solve, each_dtype, normal

NAMES = ["solve", "inv", "cholesky"]


@pytest.fixture(autouse=True)
def _once_on_the_doubles(vendor):
    if vendor != "cuda" and default_platform() == "cpu":
        pytest.skip("both vendors have the same kernels")


@functools.partial(jax.jit, static_argnums=(0, 1), static_argnames="lower")
def _kernel(vendor, name, a, b, lower):
    if name == "solve":
        x, *report = fused._kernel(vendor, name, b[..., None], a.mT)
        return x[..., 0], *report
    result, *report = fused._kernel(vendor, name, a.mT, shape=a.shape[-2:], lower=lower)
    return result.mT, *report


def kernel(vendor, name, a, b=None, lower=True):
    """Its result, whether it has finished each member, and the residuals and errors."""
    b = np.ones(a.shape[:-1], a.dtype) if b is None else b
    result, steps, *errors = jax.device_get(_kernel(vendor, name, a, b, lower=lower))
    return result, steps >= 0, np.array(errors)


def shapes(dtype):
    """Full blocks and a part of one, up to the largest order."""
    return [(131, 1, 1), (45, 3, 3), (9, 16, 16), (3, *[48 if dtype == "complex128" else 64] * 2)]


def assert_inverts(a, inverse):
    n = a.shape[-1]
    for product in (wide(a) @ inverse, wide(inverse) @ a):
        assert_ratio(product - np.eye(n), n * norm(a) * norm(inverse), a.dtype)


@each_dtype
def test_solve_and_inv(vendor, dtype):
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    for shape in shapes(dtype):
        a, b = general(rng, shape, dtype), normal(rng, shape[:-1], dtype)
        x, is_done, (residual, _) = kernel(vendor, "solve", a, b)
        is_easy = condition(a) * eps < TARGET_ERROR[np.finfo(dtype).bits] / 8
        assert is_easy[CLEAR].all()
        assert is_done[is_easy].all()
        assert backward_error(wide(a), x, b) < 5 * eps
        expected = np.linalg.norm(b - np.einsum("bij,bj->bi", wide(a), x), axis=-1)
        rounding = 4 * eps * np.linalg.norm(abs(a) @ abs(x[..., None]), axis=(1, 2))
        assert (abs(residual * np.linalg.norm(b, axis=-1) - expected) <= rounding).all()
        inverse, is_done, _ = kernel(vendor, "inv", a)
        assert is_done[is_easy].all()
        assert_inverts(a, inverse)


@each_dtype
def test_cholesky(vendor, dtype):
    for turn, (batch, n, _) in enumerate(shapes(dtype)):
        a, lower = all_clear(positive_definite, (batch,), n, n, dtype=dtype), turn % 2 == 0
        c, is_done, _ = kernel(vendor, "cholesky", a, lower=lower)
        assert is_done.all()
        c = c if lower else adjoint(c)
        assert not np.triu(c, 1).any()
        assert_rebuilds(wide(c) @ adjoint(c), a)


@pytest.mark.parametrize("name", NAMES)
def test_equal_members_give_equal_bits(vendor, name):
    """The doubles change the order of threads from block to block, so a race would show here."""
    rng = np.random.default_rng(0)
    a = normal(rng, (20, 20), "complex64") + 12 * rng.permutation(np.eye(20, dtype="f4"))
    a = hermitian_part(a @ adjoint(a)) if name == "cholesky" else a
    b = np.tile(a @ normal(rng, 20, "complex64"), (14, 1))
    for lower in (True, False) if name == "cholesky" else (True,):
        result, is_done, errors = kernel(vendor, name, np.tile(a, (14, 1, 1)), b, lower)
        assert is_done.all()
        assert (result == result[0]).all()
        assert (errors == errors[:, :1]).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_what_is_finished_is_right_at_any_condition(vendor, dtype):
    rng, eps, n = np.random.default_rng(0), np.finfo(dtype).eps, 12
    conditions = np.geomspace(1, 1000 / eps, 60)
    u, v = np.linalg.qr(normal(rng, (2, 60, n, n)))[0]
    spectra = conditions[:, None, None] ** -np.linspace(0, 1, n)
    a, symmetric = (u * spectra @ v).astype(dtype), hermitian_part(u * spectra @ u.mT).astype(dtype)
    b = a.sum(-1)  # a small solution, which a product with the inverse misses at first
    x, solved, (_, of_x) = kernel(vendor, "solve", a, b)
    inverse, inverted, (_, of_inverse) = kernel(vendor, "inv", a)
    c, factored, _ = kernel(vendor, "cholesky", symmetric)
    assert backward_error(wide(a[solved]), x[solved], b[solved]) < 5 * eps
    assert_inverts(a[inverted], inverse[inverted])
    assert_rebuilds(wide(c[factored]) @ c[factored].mT, symmetric[factored])
    assert factored[conditions < 1 / eps].all()
    target = TARGET_ERROR[np.finfo(dtype).bits]
    for is_done, found, estimate, sides in [
        (solved, x[..., None], of_x, b[..., None]),
        (inverted, inverse, of_inverse, np.ones_like(a) * np.eye(n)),
    ]:
        assert is_done[conditions * eps < target / 16].all()
        assert not is_done[conditions * eps > target].any()
        errors = relative_errors(found[is_done], refined_solve(a[is_done], sides[is_done]))
        assert (errors <= 2 * estimate[is_done]).all()
        assert (estimate[is_done] <= target).all()


def test_pivot_growth_is_mended_or_declined(vendor):
    rng = np.random.default_rng(0)
    for n in (12, 40):
        a = np.tile(np.eye(n, dtype="f4") - np.tri(n, k=-1, dtype="f4"), (8, 1, 1))
        a[..., -1], b = rng.uniform(1, 2, (8, n)), normal(rng, (8, n), "float32")
        x, is_done, _ = kernel(vendor, "solve", a, b)
        for member in np.flatnonzero(is_done):
            assert backward_error(wide(a[member]), x[member], b[member]) < 5 * np.finfo("f4").eps
        inverse, is_done, _ = kernel(vendor, "inv", a)
        assert_inverts(a[is_done], inverse[is_done])


@pytest.mark.parametrize("name", NAMES)
def test_scales_are_undone_exactly_or_declined(vendor, name):
    rng = np.random.default_rng(0)
    core, b = all_clear(positive_definite, (), 6, 6, dtype="float32"), normal(rng, 6, "float32")
    bits = np.arange(0, 50)[:, None]
    rows, columns = np.exp2(np.round(bits * rng.uniform(-1, 1, (2, 50, 6)))).astype("f4")
    columns = rows if name == "cholesky" else columns
    result, is_done, _ = kernel(vendor, name, rows[..., None] * core * columns[:, None], rows * b)
    assert is_done[:10].all()
    assert not is_done.all()
    undo = {"solve": columns, "inv": columns[..., None] * rows[:, None]}.get(name)
    unscaled = result[is_done] * (1 / rows[..., None] if undo is None else undo)[is_done]
    assert_close(unscaled, np.broadcast_to(result[0], unscaled.shape))


@pytest.mark.parametrize("name", NAMES)
def test_declined_members_get_their_status_or_result(vendor, name):
    good = all_clear(positive_definite, (9,), 3, 3)
    good[1] *= 2.0**600
    a, b = good.copy(), np.ones((9, 3))
    a[2], a[3], a[4, 0, 1], a[5, 2, 2] = 1, 0, np.nan, np.inf
    singular = Status.NOT_POSITIVE_DEFINITE if name == "cholesky" else Status.SINGULAR
    statuses = [0, 0, singular, singular, Status.NON_FINITE, Status.NON_FINITE, 0, 0, 0]
    if name == "cholesky":
        a[6, 0, 1], statuses[6] = a[6, 0, 1] + 1e-4, Status.NOT_SYMMETRIC
    if name == "solve":
        b[6, 1], b[7], statuses[6] = np.nan, 0, Status.NON_FINITE
    result, info = getattr(dense, name)(*(a, b)[: 1 + (name == "solve")], return_info=True)
    assert info.status.tolist() == statuses
    expected = dense_solve(good, b) if name == "solve" else getattr(np.linalg, name)(good)
    size = abs(expected).max(tuple(range(1, expected.ndim)), keepdims=True)
    size = np.where(size > 0, size, 1)
    assert_only_spoils(np.flatnonzero(statuses), result / size, expected / size)


def test_shared_and_transposed_matrices(vendor):
    """Axis 0 is shared, so the handler sees it last."""
    a, b = all_clear(general, (1, 5), 4, 4), normal(np.random.default_rng(0), (3, 5, 4))
    b[1, 2, 0] = np.nan
    x, status, *_ = routines.solve(b, a, transpose=True, failure_fill=0)
    assert np.argwhere(status).tolist() == [[1, 2]]
    assert_only_spoils([7], x.reshape(15, 4), np.linalg.solve(a.mT, b[..., None]).reshape(15, 4))


@pytest.mark.parametrize("kind", ["explicit", "shard_map"])
def test_a_split_batch(vendor, kind):
    if len(jax.devices()) < 2:
        pytest.skip("needs 2 devices")
    good = all_clear(positive_definite, (6,), 4, 4)
    a = np.where(np.arange(6)[:, None, None] == 4, -good, good)
    with jax.set_mesh(jax.make_mesh((2,), ("i",), (AxisType.Explicit,), devices=jax.devices()[:2])):
        mapped = jax.shard_map(dense.cholesky, in_specs=P("i"), out_specs=P("i"))
        c = jax.jit(dense.cholesky if kind == "explicit" else mapped)(jax.device_put(a, P("i")))
    assert_only_spoils([4], c, np.linalg.cholesky(good))


@pytest.mark.parametrize("name", NAMES)
def test_a_sound_batch_takes_one_launch(double, name):
    a = all_clear(positive_definite, (9,), 3, 3)
    with double.watching() as calls:
        arrays = (a, np.ones((9, 3)))[: 1 + (name == "solve")]
        jax.block_until_ready(getattr(dense, name)(*arrays, return_info=True))
    assert calls == ["kernel"]


def test_a_matrix_beyond_shared_memory_is_refused(vendor):
    with pytest.raises(RUN_ERRORS, match="too large for shared memory"):
        kernel(vendor, "inv", np.eye(80))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_corrupt_factor_from_the_library_is_made_again(double, dtype):
    a = all_clear(positive_definite, (3,), 100, 100, dtype=dtype)
    expected = np.linalg.cholesky(wide(a))
    with double.watching(corrupting=True):
        raw, reported = jax.device_get(dense.potrf(a))
        c, info = jax.device_get(dense.cholesky(a, return_info=True))
    assert not reported.any()
    assert (relative_errors(raw, expected) > 0.01).tolist() == [True, False, True]
    assert info.ok.all()
    assert_close(c, expected)
