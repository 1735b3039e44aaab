"""Where a last bit or an edge decides an ONNX result: ratios that become indices, infinities, and odd declarations."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import onnx
import pytest
from hotforge.onnx import InferenceSession
from numpy.testing import assert_allclose, assert_array_equal
from onnx_helpers import check, load, parse

HALF = Fraction(1, 2)
SOURCES = {
    "asymmetric": lambda i, old, new: Fraction(i * old, new),
    "half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF,
    "half_pixel_symmetric": lambda i, old, new: (i + HALF) * old / new - HALF,
    "pytorch_half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF if new > 1 else 0,
    "align_corners": lambda i, old, new: Fraction(i * (old - 1), max(new - 1, 1)),
}
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
}


def nearest(mode, rounding, inputs, more=""):
    attributes = f'coordinate_transformation_mode = "{mode}", nearest_mode = "{rounding}"{more}'
    return f"y = Resize <{attributes}> ({inputs})"


@pytest.mark.parametrize(("mode", "rounding"), list(itertools.product(SOURCES, ROUNDINGS)))
def test_nearest_resize_by_sizes_takes_the_exact_pixel(mode, rounding):
    session = load(f"""g (int64[N] x, int64[1] size) => (y) {{ {nearest(mode, rounding, 'x, "", "", size')} }}""")
    for old, new in itertools.product([1, 7, 14, 20, 33, 50, 100], [1, 6, 9, 28, 34, 55, 56, 75, 110]):
        want = [min(max(ROUNDINGS[rounding](SOURCES[mode](i, old, new)), 0), old - 1) for i in range(new)]
        assert session.run(None, {"x": np.arange(old), "size": [new]})[0].tolist() == want, (old, new)


def test_nearest_resize_that_keeps_the_aspect_is_exact():
    node = nearest("asymmetric", "floor", 'x, "", "", size', ', keep_aspect_ratio_policy = "not_larger"')
    x = np.arange(50 * 100).reshape(50, 100)
    (y,) = load(f"g (int64[H,W] x) => (y) {{ {node} }}", size=[28, 99]).run(None, {"x": x})
    assert_array_equal(y, x[np.ix_(np.arange(28) * 50 // 28, np.arange(56) * 50 // 28)])


def test_nearest_resize_by_one_nth_keeps_every_nth_pixel():
    session = load(f"""g (int64[N] x, float[1] scale) => (y) {{ {nearest("asymmetric", "floor", 'x, "", scale')} }}""")
    for step in [2, 3, 4, 5, 6, 10, 12]:
        x = np.arange(420)
        assert_array_equal(session.run(None, {"x": x, "scale": [1 / step]})[0], x[::step])


@pytest.mark.parametrize(("mode", "rounding"), list(itertools.product(SOURCES, ROUNDINGS)))
def test_nearest_resize_by_scales_gives_what_onnxruntime_gives(mode, rounding):
    model = parse(f"""g (float[1,1,1,W] x, float[4] scales) => (y) {{ {nearest(mode, rounding, 'x, "", scales')} }}""")
    scales = [0.1, 0.3, 1 / 3, 0.6, 2 / 3, 0.7, 1.01, 1.1, 1.2, 4 / 3, 1.7, 2.2, 3]
    images = [np.arange(size, dtype=np.float32).reshape(1, 1, 1, size) for size in (30, 77)]
    check(model, *[{"x": x, "scales": np.float32([1, 1, 1, s])} for x in images for s in scales], tolerance=0)


def test_other_ratios_become_the_indices_that_onnxruntime_takes(rng):
    x = rng.standard_normal((1, 1, 30, 30), np.float32)
    regions = np.float32([[0, 1, 2, 1 + width, 2 + width] for width in range(26)])
    for bins in [3, 7, 11]:
        for node in [
            f"MaxRoiPool <pooled_shape = [{bins}, {bins}]> (x, regions)",
            f"RoiAlign <output_height = {bins}, output_width = {bins}> (x, corners, images)",
        ]:
            text = f"g (float[1,1,30,30] x) => (y) {{ y = {node} }}"
            check(parse(text, regions=regions, corners=regions[:, 1:], images=np.zeros(26, np.int64)), {"x": x})
    between = np.linspace(-1, 1, 2 * 29 * 30 + 1, dtype=np.float32)
    for corners in [0, 1]:
        node = f'GridSample <mode = "nearest", align_corners = {corners}> (x, grid)'
        grid = np.stack([between, between], -1)[None, None]
        check(parse(f"g (float[1,1,30,30] x) => (y) {{ y = {node} }}", grid=grid), {"x": x}, tolerance=0)


def test_the_lowest_mel_band_starts_at_its_own_bin():
    session = load(
        "g (float low) => (y) { y = MelWeightMatrix(bands, size, rate, low, high) }",
        bands=1,
        size=159,
        rate=16000,
        high=np.float32(8000),
    )
    for first in range(1, 30):
        assert np.flatnonzero(session.run(None, {"low": 100 * first})[0])[0] == first + 1


@pytest.mark.parametrize(
    "difference",
    [
        "p = Mul(a, a)  q = Mul(b, b)  d = Sub(p, q)",
        "p = Mul(a, a)  n = Neg(b)  q = Mul(n, b)  d = Add(p, q)",
        "p = Mul(a, a)  d = Sub(p, rounded)",
        "p = Pow(a, two)  d = Sub(rounded, p)",
    ],
)
def test_equal_products_cancel(rng, difference):
    session = load(f"g (float[N] a, float[N] b, float[N] rounded) => (y) {{ {difference}  y = Sqrt(d) }}", two=2)
    x = rng.random(1000, np.float32)
    assert_array_equal(session.run(None, {"a": x, "b": x, "rounded": x * x})[0], 0)


def test_a_convolution_uses_only_the_pixels_that_its_weights_meet(rng):
    x = rng.standard_normal((1, 32, 16, 16), np.float32)
    w = np.zeros((32, 32, 3, 3), np.float32)
    w[:, :, 1, 1] = np.eye(32)
    text = "g (float[1,32,16,16] x) => (y) { y = Conv <pads = [1,1,1,1]> (x, w) }"
    x[0, 0, 7, 7] = 1e30
    assert_array_equal(load(text, w=w).run(None, {"x": x})[0], x)
    x[0, 0, 7, 7] = np.inf
    w = rng.standard_normal(w.shape, np.float32)
    (y,) = load(text, w=w).run(None, {"x": x})
    assert_array_equal(y[0, :, 6:9, 6:9], np.inf * w[:, 0, ::-1, ::-1])
    assert np.isfinite(y).sum() == y.size - 9 * 32


def test_a_transposed_convolution_spreads_an_infinity_only_to_its_taps(rng):
    for taps, stride, dilation in itertools.product([1, 3, 4], [1, 2, 3, 6], [1, 2, 4]):
        x, w = np.float32([1, 2, np.inf, 4, 5]), rng.standard_normal(taps, np.float32)
        want = np.zeros(4 * stride + (taps - 1) * dilation + 1)
        for i, j in np.ndindex(5, taps):
            want[i * stride + j * dilation] += float(x[i]) * float(w[j])
        text = (
            f"g (float[1,1,5] x) => (y) {{ y = ConvTranspose <strides = [{stride}], dilations = [{dilation}]> (x, w) }}"
        )
        assert_allclose(load(text, w=w[None, None]).run(None, {"x": x[None, None]})[0][0, 0], want, atol=1e-5)


def test_any_byte_but_zero_is_true():
    mask = np.uint8([0, 255, 2, 0, 128]).view(bool)
    text = """g (bool[5] m) => (count, others, places, same) {
      n = Cast <to = 6> (m)  count = ReduceSum(n)  others = Not(m)  places = NonZero(m)  same = Equal(m, stored)
    }"""
    got = [y.tolist() for y in load(text, stored=mask).run(None, {"m": mask})]
    assert got == [[3], [True, False, False, True, False], [[1, 2, 4]], [True] * 5]
    assert mask.view(np.uint8)[1] == 255
    nibbles = np.int8([-1, 3]).view(ml_dtypes.int4)
    assert load("g (int4[2] x) => (y) { y = Cast <to = 1> (x) }").run(None, {"x": nibbles})[0].tolist() == [-1, 3]


def test_a_cast_to_four_bits_rounds_to_even():
    session = load("g (float[N] x) => (y) { n = Cast <to = 22> (x)  y = Cast <to = 1> (n) }")
    assert session.run(None, {"x": [0.6, 1.5, 2.5, 2.7, -2.7, -0.5]})[0].tolist() == [1, 2, 2, 3, -3, 0]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_an_integer_exponent_keeps_its_last_bit(dtype):
    x, n = np.array([-1, -1, -1, -2, -0.0, 0], dtype), np.array([2**24 + 1, 2**60 + 1, 2**60, -3, -1, 0])
    element = {np.float16: "float16", np.float32: "float", np.float64: "double"}[dtype]
    want = [-1, -1, 1, -0.125, -np.inf, 1]
    assert (
        load(f"g ({element}[6] x, int64[6] n) => (y) {{ y = Pow(x, n) }}").run(None, {"x": x, "n": n})[0].tolist()
        == want
    )
    assert load(f"g ({element}[6] x) => (y) {{ y = Pow(x, n) }}", n=n).run(None, {"x": x})[0].tolist() == want


def test_an_opset_from_the_future_is_refused():
    newest = onnx.defs.onnx_opset_version()
    load("g (float x) => (y) { y = Relu(x) }", opset=newest)
    with pytest.raises(NotImplementedError, match=f"opset {newest + 1}"):
        load("g (float x) => (y) { y = Relu(x) }", opset=newest + 1)
    with pytest.raises(NotImplementedError, match="opset 99"):
        load(
            "g (float x) => (y) { y = local.F(x) } "
            '<domain: "local", opset_import: ["": 99]> F (x) => (y) { y = Relu(x) }'
        )


def test_an_input_declared_without_axes_takes_any_shape():
    assert load("g (float x) => (y) { y = Neg(x) }").run(None, {"x": [[3, 4]]})[0].tolist() == [[-3, -4]]


@pytest.mark.parametrize("condition", ['""', "yes"])
def test_a_loop_heeds_a_break_and_may_list_constants_as_inputs(condition):
    model = parse(
        f"""g (float x) => (y, all) {{ y, all = Loop(trips, {condition}, x) <body =
          b (int64 i, bool go, float now, float one) => (bool more, float next, float row) <float one = {{1}}> {{
            next = Add(now, one)  more = Less(next, three)  row = Identity(next)
          }}>
        }}""",
        trips=10,
        yes=True,
        three=np.float32(3),
    )
    got = InferenceSession(model.SerializeToString()).run(None, {"x": 0})
    assert [y.tolist() for y in got] == [3, [1, 2, 3]]


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_a_pool_whose_window_is_larger_than_its_input(op):
    def model(stride):
        node = f"{op} <kernel_shape = [3, 3], strides = [{stride}, {stride}]> (x)"
        return parse(f"g (float[1,1,H,W] x) => (y) {{ y = {node} }}")

    feed = {"x": np.float32([[[[1, 2], [3, 4]]]])}
    check(model(2), feed)
    with pytest.raises(ValueError, match="larger than the padded input"):
        InferenceSession(model(1).SerializeToString()).run(None, feed)


@pytest.mark.parametrize("length", [-1, 3])
def test_a_recurrent_length_outside_the_sequence_is_an_error(length):
    text = 'g (float[2,1,1] x, int32[1] n) => (y) { y = RNN <hidden_size = 1> (x, w, w, "", n) }'
    with pytest.raises(ValueError, match="a length is longer than the sequence, or negative"):
        load(text, w=np.ones((1, 1, 1), np.float32)).run(None, {"x": [[[1]], [[2]]], "n": [length]})


def test_a_slice_backwards_to_an_open_end():
    model = parse("g (float[3] x, int64[1] end) => (y) { y = Slice(x, last, end, axis, last) }", last=[-1], axis=[0])
    check(model, *[{"x": np.float32([1, 2, 3]), "end": np.array([end])} for end in (2**31 - 1, 2**63 - 1, -(2**63), 5)])
