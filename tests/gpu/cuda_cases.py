"""What only CUDA has: a BLAS, the matrix units and attention. Run with HOTFORGE_DEVICE=cuda."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from device_cases import check_exactly, on_device, rng, whole  # noqa: F401
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

# ruff: noqa: F811
BF16 = jnp.bfloat16
NARROW = [(BF16, BF16), (np.float16, np.float16), (np.int8, np.int8), (np.uint8, np.int8), (np.int8, np.uint8)]


def numbers(rng, dtype, *shape):
    """Products and sums of these are exact in 32 bits."""
    if np.issubdtype(dtype, np.integer):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.integers(-60, 61, shape).astype(dtype)


def sum_type(dtype):
    return np.int32 if np.issubdtype(dtype, np.integer) else np.float32


def exact(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_products(rng, dtype):
    # 2049 needs more bits than a tensor core's shortened float has.
    a, b = whole(rng, 2, 700, 701, dtype=dtype) * 683, whole(rng, 2, 701, 702, dtype=dtype)
    check_exactly(lambda _, a, b: (a @ b, b.mT @ a.mT, b[0, :, 1:].T @ b.reshape(701, -1)), a, b)


@pytest.mark.parametrize("dtype", [BF16, np.float16, np.int8])
def test_large_narrow_products(rng, dtype):
    a, b = numbers(rng, dtype, 1024, 512), numbers(rng, dtype, 1028, 512)
    if dtype == np.float16:
        a /= 64
    wide, own = on_device(lambda a, b: (jnp.matmul(a, b.T, preferred_element_type=sum_type(dtype)), b @ a.T), a, b)
    assert_array_equal(wide, exact(a, b.T))
    assert_array_equal(own, wide.T.astype(dtype))


@pytest.mark.parametrize("shape", [(2, 48, 80, 96), (1, 37, 21, 51), (3, 150, 12, 260), (1, 8, 300, 2048)], ids=str)
@pytest.mark.parametrize(("left", "right"), NARROW, ids=lambda dtype: dtype.__name__)
def test_matrix_units_in_every_layout(rng, left, right, shape):
    batch, rows, columns, depth = shape
    a, b = numbers(rng, left, batch, rows, depth), numbers(rng, right, batch, depth, columns)

    def products(a, at, b, bt):
        def product(x, y, axes):
            return lax.dot_general(x, y, (axes, ((0,), (0,))), preferred_element_type=sum_type(left))

        return [product(x, y, ((i,), (j,))) for x, i in [(a, 2), (at, 1)] for y, j in [(b, 1), (bt, 2)]]

    for got in on_device(products, a, a.mT.copy(), b, b.mT.copy()):
        assert_array_equal(got, exact(a, b))


@pytest.mark.parametrize("dtype", [BF16, np.int8, np.float32])
def test_largest_tiles_with_an_epilogue(rng, dtype):
    a, b, bias = numbers(rng, dtype, 1400, 72), numbers(rng, dtype, 72, 1200), numbers(rng, dtype, 1200)
    got = on_device(lambda a, b, bias: jnp.maximum(a @ b + bias, 0), a, b, bias)
    assert_array_equal(got, np.maximum(exact(a, b).astype(np.int64).astype(dtype) + bias, 0))


@pytest.mark.parametrize(("dtype", "channels"), [(BF16, 16), (np.float16, 3), (np.int8, 8)])
def test_narrow_convolutions(rng, dtype, channels):
    x, w = numbers(rng, dtype, 2, 13, 14, channels), numbers(rng, dtype, 3, 3, channels, 24)

    def convolve(x, w, axes):
        return lax.conv_general_dilated(x, w, (1, 2), [(1, 1)] * 2, None, None, axes, 1, 1, None, sum_type(dtype))

    last, first = on_device(
        lambda x, w, y: (convolve(x, w, ("NHWC", "HWIO", "NHWC")), convolve(y, w, ("NCHW", "HWIO", "NCHW"))),
        *(x, w, x.transpose(0, 3, 1, 2).copy()),
    )
    padded = np.pad(x.astype(np.float64), [(0, 0), (1, 1), (1, 1), (0, 0)])
    want = np.einsum("nhwcij,ijco->nhwo", sliding_window_view(padded, (3, 3), (1, 2))[:, :, ::2], w.astype(np.float64))
    assert_array_equal(last, want)
    assert_array_equal(first, want.transpose(0, 3, 1, 2))


def test_weights_stay_narrow_in_a_loop(rng):
    x, w = whole(rng, 64, 512, dtype=BF16), np.eye(512, dtype=BF16)[::-1].copy()
    loop = jax.jit(lambda x, w: lax.fori_loop(0, 3, lambda _, x: x @ w, x))
    assert_array_equal(loop(x, w), x[:, ::-1])
    assert loop.lower(x, w).compile().memory_analysis().temp_size_in_bytes < w.size * 4


@pytest.mark.parametrize("precision", [None, "highest", "high", "TF32_TF32_F32"])
def test_only_a_lower_precision_rounds_operands(rng, precision):
    a, b = (rng.normal(size=shape).astype(np.float32) for shape in [(70, 100), (100, 90)])
    got = on_device(lambda a, at, b: [jnp.matmul(x, b, precision=precision) for x in (a, at.T)], a, a.T.copy(), b)
    if precision in ("high", "TF32_TF32_F32"):
        a, b = (((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32) for x in (a, b))
    assert_allclose(got, [exact(a, b)] * 2, atol=1e-4)


def attended(q, k, v, change=lambda scores: scores):
    """On [batch, time, head, feature], where several heads of queries may share one of keys."""
    q, k, v = (np.repeat(x.astype(np.float64), q.shape[2] // x.shape[2], 2) for x in (q, k, v))
    weights = scipy.special.softmax(change(np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[-1])), -1)
    return np.einsum("bhqk,bkhd->bqhd", weights, v)


def check_attention(function, arguments, want):
    dtype = arguments[0].dtype
    assert_allclose(on_device(function, *arguments).astype(np.float64), want, atol=16 * float(jnp.finfo(dtype).eps))
    assert "hotforge.attention" in jax.jit(function).lower(*arguments).compile().as_text()


def heads(rng, dtype, rows, keys, depth, count=2, shared_by=1, width=None):
    shapes = [(rows, count * shared_by, depth), (keys, count, depth), (keys, count, width or depth)]
    return [rng.normal(size=(2, *shape)).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float32], ids=lambda dtype: dtype.__name__)
@pytest.mark.parametrize("sizes", [(128, 128, 64), (50, 150, 40), (140, 17, 128), (16, 70, 7)], ids=str)
def test_attention(rng, dtype, sizes):
    arguments = heads(rng, dtype, *sizes)
    check_attention(jax.nn.dot_product_attention, arguments, attended(*arguments))


@pytest.mark.parametrize("dtype", [BF16, np.float32], ids=lambda dtype: dtype.__name__)
def test_attention_with_masks_and_grouped_heads(rng, dtype):
    q, k, v = heads(rng, dtype, 90, 90, 32, shared_by=3)
    bias, mask = rng.normal(size=(1, 6, 90, 90)).astype(dtype), rng.random((2, 1, 90, 90)) < 0.7
    mask[..., 0] = True
    want = attended(q, k, v, lambda s: np.where(mask & np.tri(90, dtype=bool), s + bias.astype(np.float64), -np.inf))
    check_attention(lambda *xs: jax.nn.dot_product_attention(*xs, is_causal=True), (q, k, v, bias, mask), want)


def test_attention_as_people_write_it(rng):
    """Repeated heads that are merged with the batch, capped scores, and rows whose first or all keys are masked."""

    def function(q, k, v, lengths):
        q, k, v = (jnp.repeat(x, 4 // x.shape[2], 2).swapaxes(1, 2).reshape(8, x.shape[1], -1) for x in (q, k, v))
        scores = 3 * jnp.tanh(q @ k.mT / 16).reshape(2, 4, 40, 200)
        scores = jnp.where(jnp.arange(200) >= lengths[:, None, :, None], scores, -jnp.inf).reshape(8, 40, 200)
        powers = jnp.exp(scores - scores.max(-1, keepdims=True))
        return (powers * (1 / powers.sum(-1, keepdims=True)) @ v).reshape(2, 4, 40, -1).swapaxes(1, 2)

    q, k, v = heads(rng, BF16, 40, 200, 256, shared_by=2, width=200)
    lengths = rng.integers(190, size=(2, 40))
    lengths[1, 7] = 200
    with np.errstate(invalid="ignore"):
        want = attended(
            q, k, v, lambda s: np.where(np.arange(200) >= lengths[:, None, :, None], 3 * np.tanh(s), -np.inf)
        )
    assert np.isnan(want[1, 7]).all()
    check_attention(function, (q, k, v, lengths), want)


def test_attention_stores_no_scores():
    x = jax.ShapeDtypeStruct((1, 8192, 4, 64), BF16)
    causal = jax.jit(lambda q, k, v: jax.nn.dot_product_attention(q, k, v, is_causal=True))
    assert causal.lower(x, x, x).compile().memory_analysis().temp_size_in_bytes < 3 * 8192 * 4 * 64 * 4


def test_attention_whose_weights_are_also_a_result(rng):
    q, k, v = (rng.normal(size=(40, 16)).astype(np.float32) for _ in range(3))
    weights, mixed = on_device(lambda q, k, v: (p := jax.nn.softmax(q @ k.T), p @ v), q, k, v)
    assert_allclose(weights, scipy.special.softmax(exact(q, k.T), -1), atol=1e-5)
    assert_allclose(mixed, exact(weights, v), atol=1e-5)


def test_threads_share_the_device(rng):
    step, results = jax.jit(lambda x, w: jnp.cumsum(x @ w, 0) % 7), {}
    inputs = [(whole(rng, 40, 30), whole(rng, 30, 50)) for _ in range(3)]

    def work(i):
        results[i] = [np.asarray(step(*inputs[i]).block_until_ready()) for _ in range(10)]

    threads = [threading.Thread(target=work, args=(i,)) for i in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for i, (x, w) in enumerate(inputs):
        assert_array_equal(results[i], [np.cumsum(x @ w, 0) % 7] * 10)
