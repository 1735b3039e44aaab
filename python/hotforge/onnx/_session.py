import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotforge.onnx import _native, errors
from hotforge.onnx._options import RunOptions, SessionOptions
from hotforge.onnx._values import IOBinding, OrtValue

CPU_PROVIDER = "CPUExecutionProvider"
_NUMPY_NAMES = {"float": "float32", "double": "float64"}

Providers = Sequence[str | tuple[str, Any]]


@dataclasses.dataclass(frozen=True)
class NodeArg:
    """An input or an output. A size that each run chooses is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = 2**63 - 1
    """As in onnxruntime, a model without one has the largest."""


def _check_providers(providers: Providers | None) -> None:
    if providers and CPU_PROVIDER not in [entry if isinstance(entry, str) else entry[0] for entry in providers]:
        raise errors.InvalidArgument(
            f"hotforge has none of the providers {providers}; HOTFORGE_DEVICE chooses its device"
        )


def _as_array(port: _native.Port, value: Any) -> NDArray[Any]:
    array = np.asarray(value)
    # Python's lists and numbers have no type of their own, so they take the input's.
    if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
        dtype = np.sctypeDict.get(_NUMPY_NAMES.get(port.element, port.element))
        if dtype is not None and (array.size == 0 or array.dtype.kind in "biu" or np.dtype(dtype).kind in "fc"):
            array = np.asarray(value, dtype)
    return array


class _Codes:
    """Numbers the strings of one run. Those that the model lacks come after its own."""

    def __init__(self, model: _native.Model) -> None:
        self._model = model
        self._others: dict[str, int] = {}

    def encode(self, name: str, value: Any) -> NDArray[np.int64]:
        array = np.asarray(value, object)
        return np.array([self._code(name, text) for text in array.flat], np.int64).reshape(array.shape)

    def decode(self, codes: NDArray[np.int64]) -> NDArray[Any]:
        own = self._model.strings
        texts = np.concatenate([own, np.array(list(self._others), object)]) if self._others else own
        return texts[codes.ravel()].reshape(codes.shape)

    def _code(self, name: str, text: object) -> int:
        if isinstance(text, bytes):
            text = text.decode(errors="surrogateescape")
        if not isinstance(text, str):
            raise errors.InvalidArgument(f"the input '{name}' should hold strings, but has a {type(text).__name__}")
        known = self._model.codes
        return known[text] if text in known else self._others.setdefault(text, len(known) + len(self._others))


class InferenceSession:
    """A loaded model. It plans for each set of input shapes on first use. Threads may share it."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        disabled_optimizers: object = None,
        enable_fallback: object = None,
    ) -> None:
        _check_providers(providers)
        self._options = sess_options or SessionOptions()
        self._options._check()
        self._sizes = dict(self._options._sizes)
        threads = self._options.intra_op_num_threads
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._model = _native.Model(bytes(path_or_bytes), is_path=False, threads=threads)
        elif isinstance(path_or_bytes, str | os.PathLike):
            try:
                os.stat(path_or_bytes)
            except FileNotFoundError as error:
                raise errors.NoSuchFile(error.errno, error.strerror, error.filename) from None
            self._model = _native.Model(os.fsencode(path_or_bytes), is_path=True, threads=threads)
        else:
            raise TypeError(
                f"a model is a path or bytes, not {type(path_or_bytes).__name__}; "
                "for a ModelProto, pass its SerializeToString()"
            )
        model = self._model
        self._inputs = {port.name: (i, port) for i, port in enumerate(model.inputs + model.optional_inputs)}
        self._positions = {port.name: i for i, port in enumerate(model.outputs)}
        self._all_outputs = list(range(len(model.outputs)))
        self._is_plain = all(port.is_plain for port in model.inputs + model.optional_inputs + model.outputs)

    def get_inputs(self) -> list[NodeArg]:
        return self._node_args(self._model.inputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default in the model."""
        return self._node_args(self._model.optional_inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._node_args(self._model.outputs)

    def get_modelmeta(self) -> ModelMetadata:
        fields: dict[str, Any] = {k: int(v) if k == "version" else v for k, v in self._model.description.items()}
        return ModelMetadata(dict(self._model.metadata), **fields)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        _check_providers(providers)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def enable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Computes the named outputs, or all of them for None."""
        if type(input_feed) is not dict and not isinstance(input_feed, Mapping):
            raise TypeError(f"input_feed should map names to arrays, but is a {type(input_feed).__name__}")
        wanted = self._all_outputs if output_names is None else self._positions_of(output_names)
        codes = None if self._is_plain else _Codes(self._model)
        inputs = []
        for name, value in input_feed.items():
            if name not in self._inputs:
                names = ", ".join(repr(port.name) for port in self._model.inputs) or "nothing"
                raise errors.InvalidArgument(f"the model has no input '{name}': it takes {names}")
            position, port = self._inputs[name]
            if codes or type(value) is not np.ndarray:
                value = self._converted(port, value, codes)
            if value is not None:
                inputs.append((position, name, value))
        results = self._model.run(wanted, inputs, run_options._stop if run_options else None)
        if codes:
            return [self._presented(self._model.outputs[i], y, codes) for i, y in zip(wanted, results, strict=True)]
        return results

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(result) for result in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._targets:
            raise errors.InvalidArgument("no output is bound")
        iobinding._deliver(self.run(list(iobinding._targets), iobinding._inputs, run_options))

    def _positions_of(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str):
            raise TypeError(f"output_names should be a list, such as ['{names}'], or None")
        try:
            return [self._positions[name] for name in names] or self._all_outputs
        except KeyError as error:
            known = ", ".join(map(repr, self._positions))
            raise errors.InvalidArgument(f"the model has no output {error}: it gives {known}") from None

    def _node_args(self, ports: list[_native.Port]) -> list[NodeArg]:
        def fixed(size: int | str | None) -> int | str | None:
            return self._sizes.get(size, size) if isinstance(size, str) else size

        return [NodeArg(port.name, port.type, [fixed(size) for size in port.shape]) for port in ports]

    @staticmethod
    def _converted(port: _native.Port, value: Any, codes: _Codes | None) -> Any:
        if isinstance(value, OrtValue):
            value = value._value
        if value is None:
            return None
        if "seq(" in port.type:
            if not isinstance(value, list | tuple):
                raise errors.InvalidArgument(f"the input '{port.name}' should be a list of arrays")
            return [_as_array(port, item) for item in value]
        return codes.encode(port.name, value) if codes and port.element == "string" else _as_array(port, value)

    def _presented(self, port: _native.Port, value: Any, codes: _Codes) -> Any:
        if port.type.startswith("seq(map("):
            keys = self._model.strings[port.keys].tolist() if "string" in port.type else port.keys
            return [dict(zip(keys, row, strict=True)) for row in value.tolist()]
        return codes.decode(value) if port.element == "string" and value is not None else value
