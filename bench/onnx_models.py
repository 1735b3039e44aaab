"""The ten ONNX models that are tested and timed: nine image classifiers from the onnx package, and MiniLM."""

from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import numpy_helper

LIGHT = (
    "bvlc_alexnet",
    "densenet121",
    "inception_v1",
    "inception_v2",
    "resnet50",
    "shufflenet",
    "squeezenet",
    "vgg19",
    "zfnet512",
)


def minilm_path() -> str:
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def minilm_feed(batch: int, length: int) -> dict[str, NDArray[np.int64]]:
    """Random tokens. Every sentence but the first is padded."""
    rng = np.random.default_rng(0)
    lengths = np.array([length, *rng.integers(1, length + 1, batch - 1)])
    return {
        "input_ids": rng.integers(0, 30522, (batch, length)),
        "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64),
        "token_type_ids": rng.integers(0, 2, (batch, length)),
    }


def light_model(name: str) -> onnx.ModelProto:
    """The package fills each weight with one number. Here they are random, and scaled so that no layer saturates."""
    model = onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")
    graph = model.graph
    rng = np.random.default_rng(0)
    given = {tensor.name: tensor for tensor in graph.initializer}
    users = {source: (node, place) for node in graph.node for place, source in enumerate(node.input)}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = tuple(numpy_helper.to_array(given[node.input[0]]))
        user, place = users[node.output[0]]
        while user.op_type in ("Unsqueeze", "Reshape"):
            user, place = users[user.output[0]]
        values = rng.random(shape, np.float32)
        if user.op_type in ("Conv", "Gemm") and place == 1:
            depth = shape[-1] if user.op_type == "Gemm" else np.prod(shape[1:])
            values -= 0.5
            values *= float(np.sqrt({"resnet50": 12, "shufflenet": 6}.get(name, 24) / depth))
        elif user.op_type == "Mul" or (user.op_type == "BatchNormalization" and place in (1, 4)):
            values = values * 0.5 + 0.75
        else:
            values = values * 0.2 - 0.1
        graph.initializer.append(numpy_helper.from_array(values, node.output[0]))
        graph.node.remove(node)
    read = {source for node in graph.node for source in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in read:
            del graph.initializer[index]
    # From IR version 4 on, weights need not be inputs too.
    model.ir_version = 4
    for index in reversed(range(len(graph.input))):
        if graph.input[index].name in given:
            del graph.input[index]
    return model


def light_feed(model: onnx.ModelProto) -> dict[str, NDArray[np.float32]]:
    (image,) = model.graph.input
    shape = [dim.dim_value for dim in image.type.tensor_type.shape.dim]
    return {image.name: np.random.default_rng(1).standard_normal(shape, np.float32)}
