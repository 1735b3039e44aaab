"""The ops of com.microsoft, against onnxruntime, which defines them."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from hotforge.onnx import InferenceSession
from onnx_helpers import assert_same, one_node, peer

f32, i32, u8 = np.float32, np.int32, np.uint8


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.standard_normal(shape, f32)


@pytest.fixture
def codes(rng):
    # onnxruntime's products of unsigned by signed bytes saturate on AVX2 beyond this range.
    return lambda *shape, dtype=u8: rng.integers(*((0, 256) if dtype == u8 else (-63, 64)), shape).astype(dtype)


def run_both(op, inputs, **options):
    model, feed = one_node(op, inputs, domain=options.pop("domain", "com.microsoft"), **options)
    return InferenceSession(model).run(None, feed), peer(model).run(None, feed)


def check(op, *inputs, tolerance=1e-5, **options):
    assert_same(*run_both(op, inputs, **options), tolerance, f"{op} {options}")


def check_codes(op, *inputs, **options):
    """A value on a boundary may round either way."""
    (ours,), (theirs,) = run_both(op, inputs, **options)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert np.ptp(theirs.astype(int)) > 2
    error = np.abs(ours.astype(int) - theirs)
    assert error.max() <= 1, options
    assert error.mean() < 0.02, options


def test_gelus(normal):
    x, bias = 3 * normal(2, 5, 16), normal(16)
    check("Gelu", x)
    check("BiasGelu", x, bias)
    check("FastGelu", x)
    check("FastGelu", x, bias)
    check("QuickGelu", x)
    check("QuickGelu", x, alpha=1.0)


def test_norms(normal):
    x, scale, shift, bias = normal(2, 5, 16), normal(16), normal(16), normal(16)
    for skip in (normal(2, 5, 16), normal(5, 16)):
        check("SkipLayerNormalization", x, skip, scale)
        check("SkipLayerNormalization", x, skip, scale, shift, bias, epsilon=0.1, outputs=[0, 3])
        check("SkipSimplifiedLayerNormalization", x, skip, scale, bias, epsilon=0.1, outputs=[0, 3])
    check("SimplifiedLayerNormalization", x, scale, domain="", epsilon=0.1)
    check("SimplifiedLayerNormalization", x, normal(5, 16), domain="", axis=1, outputs=[0, 1])
    check("SkipLayerNormalization", *(a.astype(np.float16) for a in (x, 2 * x, scale, shift)), tolerance=2e-3)


def test_embeddings(rng, normal):
    ids, segments, positions = (rng.integers(size, size=(2, 5), dtype=i32) for size in (20, 2, 9))
    mask = i32([[1, 1, 1, 0, 0], [1] * 5])
    tables, norm = (normal(20, 8), normal(9, 8)), (normal(8), normal(8))
    op = "EmbedLayerNormalization"
    check(op, ids, None, *tables, None, *norm, outputs=[0, 1])
    check(op, ids, segments, *tables, normal(2, 8), *norm, mask, outputs=[0, 1, 2], epsilon=0.1)
    check(op, ids, segments, *tables, normal(2, 8), *norm, mask, positions, outputs=[0, 1])
    with pytest.raises(ValueError, match="an index is outside"):
        check(op, ids - 20, None, *tables, None, *norm, outputs=[0, 1])


def test_fused_products(normal):
    for flags in itertools.product([0, 1], repeat=4):
        names = ("transA", "transB", "transBatchA", "transBatchB")
        check("FusedMatMul", normal(3, 3, 3, 3), normal(3, 3, 3, 3), alpha=0.5, **dict(zip(names, flags, strict=True)))
    check("FusedMatMul", normal(2, 5, 7), normal(4, 7), transB=1)
    check("FusedGemm", normal(5, 7), normal(4, 7), normal(4), transB=1, activation="Relu")
    check("FusedGemm", normal(5, 7), normal(7, 4), activation="LeakyRelu", activation_alpha=0.3)
    x, w, bias = normal(1, 4, 6, 6), normal(6, 2, 3, 3), normal(6)
    for name, parameters in {
        "Relu": [],
        "Tanh": [],
        "LeakyRelu": [0.1],
        "Clip": [-1.0, 2.0],
        "HardSigmoid": [0.2, 0.5],
    }.items():
        more = {"activation_params": parameters} if parameters else {}
        check("FusedConv", x, w, bias, group=2, pads=[1] * 4, activation=name, **more)
    check("FusedConv", x, w, bias, normal(1, 6, 4, 4), group=2, activation="Relu")


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("rows", [(1,), (1, 1), (2, 3)])
def test_matmul_n_bits(rng, normal, codes, bits, rows):
    for depth, block in [(96, 32), (40, 16)]:
        blocks = -(-depth // block)
        weights, scales = codes(20, blocks, block * bits // 8), rng.random((20, blocks), f32)
        shape = {"K": depth, "N": 20, "bits": bits, "block_size": block, "constants": range(1, 6)}
        x = normal(*rows, depth)
        check("MatMulNBits", x, weights, scales, **shape)
        check("MatMulNBits", x, weights, scales, codes(20, -(-blocks * bits // 8)), None, normal(20), **shape)
        if bits == 4:
            check("MatMulNBits", x, weights, scales, 8 + normal(20, blocks), **shape)


def test_gather_block_quantised(rng, normal, codes):
    ids = np.array([[3, -1, 0], [6, 6, -7]])
    for bits in (2, 4, 8):
        table, shape = codes(7, 48 * bits // 8), {"bits": bits, "block_size": 16, "constants": [0, 2, 3]}
        check("GatherBlockQuantized", table, ids, normal(7, 3), **shape)
        check("GatherBlockQuantized", table, ids, normal(7, 3), codes(7, -(-3 * bits // 8)), **shape)
    table, zeros = (rng.integers(-8, 8, shape).astype(ml_dtypes.int4) for shape in [(40, 7), (3, 7)])
    for axis in (0, 1):
        shape = {"gather_axis": axis, "quantize_axis": 0, "block_size": 16, "constants": [0, 2, 3]}
        check("GatherBlockQuantized", table, ids, normal(3, 7), zeros, **shape)
        check("GatherBlockQuantized", table, np.array([1, 99]), normal(3, 7), **shape)


def test_attention(rng, normal):
    x, w, bias = normal(2, 5, 12), normal(12, 48) / 3, normal(48)
    masks = [
        None,
        i32([3, 5]),
        i32([4, 5, 1, 2]),
        i32([[1, 1, 1, 0, 0], [1] * 5]),
        rng.integers(2, size=(2, 5, 5), dtype=i32) | np.eye(5, dtype=i32),
    ]
    for mask in masks:
        check("Attention", x, w, bias, mask, num_heads=4)
    check("Attention", x, w, bias, masks[3], num_heads=4, unidirectional=1, scale=0.3, mask_filter_value=-2.0)
    check("Attention", x, w, bias, None, None, normal(1, 4, 5, 5), num_heads=4, qkv_hidden_sizes=[12, 12, 24])
    check("Attention", x, w, bias, None, normal(2, 2, 4, 3, 4), num_heads=4, unidirectional=1, outputs=[0, 1])


def test_packed_inputs_and_masks_that_onnxruntime_takes_only_on_a_gpu(normal):
    def run(op, *inputs, runtime=InferenceSession):
        model, feed = one_node(op, inputs, domain="com.microsoft", num_heads=4)
        return runtime(model).run(None, feed)

    q, k, v = (normal(2, 5, 4, 6) for _ in range(3))
    flat = [x.reshape(2, 5, 24) for x in (q, k, v)]
    want = run("MultiHeadAttention", *flat, runtime=peer)
    assert_same(run("MultiHeadAttention", np.stack([q, k, v], 3)), want)
    assert_same(run("MultiHeadAttention", flat[0], np.stack([k, v], 3)), want)
    mask, given = i32(normal(2, 1, 8, 8) > 0) | np.eye(8, dtype=np.int32), [flat[0], normal(24, 72) / 5, normal(72)]
    assert_same(run("Attention", *given, mask), run("Attention", *given, mask[:, 0, :5, :5].copy(), runtime=peer))


def test_multi_head_attention(normal):
    q, k, v = normal(2, 3, 16), normal(2, 5, 16), normal(2, 5, 24)
    op = "MultiHeadAttention"
    check(op, q, k, v, num_heads=4)
    check(op, q, k, v, normal(56), i32([[1, 1, 1, 0, 0], [1] * 5]), normal(2, 1, 3, 5), num_heads=4, scale=0.2)
    check(op, q, k, v, None, i32([2, 5]), num_heads=4)
    check(op, q, normal(2, 4, 5, 4), normal(2, 4, 5, 4), normal(48), num_heads=4)
    for new in (1, 3):
        given = [normal(2, new, 16) for _ in range(3)]
        past = [normal(2, 4, 6, 4) for _ in range(2)]
        check(op, *given, normal(48), None, None, *past, num_heads=4, unidirectional=1, outputs=[0, 1, 2])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1},
        {"local_window_size": 2},
        {"softcap": 1.5, "scale": 0.5},
        {"smooth_softmax": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("new", "stored", "totals"), [(4, 0, [4, 4]), (1, 6, [7, 7]), (1, 9, [7, 3]), (3, 5, [8]), (4, 9, [4])]
)
def test_group_query_attention(normal, options, new, stored, totals):
    batch = len(totals)
    given = [normal(batch, new, 16 * heads) for heads in (4, 2, 2)]
    rest = [normal(batch, 2, stored, 16), normal(batch, 2, stored, 16), i32(totals) - 1, i32(max(totals))]
    rest += [normal(12, 8), normal(12, 8)] if "do_rotary" in options else []
    for inputs in (given, [np.concatenate(given, 2), None, None]):
        check("GroupQueryAttention", *inputs, *rest, num_heads=4, kv_num_heads=2, outputs=[0, 1, 2], **options)


def test_group_query_attention_with_positions_bias_and_sinks(normal):
    given = [normal(2, 1, 16 * heads) for heads in (4, 2, 2)] + [normal(2, 2, 5, 16), normal(2, 2, 5, 16)]
    extras = [normal(12, 8), normal(12, 8), np.array([[9], [2]]), normal(2, 1, 1, 6), normal(4)]
    heads = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": [0, 1, 2]}
    check("GroupQueryAttention", *given, i32([5, 5]), i32(6), *extras, **heads)
    with pytest.raises(ValueError, match="seqlens_k does not fit"):
        check("GroupQueryAttention", *given, i32([5, 6]), i32(6), *extras, **heads)


def test_rotary_embedding(rng, normal):
    tables = normal(12, 4), normal(12, 4)
    for positions, interleaved in itertools.product([np.array([3]), rng.integers(12, size=(2, 5))], [0, 1]):
        check("RotaryEmbedding", normal(2, 5, 24), positions, *tables, interleaved=interleaved)
        check("RotaryEmbedding", normal(2, 3, 5, 8), positions, *tables, interleaved=interleaved)
        check("RotaryEmbedding", normal(2, 5, 24), positions, *tables, num_heads=2, rotary_embedding_dim=8)


def test_integer_products(rng, normal, codes):
    a, b, scales = codes(2, 5, 300), codes(300, 6, dtype=np.int8), rng.random(6, f32)
    check("DynamicQuantizeMatMul", normal(2, 5, 300), b, f32(0.1))
    check("DynamicQuantizeMatMul", normal(5, 300), b, scales, codes(6, dtype=np.int8), normal(6))
    check("MatMulIntegerToFloat", a, b, f32(0.1), scales, u8(100), codes(6, dtype=np.int8), normal(6))
    operands = a[0], f32(0.1), u8(128), b.T.copy(), scales, np.zeros(6, np.int8), i32(1000 * normal(6))
    check("QGemm", *operands, transB=1, alpha=0.5)
    check_codes("QGemm", *operands, f32(100), u8(120), transB=1)
    weights = codes(12, 48, dtype=np.int8)
    check(
        "QAttention",
        codes(2, 5, 12),
        weights,
        normal(48),
        f32(0.01),
        f32(0.01),
        i32([3, 5]),
        u8(128),
        np.int8(1),
        num_heads=4,
    )


@pytest.mark.parametrize("per_gate", [(), (24,)])
def test_quantised_lstm(rng, normal, codes, per_gate):
    w, r = codes(2, 5, 24, dtype=np.int8), codes(2, 6, 24, dtype=np.int8)
    scale, zero = (1 + rng.random((2, *per_gate), f32)) / 200, np.zeros((2, *per_gate), np.int8)
    inputs = (
        normal(4, 1, 5),
        w,
        r,
        normal(2, 48),
        None,
        normal(2, 1, 6),
        normal(2, 1, 6),
        None,
        scale,
        zero,
        scale,
        zero,
    )
    check("DynamicQuantizeLSTM", *inputs, hidden_size=6, direction="bidirectional", outputs=[0, 1, 2], tolerance=1e-4)


@pytest.mark.parametrize("dtype", [u8, np.int8])
def test_the_qlinear_family(rng, normal, codes, dtype):
    zero = dtype(120 if dtype == u8 else -3)
    x, y = (
        (codes(*shape, dtype=dtype), f32(scale), zero) for shape, scale in [((2, 4, 7, 7), 0.031), ((4, 1, 7), 0.0173)]
    )
    out = f32(0.0437), zero
    check_codes("QLinearAdd", *x, *y, *out)
    check_codes("QLinearMul", *x, *y, *out)
    check_codes("QLinearLeakyRelu", *x, *out, alpha=0.2)
    check_codes("QLinearSigmoid", *x, f32(1 / 130), zero)
    check_codes("QLinearConcat", *out, *x, x[0][:, :2], *y[1:], axis=1)
    check_codes("QLinearWhere", rng.random((2, 4, 7, 7)) < 0.5, *x, *y, *out)
    for opset in (12, 13):
        check_codes(
            "QLinearSoftmax", *x, f32(1 / 256), dtype(np.iinfo(dtype).min), axis=2, opset=opset, constants=range(1, 5)
        )
    for last in (0, 1):
        check_codes("QLinearGlobalAveragePool", *x, f32(0.0071), zero, channels_last=last)
        check_codes("QLinearAveragePool", *x, *out, kernel_shape=[3, 3], pads=[1] * 4, channels_last=last)
    weights = codes(5, 7, 3, 3, dtype=np.int8), f32(0.002), np.int8(0)
    check_codes("QLinearConv", *x, *weights, *out, channels_last=1)
    check_codes("QuantizeLinear", normal(3, 40), *out)
    check("DequantizeLinear", *x)


@pytest.mark.parametrize(
    ("op", "count", "options", "message"),
    [
        ("BeamSearch", 1, {}, "com.microsoft.BeamSearch"),
        ("Attention", 3, {"num_heads": 1, "do_rotary": 1}, "the attribute do_rotary of Attention"),
        ("GroupQueryAttention", 13, {}, "input 12 of GroupQueryAttention"),
        ("MultiHeadAttention", 3, {"outputs": [0, 3]}, "output 3 of MultiHeadAttention"),
        ("MatMulNBits", 5, {}, "g_idx"),
    ],
)
def test_what_is_missing_is_refused_at_load(op, count, options, message):
    model, _ = one_node(op, [f32(0)] * count, domain="com.microsoft", **options)
    with pytest.raises(NotImplementedError, match=message):
        InferenceSession(model)
