"""The library's ONNX functions, which src/pjrt/entry/onnx_exports.cpp defines."""

import ctypes
import dataclasses
import functools
import re
import struct
from collections.abc import Iterator
from ctypes import POINTER, addressof, c_bool, c_char, c_char_p, c_int32, c_int64, c_void_p
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotforge import _library
from hotforge.onnx import errors

# NumPy's or ml_dtypes' name for each of TensorProto's types.
# fmt: off
_TYPE_NAMES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool", 10: "float16",
    11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128", 16: "bfloat16", 17: "float8_e4m3fn",
    18: "float8_e4m3fnuz", 19: "float8_e5m2", 20: "float8_e5m2fnuz", 21: "uint4", 22: "int4", 23: "float4_e2m1fn",
    24: "float8_e8m0fnu", 25: "uint2", 26: "int2",
}
# fmt: on
STRING = 8
ONNX_NAMES = {number: name.replace("_", "") for number, name in _TYPE_NAMES.items()}
ONNX_NAMES |= {1: "float", STRING: "string", 11: "double", 23: "float4e2m1", 24: "float8e8m0"}
_FIRST_ML_DTYPE = 16
_TYPE_TEXTS = {number: np.dtype(name).str for number, name in _TYPE_NAMES.items() if number < _FIRST_ML_DTYPE}
_CANCELLED, _INVALID = 1, 3
_EXCEPTIONS: dict[int, type[BaseException]] = {
    _CANCELLED: KeyboardInterrupt,
    _INVALID: errors.InvalidArgument,
    8: MemoryError,
    9: errors.Fail,
    12: errors.NotImplemented,
}
_NOT_A_MODEL = re.compile(r" is (empty|a Git LFS pointer|not an ONNX model|truncated(,| or damaged))")

_SEQUENCE, _NOTHING = -1, -2
_REPLY_WORDS = 128
_Reply = c_int64 * 512

_PortVisitor = ctypes.CFUNCTYPE(
    None, c_int32, c_void_p, c_int64, c_char_p, c_int64, POINTER(c_int64), POINTER(c_char_p), c_int64, POINTER(c_int64)
)
_TextVisitor = ctypes.CFUNCTYPE(None, c_int32, c_void_p, c_int64)
_NameVisitor = ctypes.CFUNCTYPE(None, c_char_p)

_LIBRARY = _library._load()


@dataclasses.dataclass(frozen=True)
class Port:
    name: str
    type: str
    shape: list[int | str | None]
    keys: list[int]
    """Of the maps that ZipMap gives."""

    @property
    def element(self) -> str:
        return self.type.rpartition("(")[2].rstrip(")")

    @property
    def is_plain(self) -> bool:
        return self.type.startswith("tensor(") and self.element != "string"


@functools.cache
def _function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *parameters)((f"hotforge_python_onnx_{name}", _LIBRARY))


def _check(kind: int, *, loading: bool = False) -> None:
    if kind:
        message = _function("message", c_char_p)().decode(errors="replace")
        if loading and kind == _INVALID:
            raise (errors.InvalidProtobuf if _NOT_A_MODEL.search(message) else errors.InvalidGraph)(message)
        raise _EXCEPTIONS.get(kind, errors.RuntimeException)(message)


def _text_at(address: int, size: int) -> str:
    return ctypes.string_at(address, size).decode(errors="surrogateescape")


@functools.cache
def dtype_numbered(number: int) -> np.dtype[Any]:
    if number < _FIRST_ML_DTYPE:
        return np.dtype(_TYPE_NAMES[number])
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _TYPE_NAMES[number]))
    return dtype


@functools.lru_cache(256)
def type_number(dtype: np.dtype[Any]) -> int | None:
    """None unless it is one of ONNX's numeric types, in the machine's byte order."""
    return next((number for number, name in _TYPE_NAMES.items() if name == dtype.name and dtype.isnative), None)


class _Memory:
    """Owns the memory of an output, for the arrays that view it."""

    __slots__ = ("__array_interface__", "_owner")
    _release = staticmethod(_function("release", None, c_void_p))

    def __init__(self, address: int, owner: int, shape: tuple[int, ...], type_text: str) -> None:
        self._owner = owner
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": type_text, "data": (address, False)}

    def __del__(self) -> None:
        self._release(self._owner)


def _add_tensor(words: list[int], name: str, array: NDArray[Any], copies: list[NDArray[Any]]) -> None:
    number = type_number(array.dtype)
    flags = array.flags
    if number is None or not (flags.c_contiguous and flags.aligned):
        number = type_number(array.dtype.newbyteorder("="))
        if number is None:
            raise errors.InvalidArgument(
                f"the input '{name}' has the type {array.dtype}, which is not one of ONNX's numeric types"
            )
        copies.append(array := np.array(array, dtype_numbered(number), order="C"))
    # The buffer protocol is the faster way to the address, where it applies.
    is_buffer = flags.writeable and array.size and number < _FIRST_ML_DTYPE
    address = addressof(c_char.from_buffer(array)) if is_buffer else array.ctypes.data
    words += (number, array.ndim, *array.shape, address)


def _read_value(number: int, words: Iterator[int], reply: Any) -> Any:
    if number == _NOTHING:
        return None
    if number == _SEQUENCE:
        return [_read_value(next(words), words, reply) for _ in range(next(words))]
    shape = tuple(islice(words, next(words)))
    place, owner, dtype = next(words), next(words), dtype_numbered(number)
    if not owner:
        return np.ndarray(shape, dtype, reply, place).copy()
    if number < _FIRST_ML_DTYPE:
        return np.asarray(_Memory(place, owner, shape, _TYPE_TEXTS[number]))
    return np.asarray(_Memory(place, owner, shape, f"|V{dtype.itemsize}")).view(dtype)


class Model:
    def __init__(self, source: bytes, *, is_path: bool, threads: int) -> None:
        self._handle = c_void_p()
        self._free = _function("free", None, c_void_p)
        self._run = _function("run", c_int32, c_void_p, c_char_p, c_void_p)
        load = _function("load", c_int32, c_char_p, c_int64, c_bool, c_int64, c_void_p)
        _check(load(source, len(source), is_path, threads, ctypes.byref(self._handle)), loading=True)
        ports: list[list[Port]] = [[], [], []]
        texts: list[list[str]] = [[], [], []]

        def add_port(
            which: int, name: int, size: int, type: bytes, rank: int, sizes: Any, names: Any, key_count: int, keys: Any
        ) -> None:
            shape = [sizes[i] if sizes[i] >= 0 else names[i].decode(errors="replace") or None for i in range(rank)]
            ports[which].append(Port(_text_at(name, size), type.decode(), shape, keys[:key_count]))

        def add_text(which: int, text: int, size: int) -> None:
            texts[which].append(_text_at(text, size))

        _check(_function("ports", c_int32, c_void_p, _PortVisitor)(self._handle, _PortVisitor(add_port)))
        _check(_function("texts", c_int32, c_void_p, _TextVisitor)(self._handle, _TextVisitor(add_text)))
        self.inputs, self.optional_inputs, self.outputs = ports
        self.strings = np.array(texts[0], object)
        self.codes = {text: code for code, text in enumerate(texts[0])}
        self.description, self.metadata = (dict(zip(each[::2], each[1::2], strict=True)) for each in texts[1:])

    def __del__(self) -> None:
        if self._handle:
            self._free(self._handle)

    def run(self, wanted: list[int], inputs: list[tuple[int, str, Any]], stop: c_int32 | None) -> list[Any]:
        """An input is its position, its name, and an array or a list of arrays. The run ends once `stop` is set."""
        words = [0 if stop is None else addressof(stop), len(wanted), *wanted, len(inputs)]
        copies: list[NDArray[Any]] = []
        for position, name, value in inputs:
            if type(value) is list:
                words += (position, _SEQUENCE, len(value))
                for item in value:
                    _add_tensor(words, name, item, copies)
            else:
                words.append(position)
                _add_tensor(words, name, value, copies)
        reply = _Reply()
        if kind := _CANCELLED if stop else self._run(self._handle, struct.pack(f"{len(words)}q", *words), reply):
            if kind == _CANCELLED and stop is not None:
                raise errors.Fail("the run was ended by the terminate flag of its options")
            _check(kind)
        if (count := reply[0]) < _REPLY_WORDS:
            answer = iter(reply[1 : count + 1])
        else:
            answer = iter(np.asarray(_Memory(reply[1], reply[2], (count,), "=i8")).tolist())
        return [_read_value(number, answer, reply) for number in answer]


def operator_names() -> list[str]:
    names: list[str] = []
    _check(_function("operators", c_int32, _NameVisitor)(_NameVisitor(lambda name: names.append(name.decode()))))
    return names
