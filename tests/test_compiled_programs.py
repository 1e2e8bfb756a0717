"""What XLA is given: how many calls, which constants, how much memory."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sla as sla
from tests.support import assert_close, compiled_text, custom_calls, grid, solvers, system

FACTOR, SOLVE, OUTER = "jax_sla_direct_factor", "jax_sla_direct_solve", "jax_sla_sampled_outer"


@pytest.mark.cpu_kernels
def test_a_nested_vmap_is_one_fused_call_without_workspace():
    A, b = system(batch=(20, 30), n=30)
    solve = jax.vmap(jax.vmap(sla.solve))
    assert custom_calls(solve, A, b) == [SOLVE]
    assert jax.jit(solve).lower(A, b).compile().memory_analysis().temp_size_in_bytes < b.nbytes


def test_a_vmap_over_b_does_not_copy_the_matrix():
    A, b = system()
    text = compiled_text(jax.vmap(sla.solve, (None, 0)), A, jnp.stack([b] * 50))
    assert f"[1,{A.pattern.nnz}]" in text
    assert f"[50,{A.pattern.nnz}]" not in text


@pytest.mark.cpu_kernels
def test_a_gradient_factors_once():
    A, b = system(batch=(3,))
    gradient = jax.vmap(jax.grad(lambda A, b: (sla.solve(A, b) ** 2).sum()))
    assert custom_calls(gradient, A, b) == [FACTOR, SOLVE, SOLVE, OUTER]


@pytest.mark.cpu_kernels
def test_a_factor_is_neither_recomputed_nor_stacked_in_a_scan():
    A, b = system()

    def march(A):
        F = sla.factor(A)
        return jax.lax.scan(lambda x, _: (F.solve(x), None), b, length=50)[0].sum()

    text = compiled_text(jax.grad(march), A)
    assert text.count(f'"{FACTOR}"') == 1
    assert FACTOR in text[text.index("ENTRY") :]
    assert f"[50,{jax.tree.leaves(sla.factor(A))[1].size}]" not in text


def test_the_program_does_not_grow_with_the_batch():
    def operations(batch):
        A, b = system(batch=(batch,))
        gradient = jax.vmap(jax.grad(lambda A, b: sla.solve(A, b, on_failure="raise").sum()))
        return jax.jit(gradient).lower(A, b).as_text().count("\n")

    assert operations(2) == operations(2000)


@pytest.mark.cpu_kernels
def test_call_sites_share_the_index_tables():
    A = sla.as_sparse(grid(40))

    def tables(calls):
        def chain(A, x):
            for _ in range(calls):
                x = A @ sla.solve(
                    A, jax.lax.scan(lambda y, _: (sla.solve(A, y), 0), x, length=2)[0]
                )
            return x.sum()

        text = jax.jit(jax.grad(chain)).lower(A, jnp.ones(1600)).as_text()
        return len(re.findall(r"constant.*tensor<\d{4,}xi32>", text))

    assert tables(5) == tables(2) <= 4  # the plan, the indices, and the rows and the columns


def test_equal_patterns_share_one_compilation():
    traces = []
    solve = jax.jit(lambda A: traces.append(A) or sla.solve(A, np.ones(16)))
    assert_close(solve(sla.as_sparse(grid(4))), 2 * solve(sla.as_sparse(2 * grid(4))))
    assert len(traces) == 1


@pytest.mark.cpu_kernels
def test_export_with_a_symbolic_batch():
    A, b = system(batch=(5,))
    ours, dense = solvers(A.pattern)
    (batch,) = jax.export.symbolic_shape("batch")
    types = [jax.ShapeDtypeStruct((batch, array.shape[1]), array.dtype) for array in (A.values, b)]
    allowed = [jax.export.DisabledSafetyCheck.custom_call(SOLVE)]
    exported = jax.export.export(jax.jit(ours), disabled_checks=allowed)(*types)
    assert_close(exported.call(A.values, b), dense(A.values, b))
