"""Lists of problems of mixed sizes."""

import functools

import jax
import numpy as np
import pytest

import jax_sla as sla
from jax_sla._native.backends import NATIVE
from jax_sla.dense import grouped
from tests.dense import reference
from tests.dense.support import ROUTINES, all_clear, assert_matches, example, general
from tests.gpu.support import backend_in_use
from tests.support import assert_close, custom_calls

SIZES = [3, 6, 3, 3, 6]
EYES = [np.eye(n) for n in SIZES]
ONES = [np.ones(n) for n in SIZES]


def matrices():
    return [all_clear(general, (), n, n, seed=seed) for seed, n in enumerate(SIZES)]


@pytest.mark.parametrize("name", ROUTINES)
def test_each_routine_makes_one_call_for_each_shape(name):
    ours, theirs, _ = example(name)
    batches = {n: example(name, (len(SIZES),), n=n, k=4)[2] for n in set(SIZES)}
    items = [[array[i] for array in batches[n]] for i, n in enumerate(SIZES)]
    lists = list(zip(*items, strict=True))
    assert_matches(grouped(ours, *lists), [theirs(*item) for item in items])
    if backend_in_use() == NATIVE:
        assert custom_calls(functools.partial(grouped, ours), *lists) == [f"jax_sla_{name}"] * 2


def test_items_keep_their_own_batch_axes_dtypes_and_ranks():
    shapes = [((), "f4"), ((3,), "f8"), ((), "c16"), ((3,), "f8"), ((), "f8")]
    factors = [example("potrs", batch, n=3, dtype=dtype)[2][0].mT for batch, dtype in shapes]
    b = np.arange(9, dtype="f4").reshape(3, 3)
    sides = [b[0], b, b, b[1], jax.device_put(b, jax.devices()[-1])]
    found = grouped(sla.dense.potrs, factors, sides, lower=False)
    for x, c, side in zip(found, factors, sides, strict=True):
        if (c.ndim, side.ndim) == (2, 2):
            assert_matches(x, reference.potrs(c, side, lower=False))
        else:
            assert_matches(x, reference.potrs(c, side[..., None], lower=False)[..., 0])
    assert found[-1].devices() == {jax.devices()[-1]}


def test_no_items():
    assert grouped(sla.dense.potrs, [], []) == grouped(sla.dense.inv, ()) == []


@pytest.mark.parametrize("transform", [jax.grad, lambda f: jax.jit(jax.grad(f))])
def test_gradients(transform):
    def loss(items):
        return sum(k * x.sum() for k, x in enumerate(grouped(sla.dense.solve, items, ONES)))

    inverses = map(np.linalg.inv, matrices())
    expected = [-k * np.outer(each.sum(0), each.sum(1)) for k, each in enumerate(inverses)]
    assert_close(transform(loss)(matrices()), expected)


def test_functions_with_several_results():
    results = grouped(sla.dense.qr, matrices())
    assert_close(results, [tuple(np.linalg.qr(a)) for a in matrices()])


def test_a_failure_is_reported_with_its_position_in_the_list():
    items = matrices()
    items[3] = np.ones((3, 3))
    with pytest.warns(sla.SolveWarning, match="system 3.*SINGULAR") as caught:
        found = grouped(sla.dense.inv, items)
    assert [warning.filename for warning in caught] == [__file__]
    assert np.isnan(found.pop(3)).all()
    assert_close(found, [np.linalg.inv(a) for a in items[:3] + items[4:]])

    strict = functools.partial(grouped, sla.dense.inv, on_failure="raise")
    with pytest.raises(sla.SolveError, match="system 3"):
        strict(items)
    with pytest.raises(RuntimeError, match="system 3"):
        jax.block_until_ready(jax.jit(strict)(items))
    reports = [info for _, info in grouped(sla.dense.inv, items, return_info=True)]
    assert [bool(info.ok) for info in reports] == [True, True, True, False, True]


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        (("potrf", EYES), TypeError, "function must be one such as sla.dense.potrf, not 'potrf'"),
        ((sla.dense.potrf,), TypeError, "a list for each array argument"),
        ((sla.dense.potrf, EYES[0]), TypeError, "array argument 1 must be a list"),
        ((sla.dense.potrf, EYES, True), TypeError, "not bool; pass options by keyword"),
        ((sla.dense.potrs, EYES, ONES[1:]), ValueError, r"lengths \[5, 4\]"),
        ((sla.dense.potrs, EYES, [*ONES[:4], None]), TypeError, "item 4: argument 2 must be"),
        ((sla.dense.potrf, [np.eye(2), ONES[0]]), ValueError, r"item 1: a has shape \(3,\)"),
        ((sla.dense.getri, EYES[2:4], [[0, 1, 2], [0, 3, 2]]), ValueError, r"item 1: pivots\[1\]"),
    ],
)
def test_a_bad_argument_is_named(arguments, kind, message):
    with pytest.raises(kind, match=message):
        grouped(*arguments)


def test_weak_types_promote_as_in_a_direct_call():
    sides = [jax.numpy.full(2, 1.0), jax.numpy.ones(2, "float64"), jax.numpy.full(2, 1.0)]
    found = grouped(sla.dense.solve, [np.eye(2, dtype="float32")] * 3, sides)
    assert [x.dtype for x in found] == ["float32", "float64", "float32"]
