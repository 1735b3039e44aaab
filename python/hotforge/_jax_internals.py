"""Every use of JAX's private names: what it takes to give hotforge all that JAX gives its own CPU platform."""

import ctypes
import functools
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax._src import array, callback, compilation_cache, core, distributed, dlpack, xla_bridge
from jax._src.interpreters import mlir
from jax._src.lax import control_flow
from jax._src.lib import _jax, xla_client
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import hlo

from hotforge import _library

PLATFORM = "hotforge"

# JAX's generic rules for these are slow, missing, or calls to targets that only other platforms have.
_LAPACK_PRIMITIVES = frozenset({"geqrf", "householder_product", "ormqr", "svd", "tridiagonal_solve"})
# The values are hotforge's combiners.
_CUMULATIVE = {"cumsum": "add", "cumprod": "multiply", "cummax": "maximum", "cummin": "minimum"}
_PROGRAMS_PER_CONTEXT = 10
_SECONDS_FOR_SURVIVORS = 60


def install(*, stand_in_for_cpu: bool) -> None:
    if PLATFORM in xla_bridge._backend_factories:
        return
    xla_bridge._nonexperimental_plugins.add(PLATFORM)
    xla_bridge.register_plugin(PLATFORM, priority=-10, library_path=str(_library.PATH), options=_client_options)
    mlir._platforms_with_donation.append(PLATFORM)
    mlir._platform_specific_lowerings[PLATFORM] = _Rules(mlir._platform_specific_lowerings[PLATFORM])
    _allow_callbacks()
    _allow_persistent_cache()
    _allow_dlpack()
    _receive_ffi_targets()
    _take_cpu_branches()
    _reuse_ir_contexts()
    _leave_failed_jobs()
    if stand_in_for_cpu:
        _stand_in_for_cpu()


def _client_options() -> dict[str, Any]:
    # JAX asks for the optimised program three times in every compile, and takes milliseconds to parse it.
    options: dict[str, Any] = {"optimized_program": bool(os.environ.get("HOTFORGE_DUMP_DIR"))}
    flags = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    if (count := xla_bridge.num_cpu_devices.value) >= 0 or flags:
        options["num_devices"] = count if count >= 0 else int(flags[-1])
    if distributed.global_state.num_processes > 1 and (coordinator := distributed.global_state.coordinator_address):
        options["address"] = _address_towards(coordinator)
    return options


def _address_towards(coordinator: str) -> str:
    """This machine's address on the network that leads to the coordinator, or "" to go by the host's name."""
    host, _, port = coordinator.rpartition(":")
    try:
        # IPv4 first, so that all machines settle on one family. Connecting a datagram socket sends nothing.
        family, kind, _, _, target = min(socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_DGRAM))
        with socket.socket(family, kind) as probe:
            probe.connect(target)
            return str(probe.getsockname()[0])
    except OSError:
        return ""


def _wraps(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace `owner.name` by a function that takes the original as its first argument."""

    def replace(wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))

    return replace


def _own_op(name: str, ctx: Any, operands: Any, **attributes: Any) -> Any:
    types = [ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype)) for aval in ctx.avals_out]
    call = hlo.CustomCallOp(types, operands, ir.StringAttr.get(f"hotforge.{name}"))
    for key, value in attributes.items():
        call.attributes[key] = ir.StringAttr.get(value) if isinstance(value, str) else mlir.i64_attr(value)
    return call.results


def _elementwise(name: str, ctx: Any, *operands: Any, **_: Any) -> Any:
    out = ctx.avals_out[0]
    broadcast = [
        x
        if aval.shape == out.shape
        else mlir.broadcast_in_dim(
            ctx, x, out.update(dtype=aval.dtype), broadcast_dimensions=range(out.ndim - aval.ndim, out.ndim)
        )
        for x, aval in zip(operands, ctx.avals_in, strict=True)
    ]
    return _own_op(name, ctx, broadcast)


def _cumulative(combiner: str, ctx: Any, x: Any, *, axis: int, reverse: bool) -> Any:
    return _own_op("scan", ctx, [x], dimension=axis, combiner=combiner, reverse=int(reverse))


def _whole_op_rule(name: str) -> Callable[..., Any] | None:
    """Ops that hotforge holds whole. That saves JAX lowering hundreds of ops, and hotforge reading them."""
    if name in ("threefry2x32", "erf", "erfc", "erf_inv"):
        return functools.partial(_elementwise, name)
    if name in ("fma", "fmuladd"):
        # JAX's own op for these is newer than the StableHLO version that the plugin reads.
        return functools.partial(_elementwise, "fma")
    if name == "logistic":
        return lambda ctx, x, **_: [hlo.logistic(x)]
    if name in _CUMULATIVE:
        return functools.partial(_cumulative, _CUMULATIVE[name])
    return (lambda ctx, x: _own_op("lu", ctx, [x])) if name == "lu" else None


def _without_custom_partitioning(ctx: Any, *operands: Any, call: Any, **_: Any) -> Any:
    """The user's rule only says how to split the function, so hotforge's partitioner can take its body instead."""
    return mlir.lower_fun(core.jaxpr_as_fun(call), multiple_results=True)(ctx, *operands)


def _is_plain(ctx: Any, name: str) -> bool:
    """Whether a program may name hotforge's own ops: an exported one has to run elsewhere too."""
    avals = [*ctx.avals_in, *ctx.avals_out]
    return (
        not ctx.module_context.lowering_parameters.for_export
        and all(core.is_constant_shape(aval.shape) for aval in avals)
        and (name == "lu" or avals[0].dtype.kind != "c")
    )


class _Rules(dict[Any, Any]):
    """The lowering rules of the platform, made on demand so that primitives defined later get theirs too."""

    def __contains__(self, primitive: Any) -> bool:
        if not super().__contains__(primitive) and (entry := self._derive(primitive)):
            self[primitive] = entry
        return super().__contains__(primitive)

    def get(self, primitive: Any, default: Any = None) -> Any:
        return self[primitive] if primitive in self else default  # noqa: SIM401

    @staticmethod
    def _derive(primitive: Any) -> Any:
        generic, cpu = mlir._lowerings.get(primitive), mlir._platform_specific_lowerings["cpu"].get(primitive)
        if primitive.name == "custom_partitioning":
            return mlir.LoweringRuleEntry(_without_custom_partitioning, generic.inline)
        if primitive.name == "pbroadcast":
            return mlir._platform_specific_lowerings["cuda"].get(primitive)
        if generic is None or primitive.name in _LAPACK_PRIMITIVES:
            return cpu
        # Other libraries may have primitives of the same names.
        own = primitive in (getattr(jax.lax, f"{primitive.name}_p", None), jax.lax.linalg.lu_p, _threefry_primitive())
        if not own or (whole := _whole_op_rule(primitive.name)) is None:
            return None

        def rule(ctx: Any, *args: Any, **params: Any) -> Any:
            return (whole if _is_plain(ctx, primitive.name) else generic.rule)(ctx, *args, **params)

        return mlir.LoweringRuleEntry(rule, generic.inline)


def _threefry_primitive() -> Any:
    from jax._src.random import threefry2x32

    return threefry2x32.threefry2x32_p


class _AsTpu:
    """A module context that gets the TPU's form of a callback, which uses only PJRT's send and recv."""

    platforms = ("tpu",)

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def _call_without_mesh(function: Callable[..., Any], *args: Any) -> Any:
    """A callback may run on the caller's thread, whose mesh does not suit the one device that has its arguments."""
    with jax.set_mesh(None):
        return function(*args)


def _allow_callbacks() -> None:
    def emit(original: Callable[..., Any], ctx: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        if list(ctx.module_context.platforms) == [PLATFORM]:
            ctx = ctx.replace(module_context=_AsTpu(ctx.module_context))
            function = functools.partial(_call_without_mesh, function)
        return original(ctx, function, *args, **kwargs)

    _wraps(callback, "emit_python_callback")(emit)
    if "emit_python_callback" in vars(jax.interpreters.mlir):
        _wraps(jax.interpreters.mlir, "emit_python_callback")(emit)


def _allow_persistent_cache() -> None:
    class AsCpu:
        platform = "cpu"

        def __init__(self, backend: Any) -> None:
            self._backend = backend

        def __getattr__(self, name: str) -> Any:
            return getattr(self._backend, name)

    @_wraps(compilation_cache, "is_cache_used")
    def _(original: Callable[..., bool], backend: Any) -> bool:
        return original(AsCpu(backend) if backend.platform == PLATFORM else backend)


@functools.cache
def _dlpack_device() -> Any:
    """jaxlib makes capsules only of its own CPU's arrays. This device is lent our memory for that, and runs nothing."""
    client: Any = xla_client.make_cpu_client()  # Not part of a distributed job, whose other processes it would await.
    return client.local_devices()[0]


def _is_ours(x: Any) -> bool:
    return all(device.platform == PLATFORM for device in x.devices())


def _allow_dlpack() -> None:
    @_wraps(array.ArrayImpl, "__dlpack_device__")
    def _(original: Callable[..., Any], x: Any) -> Any:
        return (dlpack.DLDeviceType.kDLCPU, 0) if _is_ours(x) else original(x)

    @_wraps(array.ArrayImpl, "__dlpack__")
    def _(original: Callable[..., Any], x: Any, *, dl_device: Any = None, **kwargs: Any) -> Any:
        if not _is_ours(x):
            return original(x, dl_device=dl_device, **kwargs)
        if dl_device not in (None, x.__dlpack_device__()):
            raise BufferError(f"hotforge cannot export an array to DLPack device {dl_device}")
        host = np.array(x, copy=True if kwargs.pop("copy", None) else None)
        with jax.enable_x64(True):
            return original(jax.device_put(host, _dlpack_device()), **kwargs)

    @_wraps(_jax, "dlpack_managed_tensor_to_buffer")
    def _(original: Callable[..., Any], capsule: Any, device: Any, stream: Any, copy: Any = None, *rest: Any) -> Any:
        # jaxlib's own way to copy is closed to plugins.
        if device.platform == PLATFORM and copy:
            return jax.device_put(original(capsule, device, stream, None, *rest), may_alias=False)
        return original(capsule, device, stream, copy, *rest)


def _address(capsule: Any) -> ctypes.c_void_p:
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.c_void_p(None if capsule is None else pointer(capsule, name(capsule)))


def _receive_ffi_targets() -> None:
    """Targets for "cpu" run here too, jaxlib's bindings to SciPy's LAPACK among them."""

    def register_target(name: str, target: Any, platform: str, api_version: int = 0, traits: Any = 0) -> None:
        if platform != PLATFORM:
            _jax.register_custom_call_target(name, target, platform, api_version, traits)
        if api_version == 1:
            stages = target if isinstance(target, Mapping) else {"execute": target}
            handlers = [_address(stages.get(stage)) for stage in ("instantiate", "prepare", "initialize", "execute")]
            _library.call("register_target", name.encode(), (ctypes.c_void_p * 4)(*handlers))

    def register_type(platform: str, name: str, registration: Any) -> None:
        if platform != PLATFORM:
            _jax.register_custom_type(name, registration)
        parts = registration if isinstance(registration, Mapping) else {"type_id": registration}
        _library.call("register_type", _address(parts["type_id"]), _address(parts.get("type_info")))

    for platform in ("cpu", PLATFORM):
        xla_client.register_custom_type_handler(platform, functools.partial(register_type, platform))
        xla_client.register_custom_call_handler(platform, register_target)


def _take_cpu_branches() -> None:
    def choose(original: Callable[..., Any], *args: Any, default: Any = None, **branches: Any) -> Any:
        if default is None and "cpu" in branches:
            branches.setdefault(PLATFORM, branches["cpu"])
        return original(*args, default=default, **branches)

    for module in (control_flow, jax.lax):
        _wraps(module, "platform_dependent")(choose)


def _reuse_ir_contexts() -> None:
    """A new MLIR context costs more than compiling a small program. One never frees its constants, so it is retired."""
    if jax.__version_info__ > (0, 11, 0):
        return  # JAX does this itself.
    recent = threading.local()

    @_wraps(mlir, "make_ir_context")
    def _(original: Callable[[], Any]) -> Any:
        recent.uses = getattr(recent, "uses", -1) + 1
        if recent.uses % _PROGRAMS_PER_CONTEXT == 0:
            recent.context = original()
        return recent.context


def _leave_failed_jobs() -> None:
    """At exit JAX waits for all processes. With one of them dead, it would wait for 100 s and then abort."""
    state = distributed.global_state

    @_wraps(state, "shutdown")
    def _(original: Callable[[], None]) -> None:
        failed = ctypes.c_bool()
        _library.call("has_left_job", ctypes.byref(failed))
        if not failed or state.client is None:
            return original()
        state.client.key_value_set(f"hotforge/exiting/{state.process_id}", "")
        if state.service is not None:
            # JAX aborts every process that outlives the coordinator.
            deadline = time.monotonic() + _SECONDS_FOR_SURVIVORS
            while len(state.client.key_value_dir_get("hotforge/exiting")) < state.num_processes - 1:
                if time.monotonic() > deadline:
                    break
                time.sleep(0.1)
            time.sleep(2)
        for name in ("preemption_sync_manager", "client", "service"):
            # Their destructors would wait too.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(getattr(state, name)))
            setattr(state, name, None)


def _stand_in_for_cpu() -> None:
    """Callbacks, DLPack and many programs ask for the platform "cpu". They get hotforge, so nothing moves to XLA."""

    @_wraps(xla_bridge, "canonicalize_platform")
    def _(original: Callable[[str], str], platform: str) -> str:
        return PLATFORM if platform == "cpu" else original(platform)
