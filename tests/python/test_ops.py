"""Ops against NumPy and SciPy, at sizes on both sides of each fast path's threshold."""

import itertools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import scipy.linalg
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal


def whole(rng, *shape, dtype=np.float32):
    return rng.integers(-3, 4, shape).astype(dtype)


def random_move(rng, shape):
    """One op that NumPy and jax.numpy spell alike."""
    axis, rank = int(rng.integers(len(shape))), len(shape)
    size = shape[axis]
    order, start, step = tuple(rng.permutation(rank)), int(rng.integers(size)), int(rng.choice([1, 1, 2, 5, -1]))
    picks, factor = rng.integers(size, size=rng.integers(1, 9)), np.gcd(np.prod(shape), rng.integers(1, 25))
    widths = [tuple(rng.integers(3, size=2)) for _ in shape]
    moves = [
        lambda xp, x: x.transpose(order),
        lambda xp, x: x[(slice(None),) * axis + (slice(start, None, step),)],
        lambda xp, x: x.reshape(factor, -1),
        lambda xp, x: x.reshape(*shape[:axis], 1, *shape[axis:])
        + xp.arange(3, dtype=x.dtype).reshape(3, *[1] * (rank - axis)),
        lambda xp, x: xp.pad(x, widths, constant_values=2),
        lambda xp, x: xp.roll(x, start, axis) - x,
        lambda xp, x: xp.concatenate([x, x * 2, xp.flip(x, axis)], axis),
        lambda xp, x: xp.take(x, picks, axis),
        lambda xp, x: x - x.max(axis, keepdims=True),
        lambda xp, x: x.sum(axis, keepdims=True, dtype=x.dtype),
        lambda xp, x: x.argmax(axis, keepdims=True).astype(x.dtype) + x,
        lambda xp, x: xp.cumsum(x, axis, dtype=x.dtype),
        lambda xp, x: xp.sort(x, axis),
    ]
    return moves[rng.integers(len(moves))]


@pytest.mark.parametrize("seed", range(60))
def test_random_chains_of_movement_and_reductions(seed):
    rng = np.random.default_rng(seed)
    start = want = whole(rng, *rng.choice([1, 2, 3, 8, 17, 40], rng.integers(1, 4)), dtype=np.int32)
    moves = []
    while len(moves) < 8 and want.size < 200_000:
        moves.append(random_move(rng, want.shape))
        want = moves[-1](np, want)

    def chain(x):
        for move in moves:
            x = move(jnp, x)
        return x

    assert_array_equal(jax.jit(chain)(start), want)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.complex64])
@pytest.mark.parametrize("spec", ["bmk,bkn->bmn", "bkm,bnk->bmn", "mbk,kn->nbm", "bmk,k->mb", "bkm,bkn->mn"])
def test_products(rng, x64, dtype, spec):
    for sizes in ((1, 3, 3, 3), (5, 13, 12, 11), (2, 50, 130, 400), (1, 1, 70, 90), (8, 9, 16, 1100)):
        size = dict(zip("bmnk", sizes, strict=True))
        a, b = (whole(rng, *(size[c] for c in term), dtype=dtype) for term in spec.split("->")[0].split(","))
        if dtype is np.complex64:
            a, b = a + 1j * a[::-1], b - 2j * b[::-1]
        assert_array_equal(jnp.einsum(spec, a, b), np.einsum(spec, a, b))


@pytest.mark.parametrize("layout", [("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")])
@pytest.mark.parametrize(("groups", "stride", "dilation"), [(1, 1, 1), (2, 2, 1), (8, 1, 2)])
def test_convolution_and_its_gradients(rng, layout, groups, stride, dilation):
    x, w = whole(rng, 3, 14, 13, 8), whole(rng, 3, 2, 8 // groups, 24)

    def reference(x, w):
        padded = np.pad(x, [(0, 0), (1, 2), (0, 0), (0, 0)])[:, :, 1:]
        patches = sliding_window_view(padded, (2 * dilation + 1, dilation + 1), (1, 2))
        patches = patches[:, ::stride, ::stride, :, ::dilation, ::dilation]
        pairs = zip(np.split(patches, groups, 3), np.split(w, groups, 3), strict=True)
        return np.concatenate([np.einsum("nhwcij,ijco->nhwo", p, k) for p, k in pairs], 3)

    def convolve(x, w):
        x, w = jnp.einsum(f"NHWC->{layout[0]}", x), jnp.einsum(f"HWIO->{layout[1]}", w)
        y = lax.conv_general_dilated(x, w, (stride,) * 2, [(1, 2), (-1, 0)], None, (dilation,) * 2, layout, groups)
        return jnp.einsum(f"{layout[2]}->NHWC", y)

    want = reference(x, w)
    assert_array_equal(jax.jit(convolve)(x, w), want)
    # A gradient is the adjoint: <dy, conv(u, w)> = <dx, u>.
    dy, u, v = whole(rng, *want.shape), whole(rng, *x.shape), whole(rng, *w.shape)
    dx, dw = jax.jit(lambda x, w, dy: jax.vjp(convolve, x, w)[1](dy))(x, w, dy)
    assert np.vdot(dx, u) == np.vdot(dy, reference(u, w))
    assert np.vdot(dw, v) == np.vdot(dy, reference(x, v))


def test_the_padding_of_an_empty_input_is_convolved():
    weights = np.array([2, np.nan, np.inf], np.float32).reshape(3, 1, 1)
    got = lax.conv_general_dilated(np.zeros((1, 1, 0), np.float32), weights, (1,), [(1, 1)])
    assert_array_equal(got, [[[0, 0], [np.nan, np.nan], [np.nan, np.nan]]])


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 2)])
def test_max_pool_gradient_goes_to_the_first_maximum(rng, size, stride):
    x = whole(rng, 9, 11)
    got = jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (size, size), (stride, stride), "VALID").sum())(x)
    want = np.zeros_like(x)
    for i, j in itertools.product(range(0, 10 - size, stride), range(0, 12 - size, stride)):
        di, dj = divmod(x[i : i + size, j : j + size].argmax(), size)
        want[i + di, j + dj] += 1
    assert_array_equal(got, want)


@pytest.mark.parametrize("length", [1, 5, 128, 129, 3000, 9000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint32])
def test_sorts_are_stable(rng, x64, length, dtype):
    x, y = (rng.integers(0 if dtype is np.uint32 else -50, 50, (3, length)).astype(dtype) for _ in range(2))
    assert_array_equal(jnp.argsort(x), np.argsort(x, kind="stable"))
    assert_array_equal(jnp.lexsort((x, y)), np.lexsort((x, y)))
    for k in {1, (length + 20) // 21, length}:
        assert_array_equal(lax.top_k(x, k)[1], np.argsort(-x.astype(np.float64), kind="stable")[:, :k])


def test_sort_with_a_comparator_that_has_no_key(rng):
    z = (whole(rng, 4, 37) + 1j * whole(rng, 4, 37)).astype(np.complex64)
    program = """func.func @main(%z: tensor<4x37xcomplex<f32>>) -> tensor<4x37xcomplex<f32>> {
      %0 = "stablehlo.sort"(%z) ({ ^bb0(%a: tensor<complex<f32>>, %b: tensor<complex<f32>>):
        %1 = stablehlo.compare LT, %a, %b : (tensor<complex<f32>>, tensor<complex<f32>>) -> tensor<i1>
        stablehlo.return %1 : tensor<i1>
      }) {dimension = 1 : i64} : (tensor<4x37xcomplex<f32>>) -> tensor<4x37xcomplex<f32>>
      return %0 : tensor<4x37xcomplex<f32>> }"""
    from jax.extend.backend import get_compile_options

    device = jax.devices()[0]
    executable = device.client.compile_and_load(program, [device], get_compile_options(1, 1))
    assert_array_equal(
        executable.execute_sharded([jnp.asarray(z)]).disassemble_into_single_device_arrays()[0][0], np.sort(z)
    )


@pytest.mark.parametrize("length", [1, 2, 7, 12, 31, 37, 64, 74, 210, 1009])
@pytest.mark.parametrize("batch", [1, 19])
def test_fft(rng, x64, length, batch):
    x = rng.normal(size=(batch, length))
    z = x + 1j * rng.normal(size=x.shape)
    for name, data in [("fft", z), ("ifft2", z), ("rfft", x), ("rfft2", x)]:
        assert_allclose(getattr(jnp.fft, name)(data), getattr(np.fft, name)(data), atol=1e-11)
    assert_allclose(jnp.fft.irfft2(np.fft.rfft2(x), x.shape), x, atol=1e-13)
    assert_allclose(jnp.fft.fft2(z.astype(np.complex64)), np.fft.fft2(z), atol=2e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fft_along_an_inner_axis_of_few_lines(rng, x64, dtype):
    for shape in np.ndindex(3, 7, 4):
        x = rng.normal(size=np.add(shape, 1)).astype(dtype)
        assert_allclose(jnp.fft.fft2(x), np.fft.fft2(x), atol=1e-5, err_msg=str(x.shape))


@pytest.mark.parametrize("n", [1, 3, 6, 7, 50, 131])
@pytest.mark.parametrize("imaginary", [0, 1j])
def test_factorisations(rng, x64, n, imaginary):
    a, b = (
        rng.normal(size=(2, n, n)) + imaginary * rng.normal(size=(2, n, n)),
        rng.normal(size=(2, n, 5)) * (1 + imaginary),
    )
    positive = a @ a.conj().mT + np.eye(n)
    lower = np.linalg.cholesky(positive)
    assert_allclose(jnp.linalg.cholesky(positive), lower, atol=1e-10)
    assert np.isnan(jnp.linalg.cholesky(-positive)[:, -1]).all()
    assert_allclose(jnp.linalg.solve(a, b), np.linalg.solve(a, b), rtol=1e-7, atol=1e-9)
    for tall in (a[0, :, : (n + 1) // 2], a[0, : (n + 1) // 2]):
        for got, want in zip(jax.scipy.linalg.lu(tall), scipy.linalg.lu(tall), strict=True):
            assert_allclose(got, want, atol=1e-10)
    for trans in range(3):
        want = scipy.linalg.solve_triangular(lower[0], b[0], trans, lower=True)
        assert_allclose(jax.scipy.linalg.solve_triangular(lower[0], b[0], trans, lower=True), want, atol=1e-10)


def test_spectral_routines_reach_lapack(rng, x64):
    a = rng.normal(size=(12, 12))
    assert_allclose(jnp.linalg.eigvalsh(a + a.T), np.linalg.eigvalsh(a + a.T))
    assert_allclose(np.sort_complex(jnp.linalg.eigvals(a)), np.sort_complex(np.linalg.eigvals(a)))
    assert_allclose(jax.grad(lambda m: jnp.linalg.svdvals(m).sum())(a), np.matmul(*np.linalg.svd(a)[::2]), atol=1e-10)
    t, z = jax.scipy.linalg.schur(a)
    assert_allclose(z @ t @ z.T, a, atol=1e-10)
    assert_allclose(jnp.matmul(*jnp.linalg.qr(a)), a, atol=1e-12)


NARROW = [
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float8_e4m3b11fnuz",
    "float8_e3m4",
    "float8_e4m3",
    "float4_e2m1fn",
]


@pytest.mark.parametrize("name", NARROW)
def test_narrow_floats_convert_as_numpy_does(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=f"u{dtype.itemsize}").view(dtype)
    with np.errstate(all="ignore"):
        values = codes.astype(np.float32)
        assert_array_equal(jnp.asarray(codes).astype(np.float32), values)
        steps = np.unique(values[np.isfinite(values) & ((abs(values) > 1e-36) | (values == 0))])
        ties = steps[1:] / 2 + steps[:-1] / 2
        probes = np.concatenate(
            [steps, ties, np.nextafter(ties, 0), ties * np.float32(1.0000002), steps * 2, [np.inf]], dtype=np.float32
        )
        assert_array_equal(
            np.asarray(jnp.asarray(probes).astype(dtype)).astype(np.float32), probes.astype(dtype).astype(np.float32)
        )


@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "tanh", "reciprocal", "abs"]
)
def test_complex_functions(rng, name):
    z = (rng.normal(size=2000) * 10 ** rng.uniform(-4, 1.2, 2000)).astype(np.float32).view(np.complex64)
    assert_allclose(getattr(jnp, name)(z), getattr(np, name)(z.astype(np.complex128)), rtol=2e-6)


def test_scatter_applies_updates_in_order_and_drops_the_outside(rng):
    rows, updates = rng.integers(0, 12, 3000), rng.normal(size=(3000, 20)).astype(np.float32)
    want = np.zeros((12, 20), np.float32)
    np.add.at(want, rows, updates)
    assert_array_equal(jnp.zeros((10, 20)).at[rows].add(updates, mode="drop"), want[:10])
    assert_array_equal(jnp.zeros(10).at[rows].add(updates[:, 0], mode="drop"), want[:10, 0])


def test_many_updates_to_a_small_array(rng):
    rows, updates = rng.integers(0, 12, 60_000), whole(rng, 60_000, 3)
    sums, peaks = np.ones((12, 3), np.float32), np.full(12, -9, np.float32)
    np.add.at(sums, rows, updates)
    np.maximum.at(peaks, rows, rows * updates[:, 0])
    assert_array_equal(jnp.ones((10, 3)).at[rows].add(updates, mode="drop"), sums[:10])
    assert_array_equal(jnp.full(12, -9.0).at[np.tile(rows, 2)].max(np.tile(rows * updates[:, 0], 2)), peaks)


def test_cumulative_ops(rng):
    x = rng.normal(size=(70, 300)).astype(np.float32)
    for axis in (0, 1):
        assert_allclose(jnp.cumsum(x, axis), x.astype(np.float64).cumsum(axis), rtol=1e-6, atol=1e-7)
        assert_array_equal(
            lax.cummax(x, axis, reverse=True), np.flip(np.maximum.accumulate(np.flip(x, axis), axis), axis)
        )
        assert_allclose(
            lax.cumlogsumexp(x, axis), np.logaddexp.accumulate(x.astype(np.float64), axis), rtol=1e-5, atol=1e-6
        )


@pytest.mark.parametrize("size", [2, 5, 8])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_running_window_starts_from_its_initial_value(size, reverse):
    x = -np.arange(size, dtype=np.float32)
    padding = (0, size - 1) if reverse else (size - 1, 0)
    assert_array_equal(lax.reduce_window(x, np.float32(1), lax.max, (size,), (1,), [padding]), np.ones(size))


def test_random_bits_are_those_of_xla(run_script):
    run_script(
        """
        from jax import lax
        jax.config.update("jax_enable_x64", True)

        def draws():
            for impl in ("threefry2x32", "rbg", "unsafe_rbg"):
                key = jax.random.split(jax.random.key(7, impl=impl))[1]
                yield jax.random.uniform(key, (5, 7), np.float32), 0
                yield jax.random.bits(key, (9,), np.uint8), 0
                yield jax.random.normal(key, (1000,), np.float32), 1e-5
                yield jax.random.normal(key, (1000,), np.float64), 1e-12
            for algorithm in (lax.RandomAlgorithm.RNG_THREE_FRY, lax.RandomAlgorithm.RNG_PHILOX):
                for shape in ((), (7,), (3, 4, 5), (3, 5)):
                    for dtype in (np.uint32, np.uint64, np.uint16, np.uint8):
                        for part in lax.rng_bit_generator(np.uint64([2**40 + 3, 2**64 - 2]), shape, dtype, algorithm):
                            yield part, 0

        ours = list(draws())
        with jax.default_device(jax.devices("cpu")[0]):
            for (got, tolerance), (want, _) in zip(ours, draws(), strict=True):
                assert got.device.platform == "hotforge" and want.device.platform == "cpu"
                assert np.allclose(got, want, tolerance, 0) if tolerance else np.array_equal(got, want)
        """,
        JAX_PLATFORMS="hotforge,cpu",
    )


def test_the_system_lapack_serves_when_jaxlib_has_registered_nothing(run_script):
    run_script(
        """
        from hotforge import _library
        call = _library.call
        _library.call = lambda name, *args: None if name == "register_target" else call(name, *args)
        jax.config.update("jax_enable_x64", True)
        from jax.lax import linalg

        rng = np.random.default_rng(0)
        for dtype in (np.float32, np.float64, np.complex64, np.complex128):
            tall = rng.normal(size=(2, 9, 6)) + (1j * rng.normal(size=(2, 9, 6)) if dtype().dtype.kind == "c" else 0)
            tall = tall.astype(dtype)
            a = tall[:, :6]
            h = a @ a.conj().mT

            def close(got, want):
                np.testing.assert_allclose(got, want, atol=1000 * np.finfo(dtype).eps)

            w, v = jnp.linalg.eigh(h)
            close(h @ v, v * w[:, None])
            w, v = jnp.linalg.eig(a)
            close(a @ v, v * w[:, None])
            for x in (tall, tall.mT):
                u, s, vh = jnp.linalg.svd(x, full_matrices=False)
                close(u * s[:, None] @ vh, x)
                close(jnp.linalg.svd(x)[1], np.linalg.svd(x)[1])
                close(jnp.matmul(*jnp.linalg.qr(x, "complete")), x)
            q, r, order = linalg.qr(tall[0], pivoting=True)
            close(q @ r, tall[0][:, order])
            for t, z in (linalg.schur(a), jax.scipy.linalg.hessenberg(a, calc_q=True)):
                close(z @ t @ z.conj().mT, a)
            close(linalg.tridiagonal(h)[1].sum(-1), np.trace(h, axis1=1, axis2=2).real)
            assert np.isnan(jnp.linalg.svd(a * np.nan)[1]).all()
        assert "/liblapack.so" in open("/proc/self/maps").read()
        """
    )


@pytest.mark.skipif(not hasattr(lax, "fma"), reason="this JAX has no fused multiply-add")
def test_fused_multiply_add_rounds_once():
    x = np.full(3, 1 + 2.0**-20, np.float32)
    for fused in (lax.fma, lax.fmuladd):
        assert_array_equal(fused(x, x, -(x[0] * x[0])), np.full(3, 2.0**-40, np.float32))
