"""Products in every type and layout, against NumPy."""

import itertools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from onnx_helpers import InferenceSession, load, one_node, parse

f32, bf16 = np.float32, ml_dtypes.bfloat16
BYTE_PAIRS = list(itertools.product((np.int8, np.uint8), repeat=2))
# Rows, depth and columns: one row, edges of every tile, a right operand packed first or not, several blocks of depth.
SHAPES = [(1, 70, 77), (2, 1100, 130), (7, 33, 9), (37, 129, 67), (201, 2300, 35), (100, 64, 600)]


def codes(rng, dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)


def layouts(a, b, result):
    """The product with each operand as it is and transposed, and with the right one in a loop."""
    for flips in itertools.product((0, 1), repeat=2):
        axes = (((1 - flips[0],), (flips[1],)), ((), ()))
        operands = [x.T.copy() if flip else x for x, flip in zip((a, b), flips, strict=True)]
        yield jax.jit(lambda a, b, axes=axes: lax.dot_general(a, b, axes, preferred_element_type=result))(*operands)
    yield jax.jit(lambda a, b: lax.map(lambda a: lax.dot(a, b, preferred_element_type=result), a))(np.stack([a, a]), b)[
        1
    ]


@pytest.mark.parametrize(("left", "right"), BYTE_PAIRS)
def test_bytes_are_exact(rng, left, right):
    for rows, depth, columns in SHAPES:
        a, b = codes(rng, left, rows, depth), codes(rng, right, depth, columns)
        a[0], b[:, 0] = (max(np.iinfo(t).min, np.iinfo(t).max, key=abs) for t in (left, right))
        for got in layouts(a, b, np.int32):
            assert_array_equal(got, a.astype(float) @ b.astype(float))


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.uint16, np.int32, np.int64])
def test_integers_wrap(rng, x64, dtype):
    a, b = codes(rng, dtype, 45, 600), codes(rng, dtype, 600, 70)
    for got in layouts(a, b, dtype):
        assert_array_equal(got, a @ b)


@pytest.mark.parametrize("dtype", [f32, bf16, np.float16])
def test_floats(rng, dtype):
    for rows, depth, columns in SHAPES:
        a, b = rng.normal(size=(rows, depth)).astype(dtype), rng.normal(size=(depth, columns)).astype(dtype)
        a[0, 0], b[1, 1] = np.inf, 2**-20
        for got in layouts(a, b, f32):
            assert_allclose(got, a.astype(float) @ b.astype(float), atol=5e-6 * depth**0.5, rtol=1e-6)


def test_every_half_widens_exactly():
    for dtype in (np.float16, bf16):
        b = np.arange(1 << 16, dtype=np.uint16).view(dtype).reshape(64, -1)
        wide = b.astype(f32)
        b = np.where(np.isfinite(wide) & (abs(wide) > 2e-38), b, 0).astype(dtype)
        assert_array_equal(jax.jit(lambda a, b: a @ b.astype(f32))(np.eye(64, dtype=f32), b), b.astype(f32))


def test_bfloat16_is_summed_in_the_order_of_amx(rng):
    a, b = rng.normal(size=(9, 96)).astype(bf16), rng.normal(size=(96, 40)).astype(bf16)
    terms = a.astype(f32)[:, :, None] * b.astype(f32)
    chains = np.cumsum(terms.reshape(9, 3, 16, 2, 40), 2)[:, :, -1]
    assert_array_equal(jnp.matmul(a, b, preferred_element_type=f32), np.cumsum(chains.sum(2), 1)[:, -1])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("block", [8, 48, 1056])
def test_weights_with_scales(rng, dtype, block):
    def product(x, q, zeros, scales):
        return x @ ((q.astype(f32) - zeros.astype(f32)) * scales).reshape(1056, -1)

    q, zeros = codes(rng, dtype, 1056 // block, block, 75), codes(rng, dtype, 1056 // block, 1, 75)
    scales = rng.random(zeros.shape, f32)
    for rows in (2, 20):
        x = rng.standard_normal((rows, 1056), f32)
        want = product(x.astype(float), q, zeros, scales)
        assert_allclose(jax.jit(product)(x, q, zeros, scales), want, atol=2e-6 * abs(want).max())
        want = x.astype(float) @ q.astype(float).reshape(1056, -1)
        got = jax.jit(lambda x, q: x @ q.astype(f32))(x, q.reshape(1056, -1))
        assert_allclose(got, want, atol=2e-6 * abs(want).max())


@pytest.mark.parametrize("dtype", [bf16, np.float16, np.int8])
def test_narrow_operands_are_not_converted_whole(dtype):
    a, b = jax.ShapeDtypeStruct((8, 2048), dtype), jax.ShapeDtypeStruct((2048, 2048), dtype)

    def decode(a, b):
        return lax.fori_loop(0, 9, lambda _, a: a @ b, a)

    for function, most in [(jnp.matmul, 1 << 17), (decode, 1.1 * b.size * b.dtype.itemsize)]:
        assert jax.jit(function).lower(a, b).compile().memory_analysis().temp_size_in_bytes < most


@pytest.mark.parametrize("rows", [1, 2, 8])
@pytest.mark.parametrize("batch", [(), (1,), (2,)])
def test_a_few_rows_read_a_transposed_matrix_where_it_is(batch, rows):
    shapes = [jax.ShapeDtypeStruct((*batch, size, 2048), f32) for size in (rows, 1024)]
    assert jax.jit(lambda a, b: a @ b.mT).lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 1 << 20


def test_the_same_bits_on_every_isa_and_thread_count(run_script):
    script = """
        import hashlib, ml_dtypes
        from onnx_helpers import InferenceSession, one_node
        rng, digest = np.random.default_rng(0), hashlib.sha256()
        product = jax.jit(lambda a, b: jnp.matmul(a, b.astype(a.dtype), preferred_element_type="f4"))
        for rows in (1, 2, 11, 70):
            a, b = rng.normal(size=(rows, 1088)).astype("f4"), 30 * rng.normal(size=(1088, 203))
            for left, right in [(jnp.bfloat16, jnp.bfloat16), ("f2", "f2"), ("f4", jnp.bfloat16), ("f4", "i1")]:
                digest.update(np.asarray(product(a.astype(left), b.astype(right))).tobytes())
            for level in (0, 4):
                weights = rng.integers(256, size=(203, 17, 32), dtype="u1"), rng.random((203, 17), "f4")
                sizes = {"K": 1088, "N": 203, "block_size": 64, "accuracy_level": level, "constants": [1, 2]}
                model, feed = one_node("MatMulNBits", [a, *weights], "com.microsoft", **sizes)
                digest.update(InferenceSession(model).run(None, feed)[0].tobytes())
        print(digest.hexdigest())
    """
    machines = [("portable", 1), ("avx2", 3), ("avx512", 2)]
    folder = __file__.rpartition("/")[0]
    assert (
        len({run_script(script, HOTFORGE_ISA=i, HOTFORGE_NUM_THREADS=n, PYTHONPATH=folder) for i, n in machines}) == 1
    )


def run_node(op, inputs, *arguments, **attributes):
    model, feed = one_node(op, inputs, *arguments, **attributes)
    return InferenceSession(model).run(None, feed)[0]


@pytest.mark.parametrize(("left", "right"), BYTE_PAIRS)
@pytest.mark.parametrize("constants", [(), (1, 3)])
def test_onnx_integers_with_zero_points(rng, left, right, constants):
    a, b = codes(rng, left, 2, 19, 300), codes(rng, right, 300, 41)
    a_zero, b_zero = codes(rng, left), codes(rng, right, 41)
    want = (a.astype(int) - a_zero) @ (b.astype(int) - b_zero)
    assert_array_equal(run_node("MatMulInteger", [a, b, a_zero, b_zero], constants=constants), want)
    for groups in (1, 2, 12):
        x, w, w_zero = codes(rng, left, 2, 12, 9, 10), codes(rng, right, 24, 12 // groups, 3, 2), codes(rng, right, 24)
        padded = np.pad(x.astype(int) - a_zero, [(0, 0), (0, 0), (1, 2), (0, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (2, 3))[:, :, ::2]
        pairs = zip(
            np.split(windows, groups, 1), np.split(w.astype(int) - w_zero.reshape(-1, 1, 1, 1), groups), strict=True
        )
        want = np.concatenate([np.einsum("nchwij,ocij->nohw", *pair) for pair in pairs], 1)
        shape = {"group": groups, "pads": [1, 0, 2, 1], "strides": [2, 1], "constants": constants}
        assert_array_equal(run_node("ConvInteger", [x, w, a_zero, w_zero], **shape), want)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_onnx_small_weights_with_a_few_large_ones_are_exact(rng, dtype):
    def weights(*shape):
        return np.clip(rng.laplace(0, 14, shape).round(), -128, 127).astype(np.int8)

    def extremes(*shape):
        return rng.choice(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), shape, p=[0.2, 0.8])

    for rows, depth, columns in [(8, 70, 77), (37, 129, 67), (201, 2300, 35), (11, 9000, 600), (9, 4100, 24)]:
        a, b = extremes(rows, depth), weights(depth, columns)
        assert_array_equal(run_node("MatMulInteger", [a, b], constants=[1]), a.astype(float) @ b.astype(float))
    for channels in (3, 12, 500):
        x, w = extremes(1, channels, 8, 7), weights(40, channels, 3, 3)
        windows = np.lib.stride_tricks.sliding_window_view(x.astype(int), (3, 3), (2, 3))
        assert_array_equal(run_node("ConvInteger", [x, w], constants=[1]), np.einsum("nchwij,ocij->nohw", windows, w))


@pytest.mark.parametrize("node", ["MatMul(x, w)", "Gemm<transB=1>(x, w)"])
def test_onnx_bfloat16_products_round_their_operands_and_sum_in_the_order_of_amx(rng, node):
    a, b = rng.normal(size=(9, 96)).astype(bf16), rng.normal(size=(96, 40)).astype(bf16)
    text = f"g (bfloat16[n,96] a) => (float[n,40] z) {{ x = Mul(a, a)  y = {node}  z = Cast<to=1>(y) }}"
    session = load(text, w=b.T.copy() if node.startswith("Gemm") else b)
    terms = (a * a).astype(f32)[:, :, None] * b.astype(f32)
    chains = np.cumsum(terms.reshape(9, 3, 16, 2, 40), 2)[:, :, -1]
    for rows in (1, 9):
        assert_array_equal(session.run(None, {"a": a[:rows]})[0], np.cumsum(chains.sum(2), 1)[:rows, -1])


@pytest.mark.parametrize("node", ["MatMul(x, w)", "Gemm<transB=1>(x, w)", "Conv(x, w)"])
def test_onnx_products_between_dequantisations_are_sums_of_integers(rng, node):
    """In f32, the large terms that cancel would swallow the small one."""
    a, b = np.full((3, 4096), 255, np.uint8), np.zeros((4096, 16), np.int8)
    b[:2047], b[2047], b[2048:4095], a[:, 2047] = 127, 1, -127, 4
    scales = rng.random(16, f32)
    w = b if node.startswith("MatMul") else b.T
    tail = (1, 1) if node.startswith("Conv") else ()
    text = f"""g (uint8{list(a.shape + tail)} a) => (float y) {{
        x = DequantizeLinear(a, scale, zero)
        w = DequantizeLinear<axis={int(w is b)}>(b, scales)
        y = {node}
    }}""".replace("float y", "float[] y")
    session = load(text, b=w.reshape(w.shape + tail), scale=f32(0.3), zero=np.uint8(3), scales=scales)
    (got,) = session.run(None, {"a": a.reshape(a.shape + tail)})
    assert_array_equal(got.reshape(3, 16), np.tile(f32(0.3) * scales, (3, 1)))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8])
@pytest.mark.parametrize(("depth", "block"), [(640, 32), (100, 16), (90, 6)])
def test_onnx_dequantised_weights(rng, dtype, depth, block):
    blocks = -(-depth // block)
    q, zeros, scales = codes(rng, dtype, depth, 50), codes(rng, dtype, blocks, 50), rng.random((blocks, 50), f32)
    text = f"""g (float[n,{depth}] x) => (float[n,50] y) {{
        w = DequantizeLinear<axis=0, block_size={block}>(q, scales, zeros)
        y = MatMul(x, w)
    }}"""
    session, x = load(text, q=q, zeros=zeros, scales=scales), rng.standard_normal((40, depth), f32)
    want = x @ ((q.astype(float) - zeros.astype(float).repeat(block, 0)[:depth]) * scales.repeat(block, 0)[:depth])
    (got,) = session.run(None, {"x": x})
    assert_allclose(got, want, atol=2e-6 * abs(want).max())
    for rows in (1, 2, 5):
        assert_array_equal(session.run(None, {"x": x[:rows]})[0], got[:rows])


def test_onnx_accuracy_level_4_rounds_runs_of_32_to_bytes(rng):
    packed, scales = codes(rng, np.uint8, 45, 5, 32), rng.random((45, 5), f32)
    weights = (np.stack([packed & 15, packed >> 4], -1).reshape(45, 5, 64) - 8.0) * scales[..., None]
    x = rng.standard_normal((11, 10, 32), f32)
    x[1], x[2, 3, 4] = 0, np.nan
    step = abs(x).max(2, keepdims=True) / f32(127)
    with np.errstate(all="ignore"):
        rounded = np.where(step == 0, 0, np.round(x * (1 / step)) * step.astype(float))
    for level, seen in [(4, rounded), (1, x)]:
        sizes = {"K": 320, "N": 45, "block_size": 64, "accuracy_level": level, "constants": [1, 2]}
        got = run_node("MatMulNBits", [x.reshape(11, -1), packed, scales], "com.microsoft", **sizes)
        assert_allclose(got, seen.reshape(11, -1) @ weights.reshape(45, -1).T, atol=3e-4)


@pytest.mark.parametrize("channels", [1, 3, 4, 6, 12, 64])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_onnx_convolutions_of_bytes_with_any_number_of_channels(rng, channels, dtype):
    x = rng.integers(0, 256, (2, channels, 19, 14), np.uint8).view(dtype)
    w = rng.integers(-128, 128, (70, channels, 3, 5), np.int8)
    model, feed = one_node("ConvInteger", [x, w, dtype(7), np.int8(-3)], constants=[1, 2, 3], pads=[1, 2, 0, 1])
    centred = np.pad(x.astype(int) - 7, [(0, 0), (0, 0), (1, 0), (2, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(centred, (3, 5), (2, 3))
    want = np.einsum("nchwij,ocij->nohw", windows, w.astype(int) + 3)
    assert_array_equal(InferenceSession(model).run(None, feed)[0], want)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_onnx_weights_that_were_widened_for_export_lose_nothing(rng, tmp_path, dtype):
    table, exact, other = (rng.standard_normal((n, 1024), np.float32) for n in (8192, 1024, 1024))
    table, exact, other = (w.astype(dtype).astype(np.float32) for w in (table, exact, other))
    table[5, :3] = [-0.0, 2.0**-24, 1 + 2.0**-7]
    other[-1, -1] = 1 + 2.0**-20
    text = """g (int64[N] ids, float[N,1024] x) => (rows, tied, a, b, exact) {
      rows = Gather(table, ids)  t = Transpose(table)  tied = MatMul(x, t)  a = Gemm <transB = 1> (x, exact)
      b = MatMul(x, other) }"""
    (tmp_path / "m.onnx").write_bytes(parse(text, table=table, exact=exact, other=other).SerializeToString())
    session = InferenceSession(tmp_path / "m.onnx")
    for picked in ([1023], [0, 1, 2, 500, 1023]):
        ids = np.arange(5, 5 + len(picked))
        rows, *results = session.run(None, {"ids": ids, "x": np.eye(1024, dtype=np.float32)[picked]})
        assert rows.tobytes() == table[ids].tobytes()
        for got, want in zip(results, [table.T[picked], exact.T[picked], other[picked], exact], strict=True):
            assert_array_equal(got, want, strict=True)
