"""OrtValue and IOBinding, on the host's memory."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotforge.onnx import _native, errors


def _require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise errors.NotImplemented(f"values are on the 'cpu', not on '{device_type}'")


def _dtype_of(element_type: Any) -> np.dtype[Any]:
    return _native.dtype_numbered(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    dtype = _dtype_of(element_type)
    size: int = math.prod(shape)
    if not address and size:
        raise errors.InvalidArgument("buffer_ptr is null")
    memory = (ctypes.c_char * (size * dtype.itemsize)).from_address(address)
    return np.ndarray(tuple(shape), dtype, memory)


class OrtValue:
    """An input or an output. One that is made from a contiguous array shares its memory."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @staticmethod
    def ortvalue_from_numpy(numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        _require_cpu(device_type)
        return OrtValue(np.asarray(numpy_obj, order="C"))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        _require_cpu(device_type)
        return OrtValue(np.zeros(shape, _dtype_of(element_type)))

    def numpy(self) -> NDArray[Any]:
        if not isinstance(self._value, np.ndarray):
            raise errors.InvalidArgument("the value is not a tensor")
        return self._value

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def element_type(self) -> int:
        return _native.type_number(self.numpy().dtype) or _native.STRING

    def data_type(self) -> str:
        return f"tensor({_native.ONNX_NAMES[self.element_type()]})"

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and all(isinstance(item, np.ndarray) for item in self._value)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, np_arr: NDArray[Any]) -> None:
        own = self.numpy()
        if (np_arr.dtype, np_arr.shape) != (own.dtype, own.shape):
            raise errors.InvalidArgument(
                f"{np_arr.dtype}{list(np_arr.shape)} does not fit a value of {own.dtype}{list(own.shape)}"
            )
        own[...] = np_arr


class IOBinding:
    """Inputs and outputs that stay from run to run. A result is copied into the memory that is bound for it."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, OrtValue] = {}
        self._targets: dict[str, OrtValue | None] = {}
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        _require_cpu(device_type)
        self._inputs[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run allocates the output."""
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._targets[name] = None
        elif element_type is None or shape is None:
            raise errors.InvalidArgument("buffer_ptr needs element_type and shape")
        else:
            self._targets[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.numpy().copy() if value.is_tensor() else value._value for value in self._outputs]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """There is nothing to wait for."""

    def _deliver(self, results: list[Any]) -> None:
        outputs = []
        for target, result in zip(self._targets.values(), results, strict=True):
            if target is not None:
                target.update_inplace(result)
            outputs.append(target or OrtValue(result))
        self._outputs = outputs
