"""Run by test_gpu.py with HOTFORGE_DEVICE set. Compiles are slow on PoCL, so a case checks several things at once."""

import os

import hotforge
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

jax.config.update("jax_enable_x64", True)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def whole(rng, *shape, dtype=np.float32):
    return rng.integers(-3, 4, shape).astype(dtype)


def on_device(function, *arguments, host_steps=0):
    assert os.environ["HOTFORGE_DEVICE"] != "cpu"
    before = hotforge.device_stats()
    results = jax.tree.map(np.asarray, jax.jit(function)(*arguments))
    after = hotforge.device_stats()
    assert after.launches > before.launches
    assert after.host_steps - before.host_steps == host_steps
    return results


def check_exactly(function, *arguments):
    for got, want in zip(on_device(lambda *xs: function(jnp, *xs), *arguments), function(np, *arguments), strict=True):
        assert_array_equal(got, want)


def test_kernel_maps_with_vectors_and_without(rng):
    def maps(xp, x, small):
        return x * 2 + x[0], (x[:, 1:] > x[:, :-1]), x.astype(np.float64) + 1, xp.pad(small, 2)[::-1], small << 3

    check_exactly(maps, whole(rng, 300, 1024), whole(rng, 5, 7, dtype=np.int8))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kernel_math(dtype):
    x = np.concatenate([np.linspace(0.01, 30, 500), [0, np.inf, np.nan, 1e20]]).astype(dtype)
    got = on_device(lambda x: (jnp.exp(-x), jnp.log(x), jnp.sin(x), jnp.tanh(x), x**1.5, lax.erf(x), x % 0.75), x)
    with np.errstate(all="ignore"):
        x = x.astype(np.float64)
        want = (np.exp(-x), np.log(x), np.sin(x), np.tanh(x), x**1.5, scipy.special.erf(x), x % 0.75)
    assert_allclose(got, want, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("shape", [(3, 20001), (700, 33), (5, 70, 9)])
def test_kernel_reductions(rng, shape):
    check_exactly(
        lambda _, x: (x.sum(0), x.max(-1), x.sum(), x.argmax(-1), (x > -3).all(1), x.min((0, x.ndim - 1))),
        whole(rng, *shape),
    )


def test_kernel_softmax_and_norm(rng):
    x = rng.normal(size=(131, 300)).astype(np.float32)
    soft, normed = on_device(lambda x: (jax.nn.softmax(x), jax.nn.standardize(x * 2, epsilon=0)), x)
    assert_allclose(soft, scipy.special.softmax(x, axis=1), rtol=1e-5)
    assert_allclose(normed, (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize(
    ("batch", "rows", "columns", "depth", "dtype"),
    [(3, 37, 21, 50, np.float64), (1, 1030, 260, 17, np.float32), (1, 12, 10, 3000, np.float32)],
)
def test_kernel_products(rng, batch, rows, columns, depth, dtype):
    check_exactly(
        lambda xp, a, b: (xp.maximum(a @ b.mT + b[:, None, :, 0], 0), (a[:, ::-1] @ b.mT).mT),
        whole(rng, batch, rows, depth, dtype=dtype),
        whole(rng, batch, columns, depth, dtype=dtype),
    )


def test_kernel_convolution_and_transpose(rng):
    x, w = whole(rng, 2, 13, 14, 5), whole(rng, 3, 3, 5, 12)
    numbers = ("NHWC", "HWIO", "NHWC")
    got = on_device(lambda x, w: lax.conv_general_dilated(x, w, (1, 2), [(1, 1)] * 2, dimension_numbers=numbers), x, w)
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))[:, :, ::2]
    assert_array_equal(got, np.einsum("nhwcij,ijco->nhwo", windows, w))
    check_exactly(lambda _, x: (x.transpose(2, 0, 1),), whole(rng, 3, 45, 70))


def test_kernel_small_steps_of_many_kinds_in_one_block(rng):
    def loss(bias, x, w, labels):
        logits = x @ w + bias
        return (jax.nn.logsumexp(logits, 1) - jnp.take_along_axis(logits, labels[:, None], 1)[:, 0]).sum()

    bias, x, w = (rng.normal(size=shape).astype(np.float32) for shape in [10, (64, 64), (64, 10)])
    labels = rng.integers(10, size=64, dtype=np.int32)
    _, (of_bias, of_w) = on_device(jax.value_and_grad(loss, (0, 2)), bias, x, w, labels)
    errors = scipy.special.softmax(x @ w + bias, 1) - np.eye(10)[labels]
    assert_allclose(of_bias, errors.sum(0), atol=1e-4)
    assert_allclose(of_w, x.T @ errors, atol=1e-4)


def test_scatters_keep_their_order(rng):
    def scatters(x, rows, at, few):
        windows = lax.ScatterDimensionNumbers((1,), (), (0,))
        overlapping = lax.scatter_add(x[:, 0], at[:, None], rows, windows)
        return x.at[at].add(rows), x.at[at].set(rows), x.T.at[:, few].add(rows[:5].T), overlapping

    x, rows = rng.normal(size=(40, 6)), rng.normal(size=(3000, 6))
    at, few = rng.integers(0, 45, 3000), np.array([3, 1, 3, 39, 3])
    added, replaced, some, overlapping = x.copy(), x.copy(), x.copy(), x[:, 0].copy()
    for row, i in zip(rows, at, strict=True):
        added[i : i + 1] += row
        replaced[i : i + 1] = row
        if i + 6 <= 40:
            overlapping[i : i + 6] += row
    np.add.at(some, few, rows[:5])
    for got, want in zip(on_device(scatters, x, rows, at, few), (added, replaced, some.T, overlapping), strict=True):
        assert_array_equal(got, want)


def test_scans(rng):
    def scans(x, long):
        return jnp.cumsum(x, 0), lax.cummax(x, 1, reverse=True), lax.cumsum(long, reverse=True)

    x, long = whole(rng, 150, 1100), whole(rng, 10001, dtype=np.int64)
    down, across, backwards = on_device(scans, x, long)
    assert_array_equal(down, x.cumsum(0))
    assert_array_equal(across, np.maximum.accumulate(x[:, ::-1], 1)[:, ::-1])
    assert_array_equal(backwards, long[::-1].cumsum()[::-1])


@pytest.mark.parametrize(("shape", "dtype"), [((70, 13), np.float64), ((2, 2500), np.float32)])
def test_sorts_are_stable(rng, shape, dtype):
    x = rng.integers(-50, 50, shape).astype(dtype)
    order, (_, top) = on_device(lambda x: (jnp.argsort(x), lax.top_k(x, 5)), x)
    assert_array_equal(order, np.argsort(x, kind="stable"))
    assert_array_equal(top, np.argsort(-x, kind="stable")[:, :5])


def test_transforms(rng):
    x, prime = rng.normal(size=(6, 20)), rng.normal(size=67) + 1j
    got = on_device(lambda x, z: (jnp.fft.rfft2(x), jnp.fft.irfft(x + 1j, 15), jnp.fft.ifft(z)), x, prime)
    for ours, theirs in zip(got, (np.fft.rfft2(x), np.fft.irfft(x + 1j, 15), np.fft.ifft(prime)), strict=True):
        assert_allclose(ours, theirs, atol=1e-13)


@pytest.mark.parametrize(("dtype", "lower"), [(np.float64, True), (np.complex128, False)])
def test_triangular_solve(rng, dtype, lower):
    a = (rng.normal(size=(40, 40)) + 8 * np.eye(40)).astype(dtype) * (1 if lower else 1 + 2j)
    b = rng.normal(size=(40, 5)).astype(dtype)
    got = on_device(lambda a, b: jax.scipy.linalg.solve_triangular(a, b, lower=lower), a, b)
    assert_allclose(got, scipy.linalg.solve_triangular(a, b, lower=lower), atol=1e-13)


@pytest.mark.parametrize("size", [5, 100_000])
def test_loops_in_one_block_and_on_the_host(size):
    def program(x):
        x = lax.fori_loop(0, 7, lambda i, x: lax.cond(i % 3 == 0, lambda: jnp.roll(x, 1), lambda: x + i), x)
        return lax.while_loop(lambda x: x.min() < 1000, lambda x: x * 2, x)

    want = (np.roll(np.arange(size), 3) + 12) * 128
    for _ in range(4):
        assert_array_equal(on_device(program, np.arange(size)), want)


def test_lapack_and_callbacks_run_on_the_host(rng):
    def program(x):
        values = jnp.linalg.eigvalsh(x @ x.T)
        return jax.pure_callback(np.flip, values, values) * 2

    x = rng.normal(size=(12, 12))
    assert_allclose(on_device(program, x, host_steps=3), 2 * np.linalg.eigvalsh(x @ x.T)[::-1], atol=1e-10)


def test_buffers_are_donated_shared_and_exported():
    step = jax.jit(lambda x: x.at[1].add(1), donate_argnums=0)
    x = jax.device_put(np.zeros(3, np.float32))
    kept = jax.device_put(x, may_alias=False)
    for _ in range(5):
        x = step(x)
    assert_array_equal(np.from_dlpack(x), [0, 5, 0])
    assert_array_equal(kept, [0, 0, 0])


def test_exhausted_memory_is_an_error():
    with pytest.raises(jax.errors.JaxRuntimeError, match="out of memory on"):
        jax.jit(lambda: jnp.arange(2**42, dtype=np.float32))()
    assert jnp.int32(2) + 2 == 4


def test_kernels_take_their_sizes_as_arguments(rng):
    def program(xp, x, w):
        y = xp.tanh(x @ w)
        return xp.cumsum(y - y.mean(0), 0), xp.sort(y, 0).T

    compiled, w = jax.jit(lambda x, w: program(jnp, x, w)), rng.standard_normal((24, 40), np.float32)

    def compiles_for(rows, calls=1):
        before, x = hotforge.device_stats().compiles, rng.standard_normal((rows, 24), np.float32)
        for _ in range(calls):
            results = compiled(x, w)
        for got, want in zip(results, program(np, x.astype(float), w), strict=True):
            assert_allclose(got, want, atol=1e-4)
        return hotforge.device_stats().compiles - before

    counts = [compiles_for(rows) for rows in (33, 35, 51, 37, 39, 41, 43, 45, 47, 49)]
    assert counts[0] > 0
    assert counts[6:] == [0] * 4
    # A size that stays gets code of its own.
    assert compiles_for(49, calls=260) > 0
