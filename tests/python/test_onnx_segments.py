"""Models whose layers repeat, and which a session therefore runs in segments."""

import json

import numpy as np
import onnx
import pytest
from hotforge.onnx import InferenceSession
from onnx_helpers import assert_same, check, parse, peer
from test_onnx_sizes import run_python

f32 = np.float32
LAYERS = 8


def stack(rng, layer, ports="float[N,128] x0", outputs=f"x{LAYERS}", before="", dtype=f32, **weights):
    """`layer` gives x{j} from p{i}, the product of x{i}. A weight that is a function gives one for each layer."""
    own = {name: make for name, make in weights.items() if callable(make)}
    own["w"] = lambda i: (rng.standard_normal((128, 128)) / 11).astype(dtype)
    weights = {name: value for name, value in weights.items() if name not in own}
    weights |= {f"{name}{i}": make(i) for name, make in own.items() for i in range(LAYERS)}
    text = " ".join(f"p{i} = MatMul(x{i}, w{i}) " + layer.format(i=i, j=i + 1) for i in range(LAYERS))
    return parse(f"g ({ports}) => ({outputs}) {{ {before} {text} }}", **weights)


def rows(rng, *counts, dtype=f32):
    return [{"x0": rng.standard_normal((count, 128)).astype(dtype)} for count in counts]


def test_each_layer_has_its_own_constants(rng):
    layer = "a{i} = Mul(p{i}, g{i})  e{i} = Exp(b{i})  c{i} = Add(a{i}, e{i})  x{j} = Tanh(c{i})"
    model = stack(rng, layer, g=lambda i: f32(i % 3 + 1), b=lambda i: rng.standard_normal(128, f32) * (i > 1))
    check(model, *rows(rng, 1, 0, 7, 1))


def test_a_constant_that_decides_a_shape_differs_between_layers(rng):
    layer = "e{i} = Cast <to = 7> (n{i})  s{i} = Slice(p{i}, zero, e{i})  x{j} = Concat <axis = 0> (s{i}, p{i})"
    check(stack(rng, layer, n=lambda i: np.int32([i % 3]), zero=[0]), *rows(rng, 1, 4))


def test_shapes_sequences_and_data_pass_between_segments(rng):
    before = "size = Shape(x0)  list = SplitToSequence <axis = 0, keepdims = 0> (x0)"
    layer = """f{i} = Flatten <axis = 0> (p{i})  r{i} = Reshape(f{i}, size)  v{i} = SequenceAt(list, zero)
      s{i} = Greater(v{i}, limit)  k{i} = Compress(v{i}, s{i})  t{i} = ReduceSum(k{i})  x{j} = Add(r{i}, t{i})"""
    model = stack(rng, layer, outputs="x8, size, x0, limit, k3", before=before, zero=np.int64(0), limit=f32(2))
    check(model, *rows(rng, 2, 2, 3))


def test_halves_are_not_rounded_between_segments(rng):
    layer = "a{i} = Mul(p{i}, g{i})  x{j} = Identity(a{i})"
    model = stack(rng, layer, "float16[N,128] x0", dtype=np.float16, g=lambda i: np.float16(64 if i < 4 else 1 / 64))
    (feed,), weights = rows(rng, 3, dtype=np.float16), {w.name: w for w in model.graph.initializer}
    want = feed["x0"].astype(float)
    for i in range(LAYERS):
        want = want @ onnx.numpy_helper.to_array(weights[f"w{i}"])
    assert_same(InferenceSession(model.SerializeToString()).run(None, feed), [want.astype(np.float16)], 1e-3)


def test_a_fault_names_the_node_of_its_own_layer(rng):
    ports = "float[N,128] x0" + "".join(f", int64[1] at{i}" for i in range(LAYERS))
    session = InferenceSession(stack(rng, "[pick{i}] x{j} = Gather(p{i}, at{i})", ports).SerializeToString())
    feed = rows(rng, 2)[0] | {f"at{i}": [0] for i in range(LAYERS)}
    with pytest.raises(ValueError, match="Gather node 'pick5'"):
        session.run(None, feed | {"at5": [1]})
    assert session.run(None, feed)[0].shape == (1, 128)


def test_a_weight_can_be_overridden(rng):
    model = stack(rng, "x{j} = Relu(p{i})", "float[N,128] x0, float[128,128] w3")
    (feed,) = rows(rng, 2)
    check(model, feed, feed | {"w3": np.eye(128, dtype=f32)}, feed)


def test_a_merged_decoder_takes_either_branch(rng):
    first, second = (stack(rng, f"x{{j}} = {op}(p{{i}})").graph for op in ("Tanh", "Relu"))
    for branch in (first, second):
        del branch.input[:]
    model = parse("g (float[N,128] x0, bool[1] cached) => (y) { y = Neg(z) }")
    choice = onnx.helper.make_node("If", ["cached"], ["z"], then_branch=first, else_branch=second)
    model.graph.node.insert(0, choice)
    check(model, *(feed | {"cached": np.array([i % 2 == 0])} for i, feed in enumerate(rows(rng, 1, 1, 5, 5))))


def test_a_token_plans_one_attention_and_one_mask(rng, tmp_path):
    ports = "float[B,1,128] x0, float[B,L] mask" + "".join(f", float[B,P,128] past{i}" for i in range(LAYERS))
    layer = """n{i} = Tanh(p{i})  k{i} = Concat <axis = 1> (past{i}, n{i})  t{i} = Transpose <perm = [0, 2, 1]> (k{i})
      s{i} = MatMul(n{i}, t{i})  m{i} = Add(s{i}, bias)  a{i} = Softmax(m{i})  x{j} = MatMul(a{i}, k{i})"""
    before = "logs = Log(mask)  bias = Unsqueeze(logs, one)"
    model = stack(rng, layer, ports, "x8" + "".join(f", k{i}" for i in range(LAYERS)), before, one=[1])
    ours, theirs = InferenceSession(model.SerializeToString()), peer(model.SerializeToString())
    cache = [np.zeros((2, 0, 128), f32)] * LAYERS
    for length in range(1, 14):
        feed = {"x0": rng.standard_normal((2, 1, 128), f32), "mask": rng.random((2, length), f32)}
        feed |= {f"past{i}": keys for i, keys in enumerate(cache)}
        assert_same(ours.run(None, feed), want := theirs.run(None, feed))
        cache = want[1:]

    onnx.save(model, tmp_path / "m.onnx")
    script = """
        session, ones = InferenceSession("m.onnx"), lambda *shape: np.ones(shape, "float32")
        for n in range(20, 120):
            cache = {f"past{i}": ones(1, n, 128) for i in range(8)}
            session.run(None, cache | {"x0": ones(1, 1, 128), "mask": ones(1, n + 1)})
    """
    run_python(script, tmp_path, HOTFORGE_TRACE="trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert 200 <= sum(event["name"] == "plan main" for event in events) < 310
