"""hotforge.onnx's interface: files, inputs, outputs and errors."""

import concurrent.futures
import contextlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from hotforge.onnx import InferenceSession, NodeArg, supported_ops
from onnx_helpers import load, parse

WEIGHTS = np.arange(4 * 300, dtype=np.float32).reshape(4, 300)
X = np.arange(8, dtype=np.float32).reshape(2, 4)


@pytest.fixture
def model():
    text = "g (float[batch,4] x) => (float[batch,300] y, int64[?] shape) { y = MatMul(x, w)  shape = Shape(y) }"
    return parse(text, w=WEIGHTS)


@pytest.fixture
def session(model):
    return InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])


def test_ports_and_outputs(session):
    assert session.get_inputs() == [NodeArg("x", "tensor(float)", ["batch", 4])]
    assert session.get_outputs()[1] == NodeArg("shape", "tensor(int64)", [None])
    shape, y = session.run(["shape", "y"], {"x": X})
    session.run(None, {"x": X + 1})
    assert shape.tolist() == [2, 300]
    assert y.flags.writeable
    np.testing.assert_array_equal(y, X @ WEIGHTS)


def test_any_array_can_be_fed(session):
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 4)
    for x in [np.asfortranarray(X), X[::-1], X.astype(">f4"), unaligned, X.tolist(), X[:0]]:
        np.testing.assert_array_equal(session.run(["y"], {"x": x})[0], np.asarray(x) @ WEIGHTS)


def test_an_initializer_that_is_an_input_can_be_overridden():
    session = load("g (float[2] x, float[2] w) => (y) { y = Add(x, w) }", w=np.ones(2, np.float32))
    assert [
        [port.name for port in ports] for ports in (session.get_inputs(), session.get_overridable_initializers())
    ] == [["x"], ["w"]]
    assert session.run(None, {"w": [5, 5], "x": [1, 2]})[0].tolist() == [6, 7]
    assert session.run(None, {"x": [1, 2]})[0].tolist() == [2, 3]


def test_threads_share_a_session_over_many_shapes(session):
    def run(rows):
        x = np.ones((1 + rows % 300, 4), np.float32)
        np.testing.assert_array_equal(session.run(["y"], {"x": x})[0], x @ WEIGHTS)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(700)))


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"input": X}, "no input 'input': it takes 'x'"),
        ({}, "also needs the input 'x'"),
        ({"x": X.astype(np.float64)}, "'x' should be tensor(float), but is tensor(double)"),
        ({"x": X.T}, "'x' should have the shape [batch, 4], but has [4, 2]"),
        ({"x": X[0]}, "'x' should have the shape [batch, 4], but has [4]"),
        ({"x": "text"}, "'x' has the type <U4"),
    ],
)
def test_wrong_inputs(session, feed, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        session.run(None, feed)


def test_wrong_output_name(session):
    with pytest.raises(ValueError, match="no output 'z': it gives 'y', 'shape'"):
        session.run(["z"], {"x": X})


def test_faults_at_run_time_name_their_node():
    session = load("g (int64[N] ids, float[M] x) => (y) { [lookup] t = Gather(w, ids)  [sum] y = Add(t, x) }", w=X[0])
    assert session.run(None, {"ids": [-4, 3], "x": [1, 1]})[0].tolist() == [1, 4]
    with pytest.raises(ValueError, match=re.escape("Gather node 'lookup': an index is outside [-4, 3]")):
        session.run(None, {"ids": [0, 4], "x": [1, 1]})
    with pytest.raises(ValueError, match=re.escape("Add node 'sum': the shapes [2] and [3] do not broadcast")):
        session.run(None, {"ids": [0, 1], "x": [1, 1, 1]})


def test_all_that_is_unsupported_is_listed_at_load():
    text = """g (string[2] words, float[2] x, map(int64, float) table) => (y) {
      a = StringNormalizer(words)  b = Cast <to = 1> (words)  c = ai.onnx.ml.CastMap(table)
      d = Cast <to = 8> (x)  y = Relu <slope = 2> (x)
    }"""
    with pytest.raises(NotImplementedError) as caught:
        load(text)
    for part in [
        "StringNormalizer",
        "Cast of strings",
        "ai.onnx.ml.CastMap",
        "'table' of type map",
        "Cast to tensor(string)",
        "slope of Relu",
    ]:
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g (float[2] x) => (y) { y = Add(x, z) }", "reads 'z', which nothing defines"),
        ("g (float[2] x) => (y) { y = Add(x, z)  z = Neg(y) }", "has a cycle"),
        ('g (float[2] x) => (y) { y = local.F(x) } <domain: "local"> F (x) => (y) { y = local.F(x) }', "calls itself"),
    ],
)
def test_malformed_graphs(text, message):
    with pytest.raises(ValueError, match=message):
        load(text)


@pytest.mark.parametrize("name", ["complex64", "complex128"])
@pytest.mark.parametrize(
    "node",
    [
        "MaxPool <kernel_shape = [2]> (x)",
        "LogCumSumExp <axis = 2> (x)",
        "ReduceMax (none)",
        "QLinearMatMul (q, one, zero, q, one, zero, one, z)",
    ],
)
def test_complex_numbers_have_no_least_value(node, name):
    weights = {"q": np.ones((2, 2), np.uint8), "one": np.float32(1), "zero": np.uint8(0), "z": np.zeros((), name)}
    text = f"g ({name}[1,1,4] x, {name}[0] none) => (y) {{ y = {node} }}"
    with pytest.raises(ValueError, match="does not take complex"):
        load(text, **weights).run(None, {"x": np.ones((1, 1, 4), name), "none": np.ones(0, name)})


@pytest.mark.parametrize("name", ["complex64", "complex128"])
@pytest.mark.parametrize(("op", "expected"), [("ReduceSum", 0), ("ReduceProd", 1)])
def test_reducing_no_complex_numbers(op, expected, name):
    session = load(f"g ({name}[0] x) => (y) {{ y = {op} (x) }}")
    assert session.run(None, {"x": np.ones(0, name)})[0].tolist() == [expected]


def test_nodes_may_come_in_any_order():
    assert load("g (float x) => (y) { y = Add(x, z)  z = Exp(x) }").run(None, {"x": 0})[0] == 1


def test_files_that_are_not_models(model, tmp_path):
    data = model.SerializeToString()
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90387606\n"
    for content, message in [
        (pointer, "Git LFS pointer"),
        (data[:2000], "truncated"),
        (b"", "empty"),
        (b"<html>no</html>", "not an ONNX model"),
    ]:
        (tmp_path / "m.onnx").write_bytes(content)
        with pytest.raises(ValueError, match=f"m.onnx is .*{message}"):
            InferenceSession(tmp_path / "m.onnx")
    with pytest.raises(FileNotFoundError):
        InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(ValueError, match="is a folder"):
        InferenceSession(tmp_path)


def test_damaged_models_raise(rng):
    data = parse(
        """g (float[1,2,4,4] x) => (y) {
          a = Conv <pads = [1,1,1,1], strides = [1,1], group = 1> (x, w)  b = MaxPool <kernel_shape = [2,2]> (a)
          c = Transpose <perm = [0,2,1,3]> (b)  d = Reshape(c, shape)  e, f = Split <axis = 1, num_outputs = 2> (d)
          y = Gemm <transB = 1> (e, f)
        }""",
        w=np.ones((2, 2, 1, 1), np.float32),
        shape=[5, -1],
    ).SerializeToString()
    for size in range(len(data) - 12):
        with pytest.raises(ValueError):
            InferenceSession(data[:size])
    for _ in range(3000):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.choice([0, 1, 2, 3, 7, 127, 255])
        with contextlib.suppress(ValueError, NotImplementedError, MemoryError):
            InferenceSession(damaged).run(None, {"x": np.ones((1, 2, 4, 4), np.float32)})


@pytest.mark.parametrize("external", [False, True])
def test_the_files_may_change_after_loading(rng, tmp_path, external):
    # Large enough to stay in the file's copy, behind names that give them every alignment.
    weights = {"w" * size: rng.integers(9, size=(300, 300)).astype(np.float64) for size in range(1, 9)}
    model = parse(f"g (double[N,300,300] x) => (y) {{ y = Sum(x, {', '.join(weights)}) }}", **weights)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external, location="w.bin")
    session = InferenceSession(str(tmp_path / "m.onnx"))
    for count, rewrite in enumerate([lambda size: b"\1" * size, lambda _: b""], 1):
        for path in tmp_path.iterdir():
            path.write_bytes(rewrite(path.stat().st_size))
        (y,) = session.run(None, {"x": np.zeros((count, 300, 300))})
        np.testing.assert_array_equal(y[-1], sum(weights.values()))


def test_memory_is_bounded_over_many_lengths():
    """As in a Conformer, each layer projects a slice of a table, which is a constant for each length."""
    layers = " ".join(f"p{i} = MatMul(places, w{i})  x{i + 1} = Add(x{i}, p{i})" for i in range(8))
    session = load(
        f"g (float[T,256] x0) => (x8) {{ end = Shape <end = 1> (x0)  places = Slice(table, start, end)  {layers} }}",
        start=[0],
        table=np.ones((1000, 256), np.float32),
        **{f"w{i}": np.eye(256, dtype=np.float32) * i for i in range(8)},
    )
    before = int(Path("/proc/self/statm").read_text().split()[1])
    for length in [*range(700, 800), 700]:
        np.testing.assert_array_equal(session.run(None, {"x0": np.ones((length, 256), np.float32)})[0], 29)
    # Each length has 6 MB.
    assert (int(Path("/proc/self/statm").read_text().split()[1]) - before) * 4096 < 200e6


def test_every_way_to_store_a_tensor():
    model = parse("g () => (a, b, c, d, e) { e = Cast <to = 1> (nibbles) }")
    make, types = onnx.helper.make_tensor, onnx.TensorProto
    model.graph.initializer.extend(
        [
            make("a", types.DOUBLE, [2], [1.5, -2]),
            make("b", types.FLOAT16, [2], [1.5, -2]),
            make("c", types.INT8, [2], [7, -2]),
            make("nibbles", types.INT4, [3], [7, -8, -1]),
        ]
    )
    values, places = make("d", types.FLOAT, [2], [5, 6]), make("", types.INT64, [2, 2], [0, 1, 1, 0])
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [2, 2]))
    got = [y.tolist() for y in InferenceSession(model.SerializeToString()).run(None, {})]
    assert got == [[1.5, -2], [1.5, -2], [7, -2], [[0, 5], [6, 0]], [7, -8, -1]]


def test_external_weights(model, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w.bin")
    session = InferenceSession(folder / "m.onnx")
    np.testing.assert_array_equal(session.run(["y"], {"x": X})[0], X @ WEIGHTS)
    with pytest.raises(ValueError, match="must be loaded from its path"):
        InferenceSession((folder / "m.onnx").read_bytes())

    # A model hub's cache links both files to another folder.
    (tmp_path / "snapshot").mkdir()
    for name in ["m.onnx", "w.bin"]:
        (tmp_path / "snapshot" / name).symlink_to(folder / name)
    InferenceSession(tmp_path / "snapshot/m.onnx")

    (tmp_path / "outside.bin").write_bytes(WEIGHTS.tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    (folder / "short.bin").write_bytes(bytes(100))
    (folder / "pointer.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    for location, message in [
        ("../outside.bin", "outside the model's folder"),
        (str(tmp_path / "outside.bin"), "outside the model's folder"),
        ("link.bin", "outside the model's folder"),
        ("short.bin", "truncated"),
        ("pointer.bin", "Git LFS pointer"),
        ("absent.bin", "No such file"),
    ]:
        model.graph.initializer[0].external_data[0].value = location
        (folder / "other.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(ValueError, match=f"tensor 'w': .*{message}"):
            InferenceSession(folder / "other.onnx")


def test_it_imports_neither_jax_nor_onnx(model, tmp_path):
    onnx.save(model, tmp_path / "m.onnx")
    script = (
        "import sys, hotforge.onnx; hotforge.onnx.InferenceSession('m.onnx').run(None, {'x': [[1, 2, 3, 4]]});"
        "print({'jax', 'jaxlib', 'onnx', 'onnxruntime'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"


def test_the_manual_lists_the_importers_ops():
    page = (Path(__file__).parents[2] / "docs/onnx.md").read_text()
    listed = page.split("<!-- supported_ops -->")[1]
    assert re.findall(r"[\w.]+", listed) == supported_ops()
