"""The library's ONNX functions, which src/pjrt/entry/onnx_exports.cpp defines."""

import ctypes
import functools
from collections.abc import Mapping
from ctypes import POINTER, c_bool, c_char_p, c_int32, c_int64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotforge import _library

# NumPy's or ml_dtypes' name for each of TensorProto's types.
# fmt: off
_TYPE_NAMES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool", 10: "float16",
    11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128", 16: "bfloat16", 17: "float8_e4m3fn",
    18: "float8_e4m3fnuz", 19: "float8_e5m2", 20: "float8_e5m2fnuz", 21: "uint4", 22: "int4", 23: "float4_e2m1fn",
    24: "float8_e8m0fnu", 25: "uint2", 26: "int2",
}
# fmt: on
_FIRST_ML_DTYPE = 16
_EXCEPTIONS: dict[int, type[BaseException]] = {
    1: KeyboardInterrupt,
    3: ValueError,
    8: MemoryError,
    12: NotImplementedError,
}

_PortVisitor = ctypes.CFUNCTYPE(
    None, c_int32, c_void_p, c_int64, c_char_p, c_int64, POINTER(c_int64), POINTER(c_char_p)
)
_NameVisitor = ctypes.CFUNCTYPE(None, c_char_p)

Port = tuple[str, str, list[int | str | None]]


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("name_size", c_int64),
        ("type", c_int64),
        ("rank", c_int64),
        ("dims", POINTER(c_int64)),
        ("data", c_void_p),
        ("owner", c_void_p),
    )


_LIBRARY = _library._load()


@functools.cache
def _function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *parameters)((f"hotforge_python_onnx_{name}", _LIBRARY))


def _check(kind: int) -> None:
    if kind:
        raise _EXCEPTIONS.get(kind, RuntimeError)(_function("message", c_char_p)().decode(errors="replace"))


@functools.cache
def _dtype_numbered(number: int) -> np.dtype[Any]:
    if number < _FIRST_ML_DTYPE:
        return np.dtype(_TYPE_NAMES[number])
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _TYPE_NAMES[number]))
    return dtype


@functools.cache
def _number_of(dtype: np.dtype[Any]) -> int | None:
    return next((number for number, name in _TYPE_NAMES.items() if name == dtype.name), None)


class _Output:
    """Owns the memory of an output, for the arrays that view it."""

    def __init__(self, tensor: _Tensor, item_size: int) -> None:
        self._owner = tensor.owner
        self._release = _function("release", None, c_void_p)
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(tensor.dims[: tensor.rank]),
            "typestr": f"|V{item_size}",
            "data": (tensor.data or 0, False),
        }

    def __del__(self) -> None:
        self._release(self._owner)


class Model:
    def __init__(self, source: bytes, *, is_path: bool, threads: int) -> None:
        self._handle = c_void_p()
        self._free = _function("free", None, c_void_p)
        self._run = _function("run", c_int32, c_void_p, c_void_p, c_int64, c_void_p)
        load = _function("load", c_int32, c_char_p, c_int64, c_bool, c_int64, c_void_p)
        _check(load(source, len(source), is_path, threads, ctypes.byref(self._handle)))
        lists: list[list[Port]] = [[], [], []]

        def visit(which: int, name: int, name_size: int, type: bytes, rank: int, sizes: Any, names: Any) -> None:
            shape = [sizes[i] if sizes[i] >= 0 else names[i].decode(errors="replace") or None for i in range(rank)]
            text = ctypes.string_at(name, name_size).decode(errors="surrogateescape")
            lists[which].append((text, type.decode(), shape))

        _check(_function("ports", c_int32, c_void_p, _PortVisitor)(self._handle, _PortVisitor(visit)))
        self.inputs, self.optional_inputs, self.outputs = lists

    def __del__(self) -> None:
        if self._handle:
            self._free(self._handle)

    def run(self, arrays: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """The arrays must be aligned and contiguous, in the machine's byte order."""
        inputs = (_Tensor * len(arrays))()
        for i, (name, array) in enumerate(arrays.items()):
            number = _number_of(array.dtype)
            if number is None:
                raise ValueError(
                    f"the input '{name}' has the type {array.dtype}, which is not one of ONNX's numeric types"
                )
            encoded = name.encode(errors="surrogateescape")
            dims = (c_int64 * array.ndim)(*array.shape)
            inputs[i] = _Tensor(encoded, len(encoded), number, array.ndim, dims, array.ctypes.data)
        outputs = (_Tensor * len(self.outputs))()
        _check(self._run(self._handle, inputs, len(inputs), outputs))
        results = []
        for tensor in outputs:
            dtype = _dtype_numbered(tensor.type)
            results.append(np.asarray(_Output(tensor, dtype.itemsize)).view(dtype))
        return results


def operator_names() -> list[str]:
    names: list[str] = []
    _check(_function("operators", c_int32, _NameVisitor)(_NameVisitor(lambda name: names.append(name.decode()))))
    return names
