"""The parts of DLPack that jaxlib keeps for its own CPU platform."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hotforge import _library
from hotforge._jax.patches import PLUGIN, Setup, patch, wraps


def _is_ours(x: Any) -> bool:
    return all(device.platform == PLUGIN for device in x.devices())


@patch(
    "DLPack export",
    "jax._src.array:ArrayImpl.__dlpack__",
    "jax._src.array:ArrayImpl.__dlpack_device__",
    "jax._src.dlpack:DLDeviceType",
    "jaxlib.xla_client:make_cpu_client",
    when=lambda setup: not setup.passes_as_cpu,
)
def allow_export(_: Setup) -> None:
    from jax._src.array import ArrayImpl
    from jax._src.dlpack import DLDeviceType
    from jaxlib.xla_client import make_cpu_client

    @functools.cache
    def lender() -> Any:
        """jaxlib makes capsules only of its own CPU's arrays. This device is lent our memory, and runs nothing."""
        client: Any = make_cpu_client()  # Not part of a distributed job, whose other processes it would await.
        return client.local_devices()[0]

    @wraps(ArrayImpl, "__dlpack_device__")
    def device(original: Callable[..., Any], x: Any) -> Any:
        return (DLDeviceType.kDLCPU, 0) if _is_ours(x) else original(x)

    @wraps(ArrayImpl, "__dlpack__")
    def capsule(original: Callable[..., Any], x: Any, *, dl_device: Any = None, **kwargs: Any) -> Any:
        if not _is_ours(x):
            return original(x, dl_device=dl_device, **kwargs)
        if dl_device not in (None, x.__dlpack_device__()):
            raise BufferError(f"hotforge cannot export an array to DLPack device {dl_device}")
        host = np.array(x, copy=True if kwargs.pop("copy", None) else None)
        with jax.enable_x64(True):
            return original(jax.device_put(host, lender()), **kwargs)


@patch(
    "the `copy` argument of from_dlpack",
    "jax._src.lib:_jax.dlpack_managed_tensor_to_buffer",
    when=lambda setup: setup.without_xla,
)
def allow_copying_import(setup: Setup) -> None:
    from jax._src.lib import _jax

    @wraps(_jax, "dlpack_managed_tensor_to_buffer")
    def take(
        original: Callable[..., Any],
        capsule: Any,
        device: Any,
        stream: Any,
        copy: Any = None,
        *rest: Any,
        **options: Any,
    ) -> Any:
        # jaxlib's own way to copy is closed to plugins.
        if device.platform == setup.platform and copy:
            return jax.device_put(original(capsule, device, stream, None, *rest, **options), may_alias=False)
        _library.call("forbid_copies_of_views", ctypes.c_bool(copy is False))
        try:
            return original(capsule, device, stream, copy, *rest, **options)
        finally:
            _library.call("forbid_copies_of_views", ctypes.c_bool(False))
