"""Sizes and positions that change from run to run, or from trip to trip."""

import itertools
import json
import os
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import hotforge
import numpy as np
import onnx
import pytest
from hotforge.onnx import InferenceSession, SessionOptions
from numpy.testing import assert_array_equal
from onnx_helpers import assert_same, check, load, one_node, parse, peer

f32 = np.float32


def transformer(rng, layers=3):
    """Large enough to have its weights packed, and to be cut into parts. Its outputs include some that pass through."""
    weights = {"heads": [0, 0, 2, -1], "flat": [0, 0, -1], "gain": f32(0.1), "first": [0], "axis": [1]}
    text = ""
    for i in range(layers):
        weights |= {f"{name}{i}": rng.standard_normal((128, 128), f32) / 11 for name in ("wq", "wk", "wo", "wm")}
        weights |= {f"s{i}": rng.random(128, f32), f"g{i}": rng.random((), f32)}
        text += f"""
          n{i} = LayerNormalization(x{i}, s{i})  q{i} = MatMul(n{i}, wq{i})  k{i} = MatMul(n{i}, wk{i})
          qs{i} = Reshape(q{i}, heads)  ks{i} = Reshape(k{i}, heads)
          a{i} = Einsum <equation = "bqhd,bkhd->bhqk"> (qs{i}, ks{i})  b{i} = Mul(a{i}, gain)  p{i} = Softmax(b{i})
          m{i} = Einsum <equation = "bhqk,bkhd->bqhd"> (p{i}, ks{i})  j{i} = Reshape(m{i}, flat)
          o{i} = MatMul(j{i}, wo{i})  r{i} = Add(x{i}, o{i})  t{i} = Transpose(wm{i})  u{i} = MatMul(r{i}, t{i})
          v{i} = Mul(u{i}, g{i})  x{i + 1} = Add(r{i}, v{i})"""
    text += f" same = Identity(x0)  again = Identity(x{layers})  size = Shape(x1)"
    return parse(f"g (float[B,T,128] x0) => (x{layers}, ks1, same, again, size) {{ {text} }}", **weights)


def run_python(source, folder, **variables):
    start = "import numpy as np\nfrom hotforge.onnx import InferenceSession, SessionOptions\n"
    subprocess.run(
        [sys.executable, "-c", start + textwrap.dedent(source)], cwd=folder, env=os.environ | variables, check=True
    )


@pytest.fixture
def plans(tmp_path):
    """Runs a model on feeds in a new process. Gives how many programs it planned."""

    def count(model, feeds):
        onnx.save(model, tmp_path / "m.onnx")
        script = f"session = InferenceSession('m.onnx')\nfor feed in {feeds}: session.run(None, feed)"
        run_python(script, tmp_path, HOTFORGE_TRACE="trace.json")
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        return sum(event["name"] == "plan main" for event in events)

    return count


def test_a_model_in_parts_gives_what_onnxruntime_gives(rng):
    check(transformer(rng), *({"x0": rng.standard_normal((*shape, 128), f32)} for shape in [(1, 1), (2, 9), (1, 70)]))


def test_every_length_gives_the_bits_of_a_fresh_session_from_few_kernels(rng, monkeypatch):
    model, x = transformer(rng, 2).SerializeToString(), rng.standard_normal((1, 512, 128), f32)
    monkeypatch.setenv("HOTFORGE_TIER", "auto")
    session, before = InferenceSession(model, SessionOptions(intra_op_num_threads=2)), hotforge.cache_stats()
    monkeypatch.setenv("HOTFORGE_TIER", "interpreter")
    for length in range(1, 513):
        feed = {"x0": x[:, :length]}
        fresh = InferenceSession(model, SessionOptions(intra_op_num_threads=1 + length % 2))
        assert session.run(["x2"], feed)[0].tobytes() == fresh.run(["x2"], feed)[0].tobytes(), length
    after = hotforge.cache_stats()
    assert after.native_kernels > before.native_kernels
    assert after.compiles - before.compiles < 60 and after.kernels - before.kernels < 250


def test_layers_share_their_plans(rng, plans):
    feeds = "[{'x0': np.ones((1, t, 128), 'float32')} for t in (3, 4)]"
    assert 0 < plans(transformer(rng, 8), feeds) == plans(transformer(rng, 4), feeds)


@pytest.mark.parametrize(("depth", "sharing"), [(64, 1), (43, 3)])
def test_a_cache_that_grows(rng, depth, sharing):
    """Two key heads, each repeated for its query heads as PyTorch exports that."""
    weights = {"heads": [0, 0, -1, depth], "flat": [0, 0, -1], "third": [2], "copies": [sharing, 1, 1]}
    weights["all"] = [0, 2 * sharing, -1, depth]
    text, ports = "", ""
    for i in range(3):
        for name, width in [("q", 2 * sharing * depth), ("k", 2 * depth), ("v", 2 * depth)]:
            weights[f"w{name}{i}"] = rng.standard_normal((256, width), f32) / 32
            text += f"""{name}a{i} = MatMul(x{i}, w{name}{i})  {name}b{i} = Reshape({name}a{i}, heads)
              {name}{i} = Transpose <perm = [0, 2, 1, 3]> ({name}b{i}) """
        for name in (f"k{i}", f"v{i}"):
            ports += f", float[B,2,P,{depth}] past_{name}"
            text += f"""present_{name} = Concat <axis = 2> (past_{name}, {name})
              u{name} = Unsqueeze(present_{name}, third)
              e{name} = Expand(u{name}, copies)  r{name} = Reshape(e{name}, all) """
        weights[f"wo{i}"] = rng.standard_normal((2 * sharing * depth, 256), f32) / 8
        text += f"""t{i} = Transpose <perm = [0, 1, 3, 2]> (rk{i})  s{i} = MatMul(q{i}, t{i})  p{i} = Softmax(s{i})
          m{i} = MatMul(p{i}, rv{i})  n{i} = Transpose <perm = [0, 2, 1, 3]> (m{i})  j{i} = Reshape(n{i}, flat)
          x{i + 1} = MatMul(j{i}, wo{i}) """
    feeds = [
        {"x0": rng.standard_normal((batch, new, 256), f32)}
        | {f"past_{name}{i}": rng.standard_normal((batch, 2, past, depth), f32) for name in "kv" for i in range(3)}
        for batch, new, past in [(1, 1, 0), (1, 1, 1), (2, 1, 77), (2, 3, depth - 3), (1, 12, 5)]
    ]
    check(parse(f"g (float[B,T,256] x0{ports}) => (x3, present_k0, present_v2) {{ {text} }}", **weights), *feeds)


def test_a_row_of_a_product_by_weights_has_the_same_bits_in_any_batch(rng):
    w, x = rng.standard_normal((4100, 40), f32), rng.standard_normal((70, 4100), f32)
    session = load("g (float[N,4100] x) => (y) { y = MatMul(x, w) }", w=w)
    (whole,) = session.run(None, {"x": x})
    assert_same([whole], [f32(x.astype(float) @ w)])
    for rows in (0, 1, 2, 5, 33):
        assert_array_equal(session.run(None, {"x": x[:rows]})[0], whole[:rows])


@pytest.mark.parametrize("width", [3, 5, 10, 37, 300])
def test_a_row_has_the_same_bits_in_any_batch(rng, width):
    text = """g (float[N,6,W] x) => (a, b, c, d, e, f) {
      a = Softmax(x)  b = LayerNormalization(x, s)  c = ReduceSum(x, rows)  p = MatMul(x, w)  q = Tanh(p)
      d = ReduceL2(q, both)  t = Transpose <perm = [0, 2, 1]> (x)  e = MatMul(x, t)  f = ReduceMean(x, both) }"""
    w = rng.standard_normal((width, 7), f32)
    session = load(text, s=rng.random(width, f32), w=w, rows=[1], both=[1, 2])
    x = rng.standard_normal((130, 6, width), f32)
    whole = session.run(None, {"x": x})
    for count in (0, 1, 2, 3, 17, 64):
        for got, want in zip(session.run(None, {"x": x[:count]}), whole, strict=True):
            assert_array_equal(got, want[:count])


def test_a_model_on_tables_plans_few_numbers_of_rows(rng, plans):
    weights = {"w": rng.standard_normal((5, 9), f32), "b": rng.standard_normal((1, 9), f32)}
    text = "g (float[N,5] x) => (y) {{ p = Gemm(x, w, b)  y = Softmax <axis = {}> (p) }}"
    assert plans(parse(text.format(1), **weights), "[{'x': np.ones((n, 5), 'float32')} for n in range(1, 200)]") < 30
    x = rng.standard_normal((99, 5), f32)
    for axis in (0, 1):
        check(parse(text.format(axis), **weights), *({"x": x[:rows]} for rows in (9, 35, 99)))
    # The later runs have a plan for exactly these rows.
    session = load(text.format(1), **weights)
    assert len({session.run(None, {"x": x})[0].tobytes() for _ in range(20)}) == 1


def test_filters_are_kept_once(tmp_path):
    weights = {f"w{i}": np.full((512, 512, 3, 3), 2**-9, f32) for i in range(10)}
    layers = " ".join(f"x{i + 1} = Conv <pads = [1, 1, 1, 1]> (x{i}, w{i})" for i in range(10))
    onnx.save(parse(f"g (float[1,512,H,W] x0) => (x10) {{ {layers} }}", **weights), tmp_path / "m.onnx")
    script = """
        def resident(): return int(open("/proc/self/statm").read().split()[1]) * 4096
        before = resident()
        session = InferenceSession("m.onnx", SessionOptions(1))
        assert (session.run(None, {"x0": np.ones((1, 512, 2, 2), "float32")})[0] == 4**10).all()
        assert resident() - before < 1.6 * 10 * 9 * 2**20, resident() - before
    """
    run_python(script, tmp_path, HOTFORGE_TIER="interpreter")


@pytest.mark.parametrize("dtype", [f32, np.float16, np.int8])
def test_a_weight_that_was_freed_comes_back_for_another_form(rng, dtype):
    """A batch of matrices packs it, and a product with the weight on the left then needs it as it was."""
    w = rng.integers(-9, 9, (131, 301)).astype(dtype)
    op, kind = ("MatMulInteger", "int8") if dtype == np.int8 else ("MatMul", {f32: "float"}.get(dtype, "float16"))
    text = f"g ({kind}[N,131] x, {kind}[301,M] z) => (y, v) {{ y = {op}(x, w)  v = {op}(w, z) }}"
    session = load(text, w=w)
    feed = {"x": rng.integers(-1, 2, (9, 131)).astype(dtype), "z": np.eye(301, dtype=dtype)}
    assert_array_equal(session.run(["y"], feed)[0], feed["x"].astype(int) @ w.astype(int))
    assert_array_equal(session.run(["v"], feed)[0], w)


def test_a_matrix_is_kept_once(tmp_path):
    weights = {f"w{i}": np.full((1024, 2048) if i % 2 else (2048, 1024), 2**-10, f32) for i in range(12)}
    layers = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(12))
    onnx.save(parse(f"g (float[N,2048] x0) => (x12) {{ {layers} }}", **weights), tmp_path / "m.onnx")
    script = """
        def resident(): return int(open("/proc/self/statm").read().split()[1]) * 4096
        before = resident()
        session = InferenceSession("m.onnx", SessionOptions(1))
        for rows in (1, 20):
            assert (session.run(None, {"x0": np.ones((rows, 2048), "float32")})[0] == 64).all()
        assert resident() - before < 1.5 * 12 * 2**23, resident() - before
    """
    run_python(script, tmp_path, HOTFORGE_TIER="interpreter")


def test_weights_that_overlap_in_their_file_stay_whole(rng, tmp_path):
    w = rng.standard_normal((256, 256), f32)
    model = parse("g (float[2,256] x) => (y, z) { y = MatMul(x, a)  z = Neg(b) }", a=w, b=w)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    model.graph.initializer[1].external_data[1].CopyFrom(model.graph.initializer[0].external_data[1])
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    y, z = InferenceSession(tmp_path / "m.onnx").run(None, {"x": np.eye(2, 256, dtype=f32)})
    assert_array_equal(y, w[:2])
    assert_array_equal(z, -w)


def test_only_the_requested_outputs_are_computed():
    session = load("g (float[2] x, int64 i) => (y, z) { y = Neg(x)  z = Gather(x, i) }")
    feed = {"x": f32([1, 2]), "i": np.array(5)}
    assert [y.tolist() for y in session.run(["y", "y"], feed)] == [[-1, -2]] * 2
    with pytest.raises(ValueError, match="an index is outside"):
        session.run(None, feed)


SLICE = "g (float[N] x, int64[1] start, int64[1] end, int64[1] step) => (y) { y = Slice(x, start, end, axis, step) }"


@pytest.mark.parametrize("size", [0, 1, 7])
def test_a_slice_with_any_bounds_at_run_time(size):
    bounds = [-(2**63), -8, -7, -3, -1, 0, 1, 4, 6, 7, 2**31 - 1, 2**63 - 1]
    feeds = [
        {"x": np.arange(size, dtype=f32), "start": np.array([start]), "end": np.array([end]), "step": np.array([step])}
        for start, end, step in itertools.product(bounds, bounds, [1, 3, -1, -2])
    ]
    check(parse(SLICE, axis=[0]), *feeds)


def test_a_window_that_moves_is_planned_once(plans):
    def feeds(count):
        return f"[dict(x=np.ones(99, 'float32'), start=[i], end=[i + 4], step=[1]) for i in range({count})]"

    assert 0 < plans(parse(SLICE, axis=[0]), feeds(50)) == plans(parse(SLICE, axis=[0]), feeds(1))


def looping(body, carry="float[K] old", opening="", **weights):
    text = f"""g (float[N] x, int64 trips) => (last, rows) {{ {opening}
      last, rows = Loop <body = b (int64 i, bool go, {carry}) => (bool again, float[J] new, float row) {{
        again = Identity(go)  start = Unsqueeze(i, zero)  {body}  row = ReduceSum <keepdims = 0> (new)
      }}> (trips, yes, first)
    }}"""
    return parse(text, zero=[0], two=[2], yes=True, first=f32([1]), **weights)


WINDOW = "end = Add(start, two)  part = Slice(x, start, end)  sum = ReduceSum(part)  new = Add(old, sum)"


@pytest.mark.parametrize(
    "body",
    [
        WINDOW,
        "part = Slice(x, zero, start)  sum = ReduceSum(part)  new = Add(old, sum)",
        "part = Gather(x, start)  scaled = Mul(part, computed)  new = Concat <axis = 0> (old, scaled)",
        "new = Slice(x, start, far)",
    ],
)
def test_loops_whose_shapes_may_change(rng, body):
    """The window keeps its size until it runs off the end."""
    model = looping(body, opening="computed = Exp(first)", far=[99])
    x = rng.standard_normal(9, f32)
    check(model, *({"x": x, "trips": np.array(trips)} for trips in (3, 8, 9, 1, 9)))


def test_a_loop_has_no_limit_on_its_trips():
    x = np.ones(12_000, f32)
    for trips in (11_000, 12_000):
        check(looping(WINDOW), {"x": x, "trips": np.array(trips)}, tolerance=0)


def test_a_carry_grows_past_ten_thousand_trips_in_bounded_memory(tmp_path):
    onnx.save(looping("new = Concat <axis = 0> (old, first)"), tmp_path / "m.onnx")
    script = """
        def resident(): return int(open("/proc/self/statm").read().split()[1]) * 4096
        before = resident()
        last, rows = InferenceSession("m.onnx").run(None, {"x": [0], "trips": 10_500})
        assert (last.tolist(), rows.tolist()) == ([1] * 10_501, list(range(2, 10_502)))
        assert resident() - before < 130e6, resident() - before
    """
    run_python(script, tmp_path)


def test_each_shape_of_a_loops_body_is_planned_once(plans):
    model = looping("size = Mod(start, two)  more = Slice(x, zero, size)  new = Concat <axis = 0> (first, more)")
    assert 0 < plans(model, "[dict(x=[1.0], trips=500)]") == plans(model, "[dict(x=[1.0], trips=4)]")


def test_a_fault_in_a_loop_names_its_node():
    model = looping("[pick] part = Gather(x, start)  new = Concat <axis = 0> (old, part)")
    with pytest.raises(ValueError, match="Gather node 'pick': an index is outside"):
        InferenceSession(model.SerializeToString()).run(None, {"x": [1, 2], "trips": 3})


def test_a_list_built_in_a_loop(rng):
    text = """g (float[N,6] x, int64 trips) => (y, seq(float) list) {
      parts = SplitToSequence <keepdims = 0> (x)  none = SequenceEmpty()
      list = Loop <body = b (int64 i, bool go, seq(float) old) => (bool again, seq(float) new) {
        again = Identity(go)  item = SequenceAt(parts, i)  twice = Add(item, item)  new = SequenceInsert(old, twice)
      }> (trips, yes, none)
      y = ConcatFromSequence <axis = 1, new_axis = 1> (list)
    }"""
    x = rng.standard_normal((5, 6), f32)
    for trips in (1, 4):
        y, items = load(text, yes=True).run(None, {"x": x, "trips": trips})
        assert_array_equal(y, 2 * x[:trips].T)
        assert_array_equal(items, 2 * x[:trips])
    with pytest.raises(ValueError, match="a sequence of 5 has no position 5"):
        load(text, yes=True).run(None, {"x": x, "trips": 6})


@pytest.mark.parametrize("joining", ["axis = 0", "axis = -1", "axis = 1, new_axis = 1", "axis = -1, new_axis = 1"])
@pytest.mark.parametrize("start", ["SequenceEmpty()", "SequenceConstruct(first)"])
def test_a_loop_that_only_appends_stays_rolled(rng, joining, start):
    text = f"""g (float[N,2,3] x, int64 trips) => (y, last, rows) {{
      empty = {start}
      list, last, rows = Loop <body = b (int64 i, bool go, seq(float[2,3]) old, float[2,3] state) =>
                                        (bool again, seq(float[2,3]) new, float[2,3] next, int64 row) {{
        again = Identity(go)  item = Gather(x, i)  next = Add(item, state)
        new = SequenceInsert(old, next)  row = Neg(i)
      }}> (trips, yes, empty, first)
      y = ConcatFromSequence <{joining}> (list)
    }}"""
    model, x = parse(text, yes=True, first=np.ones((2, 3), f32)), rng.standard_normal((11_000, 2, 3), f32)
    check(model, *({"x": x, "trips": np.array(trips)} for trips in (1, 5)), tolerance=0)
    if joining == "axis = 0" and "Empty" in start:
        y = InferenceSession(model.SerializeToString()).run(["y"], {"x": x, "trips": len(x)})[0]
        assert_array_equal(y, np.concatenate([np.ones((1, 2, 3), f32), x]).cumsum(0, f32)[1:].reshape(-1, 3))


def test_a_long_sequence_passes_in_and_out():
    items = [np.full(size, size, f32) for size in range(0, 600, 9)]
    (same,) = load("g (seq(float[N]) x) => (y) { y = Identity(x) }").run(None, {"x": items})
    assert_same(same, items, 0)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("limits", [(), (500, 0.3), (7, 0.0, 0.5), (500, 0.5, 2.0)])
def test_suppression(rng, centred, limits):
    boxes, scores = rng.random((2, 150, 4), f32), rng.integers(20, size=(2, 3, 150)).astype(f32) / 20
    boxes[:, ::9, 2:] = boxes[:, ::9, :2] * (1 - centred)
    rest = [np.array([limit], np.int64 if i == 0 else f32) for i, limit in enumerate(limits)]
    model, feed = one_node("NonMaxSuppression", [boxes, scores, *rest], center_point_box=centred)
    assert_same(InferenceSession(model).run(None, feed), peer(model).run(None, feed))


def test_the_example_decodes_as_onnxruntime_does(rng):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/generate_text.py"))
    config = {"hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 3}
    rows = {"q": 128, "k": 64, "v": 64, "o": 128, "gate": 128, "up": 128, "down": 128}
    shapes = {"embed_tokens": (200, 128), "norm": 128}
    for i in range(3):
        shapes |= {f"layers.{i}.{name}_proj": (size, 128) for name, size in rows.items()}
        shapes |= {f"layers.{i}.{name}_layernorm": 128 for name in ("input", "post_attention")}
    weights = {f"model.{name}.weight": rng.standard_normal(shape, f32) / 2 for name, shape in shapes.items()}
    model = example["build"](config | {"rms_norm_eps": 1e-5, "rope_theta": 1e4}, weights).SerializeToString()
    prompt = rng.integers(200, size=120).tolist()
    ours, theirs = (
        list(itertools.islice(example["generate"](open(model), prompt), 16)) for open in (InferenceSession, peer)
    )
    assert ours == theirs
    assert len(set(ours)) > 4
