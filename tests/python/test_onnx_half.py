"""An f16 model keeps f32 between its ops, so it overflows only in its outputs."""

import ml_dtypes
import numpy as np
import pytest
from onnx_helpers import load

CONSTANTS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "four": [4],
    "rows": np.arange(4),
    "firsts": np.zeros((4, 1), np.int64),
    "places": np.arange(4)[:, None],
    "column": [4, 1],
    "image": [1, 1, 4, 1],
    "ones": [1, 1],
    "pads": [0, 0, 0, 1],
    "axis": 1,
    "trips": 2,
    "yes": True,
    "all_rows": [True] * 4,
    "tiny": np.float16(1e-4),
    "unit": np.ones(1, np.float16),
    "nothing": np.zeros(1, np.float16),
    "blank": np.zeros((4, 1), np.float16),
}

# Each takes the sums of squares from s to t.
BETWEEN = [
    "t = Identity(s)",
    "t = Max(s, tiny)",
    "n = Neg(s)  m = Min(n, tiny)  t = Neg(m)",
    "t = Clip(s, tiny)",
    "t = Floor(s)",
    "t = Round(s)",
    "t = Shrink(s)",
    "t = Dropout(s)",
    "t = Flatten(s)",
    "t = Expand(s, column)",
    "t = Tile(s, ones)",
    "t = Trilu <upper = 0> (s)",
    "t = CumSum(s, axis)",
    "t = Gather(s, rows)",
    "t = GatherElements <axis = 1> (s, firsts)",
    "t = GatherND(s, places)",
    "t = ScatterND(blank, places, s)",
    't = ScatterElements <axis = 1, reduction = "add"> (blank, firsts, s)',
    "t = Compress <axis = 0> (s, all_rows)",
    "t, where = TopK(s, one)",
    "u = Squeeze(s, one)  t = Unsqueeze(u, one)",
    "u = Transpose(s)  t = Transpose(u)",
    "u = Concat <axis = 1> (blank, s)  t = Slice(u, one, two, one)",
    "u = Pad(s, pads)  t, rest = Split <axis = 1, num_outputs = 2> (u)",
    "u = Reshape(s, image)  v = MaxPool <kernel_shape = [1, 1]> (u)  t = Reshape(v, column)",
    "u = Unsqueeze(s, one)  v = GlobalMaxPool(u)  t = Reshape(v, column)",
    "t = BatchNormalization <epsilon = 0.0> (s, unit, nothing, nothing, unit)",
    "u = Cast <to = 1> (s)  v = Sqrt(u)  w = Cast <to = 10> (v)  t = Mul(w, w)",
    "u = Cast <to = 1> (s)  t = Cast <to = 10> (u)",
    "u = Add(s, s)  less = Less(s, u)  t = Where(less, s, u)",
    "t = local.Same(s)",
    "t = If(yes) <then_branch = a () => (p) { p = Identity(s) }, else_branch = b () => (q) { q = Neg(s) }>",
    """top = ReduceMax <keepdims = 0> (x)  test = Greater(top, tiny)
       t = If(test) <then_branch = a () => (p) { p = Abs(s) }, else_branch = b () => (q) { q = Identity(blank) }>""",
    """t = Loop(trips, yes, s) <body = b (int64 i, bool go, now) => (bool go, next) { next = Abs(now) }>""",
    """last, each = Loop(trips, yes, blank) <body = b (int64 i, bool go, now) => (bool go, next, row) {
         next = Max(now, s)  row = Identity(next)
       }>
       t = ReduceMin <keepdims = 0> (each, zero)""",
    """u = Loop(trips, yes, s) <body = b (int64 i, bool go, now) => (bool go, next) {
         next = Concat <axis = 1> (now, s)
       }>
       t = ReduceMean(u, one)""",
    """last, t = Scan(nothing, s) <num_scan_inputs = 1, body = b (now, row) => (next, out) {
         next = Max(now, row)  out = Abs(row)
       }>""",
]


@pytest.mark.parametrize("between", BETWEEN, ids=range(len(BETWEEN)))
def test_a_norm_does_not_overflow(rng, between):
    text = f"""g (float16[4,256] x) => (y) {{
      squares = Mul(x, x)  s = ReduceSum(squares, one)  {between}  size = Sqrt(t)  y = Div(x, size)
    }}
    <domain: "local", opset_import: ["": 21]> Same (x) => (y) {{ y = Abs(x) }}"""
    x = (30 * rng.standard_normal((4, 256))).astype(np.float16)
    (y,) = load(text, **CONSTANTS).run(None, {"x": x})
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, x / np.linalg.norm(x.astype(float), axis=1, keepdims=True), rtol=1.5e-3, atol=1e-7)


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_norms_take_what_is_too_large_for_their_type(rng, op):
    session = load(
        f"g (float16[4,64] x) => (y) {{ s = Mul(x, x)  y = {op}(s, unit) }}", opset=23, unit=np.ones(64, np.float16)
    )
    x = (300 * rng.standard_normal((4, 64))).astype(np.float16)
    s = x.astype(float) ** 2
    s -= s.mean(1, keepdims=True) * (op == "LayerNormalization")
    want = s / np.sqrt((s * s).mean(1, keepdims=True))
    np.testing.assert_allclose(session.run(None, {"x": x})[0], want, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(("number", "dtype"), [(10, np.float16), (16, ml_dtypes.bfloat16)])
def test_a_cast_of_the_models_own_rounds(rng, number, dtype):
    session = load(f"""g (float[N] x) => (back, negated) {{
      h = Cast <to = {number}> (x)  back = Cast <to = 1> (h)  n = Neg(h)  negated = Cast <to = 1> (n)
    }}""")
    x = np.float32([*rng.standard_normal(99), 1e5])
    back, negated = session.run(None, {"x": x})
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(back, x.astype(dtype).astype(np.float32))
    np.testing.assert_array_equal(negated[:-1], -back[:-1])


def test_a_guard_against_overflow_sees_it():
    text = "g (float16[2] x) => (y) { s = Mul(x, x)  over = IsInf(s)  y = Where(over, x, s) }"
    assert load(text).run(None, {"x": [3, 300]})[0].tolist() == [9, 300]
