"""What all the LAPACK-named routines share: batch axes, vmap, sizes and compiled programs."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sla as sla
from jax_sla._native.backends import NATIVE
from tests.dense import reference
from tests.dense.support import (
    LANE_BATCH,
    ROUTINES,
    WITH_RIGHT_HAND_SIDE,
    assert_matches,
    example,
    run_together,
)
from tests.support import assert_close, normal

each_routine = pytest.mark.parametrize("name", ROUTINES)
each_solve = pytest.mark.parametrize("name", WITH_RIGHT_HAND_SIDE)


@each_routine
def test_sizes_0_and_1(backend, name):
    ours, theirs, ones = example(name, (3,), n=1, dtype="complex64")
    _, _, arrays = example(name, (3,), n=2, dtype="complex64")
    no_members = [array[:0] for array in arrays]
    no_rows = [array[:, :0, :0] if array.ndim == 3 else array[:, :0] for array in arrays]
    results = run_together(ours, [(each, {}) for each in (ones, no_members, no_rows)])
    of_ones, of_no_members, of_no_rows = (jax.tree.leaves(result) for *_, result in results)
    assert_matches(of_ones, theirs(*ones))
    for one, no_member, no_row in zip(of_ones, of_no_members, of_no_rows, strict=True):
        assert no_member.shape == (0, *[2] * (one.ndim - 1))
        np.testing.assert_array_equal(no_row, np.zeros((3, *[0] * (one.ndim - 1))))


def test_one_empty_side(backend):
    @jax.jit
    def program(tall, singular):
        dense, b = sla.dense, singular[..., :0]
        qr, rq = dense.geqrf(tall), dense.gerqf(tall.mT)
        empty = dense.getrf(tall), dense.getrf(tall.mT), qr, rq, dense.orgqr(*qr)
        identities = dense.orgqr(*qr, mode="complete"), dense.ormqr(*qr, jnp.eye(3))
        return (
            empty,
            (*identities, dense.ormrq(*rq, jnp.eye(3))),
            dense.trtrs(singular, b, lower=True),
        )

    empty, identities, (x, info) = program(np.ones((2, 3, 0)), np.diag([1.0, 0, 1]))
    tall, wide, none = (2, 3, 0), (2, 0, 3), (2, 0)
    shapes = [tall, none, (2,), wide, none, (2,), tall, none, wide, none, tall]
    assert [leaf.shape for leaf in jax.tree.leaves(empty)] == shapes
    assert not np.any([empty[0][2], empty[1][2]])
    np.testing.assert_array_equal(identities, np.tile(np.eye(3), (3, 2, 1, 1)))
    assert (x.shape, info) == ((3, 0), 2)


@each_solve
def test_batch_axes_broadcast(backend, name):
    batches = [((2, 1, 3), (1, 4, 3))]
    if backend == NATIVE:
        batches += [((1,), (37,)), ((37,), (1,)), ((LANE_BATCH, 1), (1, 3)), ((1, 17), (2, 17))]
    examples = [example(name, *pair, n=n) for pair in batches for n in (5, 140)[: len(batches)]]
    ours, theirs, _ = examples[0]
    for arrays, _, found in run_together(ours, [(arrays, {}) for *_, arrays in examples]):
        assert_matches(found, theirs(*arrays))


@each_solve
def test_a_shared_matrix_is_not_copied(backend, name):
    ours, _, arrays = example(name, (2, 1), (2, 500), n=64, k=1)
    memory = jax.jit(ours).lower(*arrays).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 500 * arrays[0].nbytes / 8


def test_the_rank_rule(backend):
    _, _, (c, _) = example("potrs", (3,), n=3)
    b = normal(np.random.default_rng(0), (3, 3))
    cases = [
        ((c, b), {}, reference.potrs(c, b[..., None])[..., 0]),
        ((c, b[0]), {}, reference.potrs(c, b[0, :, None])[..., 0]),
        ((c, b[None]), {}, reference.potrs(c, b)),
        ((c, b), {"columns": True}, reference.potrs(c, b)),
        ((c[0], b), {}, reference.potrs(c[0], b)),
        ((c[0], b), {"columns": False}, reference.potrs(c[0], b.T).T),
    ]
    results = run_together(sla.dense.potrs, [case[:2] for case in cases])
    assert_matches([x for *_, x in results], [case[2] for case in cases])


@each_routine
def test_vmap_over_any_argument_is_one_call(backend, name):
    ours, theirs, arrays = example(name, (3,), n=4)
    if "etr" in name and len(arrays) > 1:  # any pivots must suit any factor
        arrays[1][:] = arrays[1][0]
    # Each argument alone, and then all of them.
    subsets = [{i} for i in range(len(arrays))] + [set(range(len(arrays)))] * (len(arrays) > 1)
    for mapped in subsets if backend == NATIVE else subsets[:1]:
        axes = [-1 if i in mapped else None for i in range(len(arrays))]
        given = [a if i in mapped else a[0] for i, a in enumerate(arrays)]
        moved = [np.moveaxis(a, 0, -1) if i in mapped else a for i, a in enumerate(given)]
        compiled = jax.jit(jax.vmap(ours, axes)).lower(*moved).compile()
        assert_matches(compiled(*moved), theirs(*given))
        if backend == NATIVE:
            calls = re.findall(r'custom_call_target="(\w+)"| while\(', compiled.as_text())
            assert calls == [f"jax_sla_{name}"]


def test_65537_systems_and_1025_right_hand_sides(backend):
    @jax.jit
    def solutions(a, b):
        dense = sla.dense
        factor, (qr, tau) = dense.getrf(a)[:2], dense.geqrf(a)
        return [
            dense.getrs(*factor, b),
            dense.getri(*factor)[0] @ b,
            dense.potrs(dense.potrf(a)[0], b),
            dense.hetrs(*dense.hetrf(a)[:2], b),
            dense.trtrs(qr, dense.ormqr(qr, tau, b, trans="T"), lower=False)[0],
        ]

    for count, k in [(65537, 1), (3, 1025)]:
        scales = np.arange(1.0, count + 1)[:, None, None]
        b = normal(np.random.default_rng(0), (count, 2, k))
        for x in solutions(scales * np.eye(2), b):
            assert_close(np.asarray(x) * scales, b, 8)


def test_grouped_solves_with_several_right_hand_sides(backend):
    examples = [example("potrs", n=n, k=4) for n in (3, 6, 3)]
    found = sla.dense.grouped(sla.dense.potrs, *zip(*(each[2] for each in examples), strict=True))
    assert_matches(found, [theirs(*arrays) for _, theirs, arrays in examples])
