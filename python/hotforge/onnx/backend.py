"""hotforge as an ONNX backend: `onnx.backend.test.BackendTest(hotforge.onnx.backend)`. This module needs onnx."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from hotforge.onnx import InferenceSession

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._outputs = base.namedtupledict("Outputs", [output.name for output in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [port.name for port in self._session.get_inputs()]
            if len(values) != len(names):
                raise ValueError(f"the model takes {len(names)} inputs, but {len(values)} are given")
            inputs = dict(zip(names, values, strict=True))
        outputs: tuple[Any, ...] = self._outputs(*self._session.run(None, inputs))
        return outputs


def supports_device(device: str) -> bool:
    return device == "CPU"


def prepare(model: onnx.ModelProto | str | bytes, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
    if not supports_device(device):
        raise ValueError(f"the device is {device!r}, and should be 'CPU'")
    return _Prepared(InferenceSession(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model))


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    try:
        return supports_device(device) and prepare(model, device) is not None
    except NotImplementedError:
        return False


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)


def run_node(
    node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
) -> tuple[Any, ...]:
    """Takes `opset_version`; the default is the newest that the onnx package knows."""
    names = [name for name in node.input if name]
    feed = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
    types = {name: onnx.helper.np_dtype_to_tensor_dtype(np.asarray(value).dtype) for name, value in feed.items()}
    graph = onnx.helper.make_graph(
        [node],
        node.op_type,
        [onnx.helper.make_tensor_value_info(name, type, None) for name, type in types.items()],
        [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opset = onnx.helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
    return run_model(onnx.helper.make_model(graph, opset_imports=[opset]), feed, device)
