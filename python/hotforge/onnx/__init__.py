"""Runs ONNX models, with the interface of onnxruntime. It imports neither JAX nor onnx."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hotforge.onnx import _native

__all__ = ["InferenceSession", "NodeArg", "SessionOptions", "supported_ops"]

_CPU_PROVIDER = "CPUExecutionProvider"
_NUMPY_NAMES = {"float": "float32", "double": "float64"}


@dataclasses.dataclass(frozen=True)
class NodeArg:
    """An input or an output. A size that each run chooses is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclasses.dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    """With 0, HOTFORGE_NUM_THREADS or the number of cores decides."""


class InferenceSession:
    """A loaded model. It compiles for each set of input shapes on first use. Threads may share it."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Any]] | None = None,
    ) -> None:
        if providers and _CPU_PROVIDER not in [entry if isinstance(entry, str) else entry[0] for entry in providers]:
            raise ValueError(f"hotforge has none of the providers {providers}; HOTFORGE_DEVICE chooses its device")
        threads = sess_options.intra_op_num_threads if sess_options else 0
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._model = _native.Model(bytes(path_or_bytes), is_path=False, threads=threads)
        elif isinstance(path_or_bytes, str | os.PathLike):
            os.stat(path_or_bytes)  # For Python's own FileNotFoundError.
            self._model = _native.Model(os.fsencode(path_or_bytes), is_path=True, threads=threads)
        else:
            raise TypeError(
                f"a model is a path or bytes, not {type(path_or_bytes).__name__}; "
                "for a ModelProto, pass its SerializeToString()"
            )
        self._positions = {name: position for position, (name, _, _) in enumerate(self._model.outputs)}
        self._types = {name: type for name, type, _ in self._model.inputs + self._model.optional_inputs}

    def get_inputs(self) -> list[NodeArg]:
        return _node_args(self._model.inputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default in the model."""
        return _node_args(self._model.optional_inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _node_args(self._model.outputs)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
        """Computes the named outputs, or all of them for None."""
        if isinstance(output_names, str):
            raise TypeError(f"output_names should be a list, such as ['{output_names}'], or None")
        if not isinstance(input_feed, Mapping):
            raise TypeError(f"input_feed should map names to arrays, but is a {type(input_feed).__name__}")
        for name in output_names or ():
            if name not in self._positions:
                raise ValueError(f"the model has no output '{name}': it gives {', '.join(map(repr, self._positions))}")
        outputs = self._model.run({str(name): self._as_array(name, value) for name, value in input_feed.items()})
        return [outputs[self._positions[name]] for name in output_names] if output_names else outputs

    def _as_array(self, name: str, value: ArrayLike) -> NDArray[Any]:
        array = np.asarray(value)
        # Python's lists and numbers have no type of their own, so they take the input's.
        if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic) and name in self._types:
            element = self._types[name].removeprefix("tensor(").removesuffix(")")
            dtype = np.sctypeDict.get(_NUMPY_NAMES.get(element, element))
            if dtype is not None and (array.size == 0 or array.dtype.kind in "biu" or np.dtype(dtype).kind in "fc"):
                array = np.asarray(value, dtype)
        if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
            return array
        return np.array(array, array.dtype.newbyteorder("="), order="C")


def supported_ops() -> list[str]:
    """The ops of ONNX's standard domain that the importer expands, sorted."""
    return _native.operator_names()


def _node_args(ports: list[_native.Port]) -> list[NodeArg]:
    return [NodeArg(name, type, list(shape)) for name, type, shape in ports]
