"""Targets of XLA's foreign function interface. Those for "cpu" run here too, jaxlib's LAPACK among them."""

import ctypes
import functools
from collections.abc import Mapping
from typing import Any

from hotforge import _library
from hotforge._jax.patches import PLUGIN, Setup, patch

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _address(capsule: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(None if capsule is None else _capsule_pointer(capsule, _capsule_name(capsule)))


@patch(
    "FFI targets",
    "jaxlib.xla_client:register_custom_call_handler",
    "jaxlib.xla_client:register_custom_type_handler",
    "jax._src.lib:_jax.register_custom_call_target",
    "jax._src.lib:_jax.register_custom_type",
)
def receive_targets(setup: Setup) -> None:
    from jax._src.lib import _jax
    from jaxlib import xla_client

    # A platform has one handler, so what is meant for XLA is passed on from here.
    def register_target(name: str, fn: Any, platform: str, api_version: int = 0, *rest: Any, **more: Any) -> None:
        if platform != PLUGIN and not setup.without_xla:
            _jax.register_custom_call_target(name, fn, platform, api_version, *rest, **more)
        if api_version == 1:
            stages = fn if isinstance(fn, Mapping) else {"execute": fn}
            handlers = [_address(stages.get(stage)) for stage in ("instantiate", "prepare", "initialize", "execute")]
            _library.call("register_target", name.encode(), (ctypes.c_void_p * 4)(*handlers))

    def register_type(platform: str, name: str, registration: Any) -> None:
        if platform != PLUGIN and not setup.without_xla:
            _jax.register_custom_type(name, registration)
        parts = registration if isinstance(registration, Mapping) else {"type_id": registration}
        _library.call("register_type", _address(parts["type_id"]), _address(parts.get("type_info")))

    for platform in ("cpu", PLUGIN):
        xla_client.register_custom_type_handler(platform, functools.partial(register_type, platform))
        xla_client.register_custom_call_handler(platform, register_target)
