import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sla as sla
from tests.attention.support import ON_GPU
from tests.support import run_python

X = np.ones((2, 6, 4, 8), "float32")
IDS = np.zeros((2, 6), int)
SPANS = sla.Ragged.from_lengths([2, 4])


def padded(q=X, k=X, v=X, **options):
    return sla.dot_product_attention(q, k, v, **options)


def packed(q_spans=SPANS, kv_spans=SPANS, **options):
    return sla.varlen_attention(X[0], X[0], X[0], q_spans, kv_spans, **options)


def paged(table, lengths=(2, 4)):
    kv_spans = sla.Ragged.from_lengths(lengths)
    return sla.varlen_attention(X[0], X, X, SPANS, kv_spans, block_table=table)


def like(*shape):
    return jnp.zeros(shape, "float32")


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: padded(q_lengths=[1, 2]), ValueError, "only q_lengths .* both .* or neither"),
        (lambda: padded(kv_lengths=[1, 2]), ValueError, "only kv_lengths"),
        (lambda: padded(q_lengths=[1, 7], kv_lengths=[1, 1]), ValueError, r"q_lengths\[1\] is 7"),
        (lambda: padded(q_lengths=[1, 1], kv_lengths=[-1, 1]), ValueError, r"lengths\[0\] is -1"),
        (lambda: padded(q_lengths=[1, 2**32 + 3], kv_lengths=[1, 1]), ValueError, r"\[1\] is 429"),
        (lambda: padded(q_lengths=[1.5, 1], kv_lengths=[1, 1]), TypeError, r"\[0\] is 1.5"),
        (lambda: padded(q_lengths=[1], kv_lengths=[1]), ValueError, "each of 2 members"),
        (lambda: padded(X[0]), ValueError, r"q has shape .* \[B, S, H, D\]"),
        (lambda: padded(X[:1]), ValueError, "agree in B"),
        (lambda: padded(X[..., :4]), ValueError, "agree in D"),
        (lambda: padded(v=X[:, :3]), ValueError, "k has shape .* v has"),
        (lambda: padded(X[:, :, :3]), ValueError, "3 heads and k has 4"),
        (lambda: padded(*3 * [X[:, :, :0]]), ValueError, "0 heads"),
        (lambda: padded(*3 * [X[..., :0]]), ValueError, "head size"),
        (lambda: padded(1j * X), TypeError, "complex64"),
        (lambda: padded(k=X.astype(jnp.float8_e4m3fn)), TypeError, "float8.*; use float16"),
        (lambda: padded("q"), TypeError, "q must be"),
        (lambda: padded(layout="THD"), ValueError, "layout is 'THD'"),
        (lambda: padded(is_causal=True), TypeError, "no option 'is_causal'; it has causal"),
        (lambda: padded(causal="yes"), TypeError, "causal must be"),
        (lambda: padded(return_lse=1), TypeError, "return_lse must be"),
        (lambda: padded(align="left"), ValueError, "align is 'left'"),
        (lambda: padded(window=3), TypeError, "a pair"),
        (lambda: padded(window=(-1, 0)), ValueError, r"window\[0\] is -1.* None for an open end"),
        (lambda: padded(window=(1, 0.5)), TypeError, r"window\[1\]"),
        (lambda: padded(scale=np.nan), ValueError, "scale is nan"),
        (lambda: jax.jit(lambda s: padded(scale=s))(1.0), TypeError, "scale must be a concrete"),
        (lambda: padded(softcap=0), ValueError, "None for no cap"),
        (lambda: padded(softcap=1e38), ValueError, "None for no cap"),
        (lambda: padded(scale=1e39), ValueError, "keep it within"),
        (lambda: padded(head_dim=9), ValueError, "head_dim is 9; .* 1 to 8"),
        (lambda: padded(implementation="cudnn"), ValueError, "implementation is 'cudnn'"),
        (lambda: sla.qkv_packed_attention(X), ValueError, r"\[B, S, 3, H, D\]"),
        (lambda: sla.qkv_packed_attention(like(1, 2, 4, 1, 1)), ValueError, r"\[B, S, 3, H, D\]"),
        (lambda: packed([0, 2, 6]), TypeError, "q_spans must be a Ragged"),
        (
            lambda: packed(sla.Ragged.from_lengths([6])),
            ValueError,
            "1 sequences and kv_spans has 2",
        ),
        (
            lambda: packed(SPANS, sla.Ragged([0, 3], [2, 4])),
            ValueError,
            "kv_spans: span 1 .* 6 rows",
        ),
        (lambda: packed(max_q_length=3), ValueError, r"lengths\[1\] is 4, over max_q_length=3"),
        (lambda: packed(max_kv_length=-1), ValueError, "max_kv_length is -1"),
        (lambda: packed(sla.Ragged([0, 1], [2, 2])), ValueError, "q_spans: span 0 .* overlaps"),
        (lambda: packed(alibi_slopes=like(2, 4)), ValueError, "each of 4 query heads"),
        (lambda: packed(bias=like(6, 6)), TypeError, "no option 'bias'"),
        (lambda: padded(dropout_rate=1.0), ValueError, "below 1"),
        (lambda: padded(dropout_rate=0.1), ValueError, "give a dropout_key"),
        (lambda: padded(dropout_rate=0.1, dropout_key=3), TypeError, "must be one key"),
        (lambda: padded(bias=like(6, 6) > 0), TypeError, "pass booleans as mask"),
        (lambda: padded(bias=like(2, 6, 6)), ValueError, r"must broadcast .* \(2, 4, 6, 6\)"),
        (lambda: padded(mask=like(6, 6)), TypeError, "use booleans"),
        (lambda: padded(segment_ids=like(2, 6)), TypeError, "segment_ids"),
        (lambda: padded(segment_ids=[0] * 6), ValueError, r"must be \(2, 6\)"),
        (lambda: padded(X[:, :5], segment_ids=IDS), ValueError, "as many keys as queries"),
        (
            lambda: padded(segment_ids=IDS, q_lengths=[1, 1], kv_lengths=[1, 1]),
            ValueError,
            "not both",
        ),
        (lambda: packed(block_table=[[0], [1]]), ValueError, r"\[pages, page_size, H, D\]"),
        (lambda: paged([0, 1]), ValueError, "a row of pages for each of 2"),
        (lambda: paged([[0], [2]]), ValueError, r"block_table\[1, 0\] is 2, but k has 2 pages"),
        (lambda: paged([[0], [2**32]]), ValueError, r"block_table\[1, 0\] is 429"),
        (lambda: paged([[0], [1]], (2, 7)), ValueError, r"lengths\[1\] is 7, .* 6 rows"),
        (lambda: paged([[0.0], [1.0]]), TypeError, "block_table"),
    ],
)
def test_bad_arguments_are_named(transform, call, error, message):
    with pytest.raises(error, match=message):
        transform(call)()


def test_spans_that_left_jit_are_checked_where_they_are_used():
    with pytest.raises(ValueError, match=r"q_spans: span 0 .* overlaps"):
        packed(jax.jit(sla.Ragged)(np.array([0, 1]), np.array([2, 2])))


def test_too_many_rows_are_refused():
    x = jax.ShapeDtypeStruct((1, 2**29 + 1, 1, 1), "bfloat16")
    with pytest.raises(ValueError, match="split it"):
        jax.eval_shape(padded, x, x, x)


@pytest.mark.parametrize(
    ("x", "message"),
    [(X.astype("float64"), "float64"), (np.ones((1, 1, 1, 257), "float32"), "257")],
)
def test_what_the_kernels_cannot_do_goes_to_xla_unless_they_are_named(x, message):
    np.testing.assert_allclose(padded(x, x, x), x, rtol=1e-6)
    with pytest.raises(ValueError, match=f"{message}.* use 'auto' or 'xla'"):
        padded(x, x, x, implementation="pallas_interpret")


@pytest.mark.skipif(ON_GPU, reason="there is a GPU")
def test_the_kernels_need_a_gpu():
    with pytest.raises(ValueError, match="need a GPU"):
        padded(implementation="pallas")


def test_a_jax_without_triton_uses_xla(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax.experimental.pallas.triton", None)
    lowered = jax.jit(padded).trace(*3 * [X[:, :5]]).lower(lowering_platforms=("cuda",))
    assert "custom_call" not in lowered.as_text()
    named = jax.jit(lambda: padded(implementation="pallas")).trace()
    with pytest.raises(ValueError, match="no Triton back end"):
        named.lower(lowering_platforms=("cuda",))


def test_pallas_is_not_imported_until_it_is_used():
    code = "import sys, jax_sla; print('jax.experimental.pallas' in sys.modules)"
    assert run_python("-c", code).stdout == "False\n"


def test_dtypes_promote_and_gradients_keep_their_own():
    q, k = jnp.asarray(X, "bfloat16"), jnp.asarray(X)
    out, pull_back = jax.vjp(padded, q, k, k)
    assert [x.dtype for x in (out, *pull_back(out))] == [k.dtype, q.dtype, k.dtype, k.dtype]
    assert padded(*3 * [X.astype(int)]).dtype == np.float64
