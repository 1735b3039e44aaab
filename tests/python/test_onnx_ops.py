"""What the node cases leave out, against onnxruntime: other attributes, real sizes, control flow and whole networks."""

import numpy as np
import onnx
import pytest
from hotforge.onnx import InferenceSession
from onnx_helpers import assert_same, check, load, parse


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def check_node(op, inputs, outputs=1, opset=21, tolerance=1e-5, **attributes):
    """The first input is fed, and the others are weights. None leaves one out."""
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)]
    model = parse("g () => () {}", opset, **{n: v for n, v in zip(names[1:], inputs[1:], strict=True) if n})
    model.graph.node.append(onnx.helper.make_node(op, names, results, **attributes))
    dtype = onnx.helper.np_dtype_to_tensor_dtype(inputs[0].dtype)
    model.graph.input.append(onnx.helper.make_tensor_value_info("x0", dtype, inputs[0].shape))
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in results)
    check(model, {"x0": inputs[0]}, tolerance=tolerance)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolutions(rng, op):
    for _ in range(60):
        rank, groups = rng.integers(1, 4), int(rng.choice([1, 1, 2, 8]))
        ins, outs = rng.choice([1, 3, 16], 2)
        kernel, strides, dilations = (rng.integers(1, top, rank) for top in (5, 4, 3))
        attributes = {"group": groups, "strides": strides.tolist()}
        if rng.random() < 0.25:
            attributes["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
            kernel = np.maximum(kernel, strides)
        else:
            attributes |= {"dilations": dilations.tolist(), "pads": rng.integers(0, 3, 2 * rank).tolist()}
            if op == "ConvTranspose":
                attributes["output_padding"] = rng.integers(0, strides).tolist()
        weights = floats(rng, *((groups * outs, ins) if op == "Conv" else (groups * ins, outs)), *kernel)
        x = floats(rng, rng.integers(1, 3), groups * ins, *rng.integers(7, 10, rank))
        check_node(op, [x, weights, floats(rng, groups * outs)], **attributes)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_pools(rng, op):
    for _ in range(40):
        rank = rng.integers(1, 4)
        kernel = rng.integers(2, 5, rank)
        attributes = {
            "kernel_shape": kernel.tolist(),
            "strides": rng.integers(1, 4, rank).tolist(),
            "pads": rng.integers(0, np.tile(kernel, 2)).tolist(),
            "ceil_mode": int(rng.integers(2)),
        }
        attributes |= {
            {"MaxPool": "storage_order", "AveragePool": "count_include_pad"}.get(op, "p"): int(rng.integers(2))
            + (op == "LpPool")
        }
        check_node(op, [floats(rng, 2, 3, *rng.integers(5, 9, rank))], 2 if op == "MaxPool" else 1, **attributes)


def test_resize(rng):
    for mode in ["nearest", "linear", "cubic"]:
        for transform in ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]:
            for scales in [(2, 2), (0.5, 1.75), (3, 0.75)]:
                inputs = [floats(rng, 2, 3, 8, 12), None, np.array([1, 1, *scales], np.float32)]
                check_node("Resize", inputs, mode=mode, coordinate_transformation_mode=transform, nearest_mode="floor")
        if mode != "cubic":
            check_node("Resize", [floats(rng, 1, 2, 10, 10), np.array([1, 1, 0.7, 2], np.float32)], opset=10, mode=mode)
            check_node("Upsample", [floats(rng, 1, 2, 5, 6)], opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 3.0])


@pytest.mark.parametrize(("op", "gates", "states"), [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)])
def test_recurrent(rng, op, gates, states):
    extras = {"RNN": {"clip": 0.8}, "GRU": {"linear_before_reset": 1}, "LSTM": {"input_forget": 1}}
    for direction, count in [("forward", 1), ("reverse", 1), ("bidirectional", 2)]:
        for attributes, lengths in [({}, np.array([7, 2, 5], np.int32)), (extras[op], None)]:
            weights = [floats(rng, count, gates * 32, size) / 6 for size in (20, 32)]
            inputs = [floats(rng, 7, 3, 20), *weights, floats(rng, count, gates * 64), lengths]
            inputs += [floats(rng, count, 3, 32) for _ in range(states)] + [floats(rng, count, 96)] * (op == "LSTM")
            check_node(op, inputs, 1 + states, direction=direction, hidden_size=32, **attributes)


@pytest.mark.parametrize("depth", [100, 1000, 9000])
def test_integer_products_are_exact(rng, depth):
    a, b = (rng.integers(200, 256, shape, np.uint8) for shape in [(2, 5, depth), (depth, 40)])
    session = load("g (uint8[2,5,K] a) => (int32 y) { y = MatMulInteger(a, b, zero) }", b=b, zero=np.uint8(1))
    np.testing.assert_array_equal(session.run(None, {"a": a})[0], (a.astype(np.int64) - 1) @ b)


def test_other_ops(rng):
    for equation, shapes in [
        ("bij,bjk,bk->ib", [(2, 3, 4), (2, 4, 5), (2, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("iij,k->kji", [(3, 3, 2), (4,)]),
    ]:
        check_node("Einsum", [floats(rng, *shape) for shape in shapes], equation=equation)
    for mode in ["reflect", "edge", "wrap"]:
        check_node("Pad", [floats(rng, 4, 5, 6), np.array([0, 3, 2, 1, 0, 4])], mode=mode)
    for start, end, step in [(-1, -(2**63), -2), (2**63 - 1, 0, -1), (5, 2, 1), (-99, 2**63 - 1, 3)]:
        check_node("Slice", [floats(rng, 9, 2), *(np.array([n]) for n in (start, end, 0, step))])
    for opset in [11, 13]:
        for op in ["Softmax", "LogSoftmax", "Hardmax"]:
            check_node(op, [floats(rng, 2, 3, 4)], opset=opset, axis=1)
    corners = rng.random((2, 300, 2), np.float32)
    boxes = np.concatenate([corners, corners + 0.3 * rng.random((2, 300, 2), np.float32)], -1)
    limits = [np.array([2**40]), np.array([0.3], np.float32), np.array([0.2], np.float32)]
    check_node("NonMaxSuppression", [boxes, rng.random((2, 3, 300), np.float32), *limits])
    regions = np.array([[0, 1, 2, 9, 7], [1, 0, 0, 11, 11], [1, 4, 4, 5, 6]], np.float32)
    check_node("MaxRoiPool", [floats(rng, 2, 3, 12, 13), regions], pooled_shape=[2, 3])
    check_node(
        "RoiAlign", [floats(rng, 2, 3, 12, 13), regions[:, 1:], np.array([0, 1, 1])], output_height=2, output_width=3
    )
    check_node("Unique", [rng.integers(0, 2, (30, 3))], 4, axis=0, sorted=0)
    check_node("Det", [np.stack([floats(rng, 20, 20), np.ones((20, 20), np.float32)])], tolerance=1e-4)


def test_weak_bins_of_a_spectrogram_are_accurate(rng):
    signal, window = 1 + floats(rng, 1, 400, 1) * 1e-6, np.hanning(21)[:20].astype(np.float32)
    session = load("g (float[1,400,1] x) => (y) { y = STFT(x, step, window) }", step=5, window=window)
    exact = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(signal.ravel().astype(np.float64), 20)[::5] * window)
    np.testing.assert_allclose(session.run(None, {"x": signal})[0][0] @ [1, 1j], exact, rtol=1e-5)


def random_network(rng):
    """Convolutions, with every kind of op between them that the inference passes look through."""
    lines, weights, shapes = [], {}, {"x": (8, 12)}

    def weight(*shape, values=None):
        weights[name := f"w{len(weights)}"] = floats(rng, *shape) * 0.3 if values is None else np.array(values)
        return name

    for step in range(14):
        x = list(shapes)[-1] if rng.random() < 0.7 else str(rng.choice(list(shapes)))
        (c, size), y = shapes[x], f"t{step}"
        twin = rng.choice([name for name, shape in shapes.items() if shape == (c, size)])
        wide, groups = int(rng.choice([8, 16, 40])), int(rng.choice([1, 1, 4]))
        variance = np.abs(floats(rng, c)) + 0.5
        choices = [
            *[
                (
                    f"{y} = Conv <pads = [1,1,1,1], group = {groups}> "
                    f"({x}, {weight(wide, c // groups, 3, 3)}, {weight(wide)})",
                    wide,
                    size,
                )
            ]
            * 4,
            (f"{y} = Conv <pads = [1,1,1,1], group = {c}> ({x}, {weight(c, 1, 3, 3)})", c, size),
            (
                f"{y} = BatchNormalization({x}, {weight(c)}, {weight(c)}, {weight(c)}, {weight(values=variance)})",
                c,
                size,
            ),
            (f"{y} = Mul({x}, {weight(c, 1, 1)})", c, size),
            (f"{y} = Sub({x}, {weight(*rng.choice([[1, 1, size], [c, 1, 1], [c, size, size], [1, 1, 1]]))})", c, size),
            (f"{y} = Relu({x})", c, size),
            (f"{y} = Add({x}, {twin})", c, size),
            (f"{y} = Concat <axis = 1> ({x}, {twin})", 2 * c, size),
            (
                f"{y} = MaxPool <kernel_shape = [2,2], strides = [2,2], pads = [0,0,1,1]> ({x})",
                c,
                (size + 1) // 2,
            ),
            (f"{y} = LRN <size = 5> ({x})", c, size),
            (f"{y} = Softmax <axis = {rng.integers(1, 4)}> ({x})", c, size),
            (f"{y} = Transpose <perm = [0,1,3,2]> ({x})", c, size),
            (f"{y}a = GlobalAveragePool({x}) {y}b = Conv({y}a, {weight(c, c, 1, 1)}) {y} = Mul({y}b, {x})", c, size),
            (f"{y}a = ReduceMax({x}, {weight(values=[1])}) {y} = Sub({x}, {y}a)", c, size),
            (
                f'{y} = Resize <mode = "{rng.choice(["nearest", "linear"])}"> '
                f'({x}, "", "", {weight(values=[2, c, 12, 12])})',
                c,
                12,
            ),
            (
                f"{y}a = Reshape({x}, {weight(values=[2, 4, -1, size, size])}) "
                f"{y}b = Transpose <perm = [0,2,1,3,4]> ({y}a) "
                f"{y} = Reshape({y}b, {weight(values=[2, c, size, size])})",
                c,
                size,
            ),
        ]
        line, *shape = choices[rng.integers(len(choices))]
        lines.append(line)
        shapes[y] = tuple(shape)
    body = "\n".join(lines)
    used = {name: value for name, value in weights.items() if f"{name}," in body or f"{name})" in body}
    return parse(f"g (float[2,8,12,12] x) => (t13, t8, flat) {{ {body} flat = Flatten(t12) }}", **used)


def test_random_networks(rng):
    for _ in range(80):
        check(random_network(rng), {"x": floats(rng, 2, 8, 12, 12)}, tolerance=1e-4)


def test_shapes_that_depend_on_data(rng):
    model = parse(
        """g (float[N,64] x) => (y, z) {
          h = MatMul(x, w)  positive = Greater(h, zero)  places = NonZero(positive)
          rows = Transpose(places)  values = GatherND(h, rows)  large = Greater(values, one)
          y = Compress(values, large)  z = Tanh(h)
        }""",
        w=rng.integers(-2, 3, (64, 32)).astype(np.float32),
        zero=np.float32(0),
        one=np.float32(9),
    )
    feeds = [{"x": rng.integers(-2, 3, (rows, 64)).astype(np.float32)} for rows in (20, 20, 3, 20)]
    check(model, *feeds, *feeds, {"x": -feeds[0]["x"]}, {"x": 0 * feeds[0]["x"]})


def test_if(rng):
    for other in ["Neg(x)", "Concat <axis = 0> (x, x)"]:
        model = parse(
            f"""g (float[N] x) => (y) {{
              total = ReduceSum <keepdims = 0> (x)  test = Greater(total, zero)
              y = If(test) <then_branch = a () => (float[] p) {{ p = Mul(x, total) }},
                            else_branch = b () => (float[] q) {{ q = {other} }}>
            }}""",
            zero=np.float32(0),
        )
        check(model, *[{"x": floats(rng, 300)} for _ in range(6)])


@pytest.mark.parametrize(
    "step",
    [
        "next = Mul(now, two)",
        "next = Concat <axis = 0> (now, x)",
        "end = Unsqueeze(i, first)  part = Slice(x, first, end)  sum = ReduceSum(part)  next = Add(now, sum)",
        """small = Less(size, two)
           next = If(small) <then_branch = a () => (float[] p) { p = Add(now, x) },
                             else_branch = b () => (float[] q) { q = Mul(now, two) }>""",
    ],
)
def test_loop(rng, step):
    model = parse(
        f"""g (float[N] x, int64 trips, float limit) => (y, sizes) {{
          y, sizes = Loop(trips, yes, x) <body =
          body (int64 i, bool go, float[] now) => (bool more, float[] next, float size) {{
            size = ReduceSum <keepdims = 0> (now)  more = Less(size, limit)  {step}
          }}>
        }}""",
        yes=True,
        two=np.float32(2),
        first=[0],
    )
    x = rng.random(3, np.float32)
    limits = [(5, 1e9), (50, 20), (50, 9), (1, 0), (0, 0), (5, 1e9)]
    check(model, *[{"x": x, "trips": np.array(n), "limit": np.array(limit, np.float32)} for n, limit in limits])


def test_a_long_loop_stays_rolled():
    session = load(
        """g (int64 trips) => (y) {
          y = Loop(trips, "", zero) <body =
          body (int64 i, bool go, int64 now) => (bool go, int64 next) { next = Add(now, i) }>
        }""",
        zero=0,
    )
    assert session.run(None, {"trips": 1_000_000})[0] == 499_999_500_000


def test_scan(rng):
    model = parse(
        """g (float[4,T] x, float[4] start) => (last, all) {
          last, all = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
              scan_output_axes = [-1], body = body (float[4] now, float[4] row) => (float[4] next, float[4] out) {
            mixed = MatMul(now, w)  sum = Add(mixed, row)  next = Tanh(sum)  out = Neg(next)
          }>
        }""",
        w=floats(rng, 4, 4),
    )
    check(model, *[{"x": floats(rng, 4, steps), "start": floats(rng, 4)} for steps in (1, 9)])


def test_functions(rng):
    model = parse(
        """g (float[N] x) => (y) { a = local.Twice <slope = 0.5> (x)  y = local.Twice(a) }
        <domain: "local", opset_import: ["local": 1]>
        Twice <slope: float = 0.25> (x) => (y) { t = local.Leak <alpha: float = @slope> (x)  y = local.Leak(t) }
        <domain: "local", opset_import: ["": 21]>
        Leak <alpha> (x) => (y) { y = LeakyRelu <alpha: float = @alpha> (x) }"""
    )
    x = floats(rng, 9)
    got = InferenceSession(model.SerializeToString()).run(None, {"x": x})
    assert_same([got[0] / np.where(x < 0, np.float32(0.5 * 0.01 * 0.25 * 0.01), 1)], [x])


def test_random_ops():
    text = """g (float[N] x, float[1,3] logits) => (uniform, normal, coins, dropped, picks) {
      uniform = RandomUniformLike <low = 2.0, high = 4.0, seed = 1.0> (x)
      normal = RandomNormalLike <mean = 1.0, scale = 3.0, seed = 1.0> (x)
      coins = Bernoulli <seed = 1.0> (x)
      dropped = Dropout <seed = 1> (x, ratio, yes)
      picks = Multinomial <sample_size = 100000, seed = 1.0> (logits)
    }"""
    feed = {"x": np.full(100_000, 0.25, np.float32), "logits": np.log(np.array([[1, 2, 7]], np.float32))}
    session, twin = (load(text, ratio=np.float32(0.2), yes=True) for _ in range(2))
    uniform, normal, coins, dropped, picks = first = session.run(None, feed)
    figures = [uniform.min(), uniform.max(), uniform.mean(), normal.mean(), normal.std(), coins.mean(), dropped.mean()]
    np.testing.assert_allclose(figures, [2, 4, 3, 1, 3, 0.25, 0.25], rtol=0.03)
    np.testing.assert_allclose([(dropped == 0).mean(), *np.bincount(picks[0]) / 1e5], [0.2, 0.1, 0.2, 0.7], rtol=0.03)
    assert abs(np.corrcoef(uniform, normal)[0, 1]) < 0.02
    assert_same(twin.run(None, feed), first, 0)
    assert not np.array_equal(session.run(None, feed)[0], uniform)
