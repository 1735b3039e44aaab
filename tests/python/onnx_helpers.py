import numpy as np
import onnx
import onnxruntime
from hotforge.onnx import InferenceSession

onnxruntime.set_default_logger_severity(4)


def parse(text, opset=21, **weights):
    """A model from ONNX's text syntax, with these initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items())
    return model


def load(text, opset=21, **weights):
    return InferenceSession(parse(text, opset, **weights).SerializeToString())


def peer(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options)


def assert_same(got, expected, tolerance=1e-5, note=""):
    """The tolerance is relative to the largest finite element."""
    for ours, theirs in zip(got, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), note
        if theirs.dtype.kind == "f":
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, err_msg=note)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=note)


def check(model, *feeds, tolerance=1e-5):
    """Runs each feed in one session, against onnxruntime."""
    data = model.SerializeToString()
    ours, theirs = InferenceSession(data), peer(data)
    for feed in feeds:
        assert_same(ours.run(None, feed), theirs.run(None, feed), tolerance, onnx.printer.to_text(model)[:3000])


def one_node(op, inputs, domain="", outputs=(0,), constants=(), ml_opset=3, **attributes):
    """A model and its feed. An input of None is left out, and `constants` are the positions of initializers."""
    arrays = {f"x{i}": np.asarray(value) for i, value in enumerate(inputs) if value is not None}
    feed = {name: value for name, value in arrays.items() if int(name[1:]) not in constants}
    make = onnx.helper
    node = make.make_node(
        op,
        [f"x{i}" if value is not None else "" for i, value in enumerate(inputs)],
        [f"y{i}" if i in outputs else "" for i in range(max(outputs) + 1)],
        domain=domain,
        **attributes,
    )
    graph = make.make_graph(
        [node],
        op,
        [
            make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [make.make_empty_tensor_value_info(f"y{i}") for i in outputs],
        [onnx.numpy_helper.from_array(value, name) for name, value in arrays.items() if name not in feed],
    )
    opsets = [make.make_opsetid(*entry) for entry in [("", 21), ("com.microsoft", 1), ("ai.onnx.ml", ml_opset)]]
    return make.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feed
