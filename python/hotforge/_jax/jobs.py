"""Jobs of several processes."""

import ctypes
import socket
import time
from collections.abc import Callable

import jax

from hotforge import _library
from hotforge._jax.patches import Setup, patch, wraps

_STATE = "jax._src.distributed:global_state"
_SECONDS_FOR_SURVIVORS = 60


def _in_a_job(_: Setup) -> bool:
    return jax.distributed.is_initialized()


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


@patch(
    "choosing a network by the coordinator", f"{_STATE}.coordinator_address", f"{_STATE}.num_processes", when=_in_a_job
)
def find_own_address(setup: Setup) -> None:
    from jax._src.distributed import global_state as state

    if state.num_processes > 1 and state.coordinator_address:
        setup.client_options["address"] = _address_towards(state.coordinator_address)


@patch(
    "a prompt exit from a failed job",
    *(f"{_STATE}.{name}" for name in ("shutdown", "process_id", "num_processes", "service", "preemption_sync_manager")),
    f"{_STATE}.client.key_value_set",
    f"{_STATE}.client.key_value_dir_get",
    when=_in_a_job,
)
def leave_failed_jobs(_: Setup) -> None:
    """At exit JAX waits for all processes. With one of them dead, it would wait for 100 s and then abort."""
    from jax._src.distributed import global_state as state

    @wraps(state, "shutdown")
    def shutdown(original: Callable[[], None]) -> None:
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
