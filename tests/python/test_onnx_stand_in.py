"""The rest of onnxruntime's interface, and standing in for its package."""

import json
import subprocess
import sys
import threading

import hotforge.onnx as ours
import numpy as np
import onnx
import onnxruntime as theirs
import pytest
from hotforge.onnx import errors
from numpy.testing import assert_allclose, assert_array_equal
from onnx_helpers import parse

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def model():
    model = parse("g (float[n,3] x) => (float[n,3] y, float[n,3] z) { y = Neg(x)  z = Add(x, x) }")
    model.producer_name, model.model_version, model.doc_string, model.graph.doc_string = "me", 7, "outer", "inner"
    onnx.helper.set_model_props(model, {"characters": "a\nß", "empty": ""})
    return model.SerializeToString()


def test_options_have_onnxruntimes_names_and_defaults():
    for name in ("SessionOptions", "RunOptions"):
        own, other = getattr(ours, name)(), getattr(theirs, name)()
        for field in [field for field in dir(other) if field[0] != "_" and not callable(getattr(other, field))]:
            value = getattr(other, field)
            assert getattr(own, field) == getattr(value, "value", value), field
    for name in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        assert dict(getattr(ours, name).__members__) == {
            k: int(v) for k, v in getattr(theirs, name).__members__.items()
        }


def test_metadata(model):
    for data in (model, parse("g (float x) => (float y) { y = Neg(x) }").SerializeToString()):
        own, other = (module.InferenceSession(data).get_modelmeta() for module in (ours, theirs))
        assert vars(own) == {name: getattr(other, name) for name in dir(other) if name[0] != "_"}


@pytest.mark.parametrize("module", [ours, theirs], ids=["hotforge", "onnxruntime"])
def test_values_and_bindings(module, model):
    options = module.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = module.InferenceSession(model, options, ["CPUExecutionProvider"], [{}])
    assert session.get_inputs()[0].shape == [2, 3]
    value = module.OrtValue.ortvalue_from_numpy(X.copy())
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    assert_array_equal(session.run_with_ort_values(["z"], {"x": value})[0].numpy(), 2 * X)
    binding, memory = session.io_binding(), np.zeros_like(X)
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, memory.shape, memory.ctypes.data)
    value.update_inplace(X + 1)
    session.run_with_iobinding(binding, module.RunOptions())
    assert_array_equal(memory, -X - 1)
    assert_array_equal(binding.copy_outputs_to_cpu(), [2 * X + 2, -X - 1])
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    session.run_with_iobinding(binding)
    assert_array_equal(binding.get_outputs()[0].numpy(), 2 * X)


def test_what_cannot_be_honoured_is_an_error(model):
    for attempt in [
        lambda: ours.InferenceSession(model, ours.SessionOptions(enable_profiling=True)),
        lambda: ours.InferenceSession(model, ours.SessionOptions(optimized_model_filepath="m.onnx")),
        lambda: ours.SessionOptions().add_session_config_entry("session.load_model_format", "ORT"),
        lambda: ours.SessionOptions().register_custom_ops_library("ops.so"),
        lambda: ours.OrtValue.ortvalue_from_numpy(X, "cuda"),
    ]:
        with pytest.raises(errors.NotImplemented):
            attempt()


def test_exceptions_have_onnxruntimes_names(model, tmp_path):
    for attempt in [
        lambda module: module.InferenceSession(str(tmp_path / "absent.onnx")),
        lambda module: module.InferenceSession(b"<html>no</html>"),
        lambda module: module.InferenceSession(model).run(None, {"x": X.T}),
        lambda module: module.InferenceSession(model).run(["w"], {"x": X}),
    ]:
        names = [pytest.raises(Exception, attempt, m).type.__name__ for m in (ours, theirs)]  # noqa: B017
        assert names[0] == names[1]


@pytest.mark.parametrize("step", ["new = Neg(old)", "at = NonZero(old)  size = Size(at)  new = CastLike(size, old)"])
def test_another_thread_ends_a_run(step):
    text = f"""g (float x) => (y) {{ y = Loop <body = b (int64 i, bool go, float old) => (again, new) {{
      again = Identity(go)  {step} }}> ("", yes, x) }}"""
    session, options = ours.InferenceSession(parse(text, yes=True).SerializeToString()), ours.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    for _ in range(2):
        with pytest.raises(errors.Fail, match="terminate"):
            session.run(None, {"x": 1}, options)


def run_python(tmp_path, source, *command):
    (tmp_path / "program.py").write_text(source)
    done = subprocess.run([sys.executable, *command, tmp_path / "program.py", "--flag"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_command_passes_arguments_and_reaches_child_processes(tmp_path):
    (tmp_path / "sibling.py").write_text(
        "import onnxruntime\ndef owner(): return onnxruntime.InferenceSession.__module__"
    )
    source = """
import json, multiprocessing, sys, sibling
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        owners = [sibling.owner(), pool.apply(sibling.owner), InvalidArgument.__module__]
    print(json.dumps([sys.argv[1:], [name.split(".")[0] for name in owners]]))
"""
    assert run_python(tmp_path, source, "-m", "hotforge.onnx") == [["--flag"], ["hotforge"] * 3]


def test_install_is_the_only_thing_that_changes_an_import(tmp_path):
    assert theirs.InferenceSession is not ours.InferenceSession
    with pytest.raises(RuntimeError, match="imported already"):
        ours.install()
    without_onnxruntime = """
import importlib.util, sys, hotforge.onnx
sys.path = [path for path in sys.path if "site-packages" not in path]
assert importlib.util.find_spec("onnxruntime") is None
hotforge.onnx.install()
hotforge.onnx.install()
import onnxruntime
print(int(onnxruntime.InferenceSession is hotforge.onnx.InferenceSession))
"""
    assert run_python(tmp_path, without_onnxruntime) == 1


PROGRAMS = {
    "magika": """
import argparse, pathlib, magika
text = pathlib.Path(argparse.__file__).read_bytes()
found = [magika.Magika().identify_bytes(data) for data in (text, json.dumps(dir(json) * 9).encode())]
labels, numbers = [str(each.output.label) for each in found], [each.score for each in found]
""",
    "fastembed": """
import fastembed, huggingface_hub, pathlib, tempfile
with tempfile.TemporaryDirectory() as folder:
    for name in "onnx/model.onnx config.json tokenizer.json tokenizer_config.json special_tokens_map.json".split():
        file = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
        pathlib.Path(folder, name.split("/")[-1]).symlink_to(file)
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = fastembed.TextEmbedding(name, folder, specific_model_path=folder, local_files_only=True)
    vectors = list(model.embed(["A dog barks.", "Interest rates rose again in the spring."]))
labels, numbers = [len(vectors)], [vector.tolist() for vector in vectors]
""",
}


@pytest.mark.parametrize("library", PROGRAMS)
def test_a_library_runs_unchanged(tmp_path, library):
    source = f"""import json, os
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
{PROGRAMS[library]}
import onnxruntime
print(json.dumps([onnxruntime.InferenceSession.__module__.split(".")[0], labels, numbers]))
"""
    own, other = run_python(tmp_path, source, "-m", "hotforge.onnx"), run_python(tmp_path, source)
    assert (own[0], other[0]) == ("hotforge", "onnxruntime")
    assert own[1] == other[1]
    assert_allclose(own[2], other[2], atol=1e-5)
