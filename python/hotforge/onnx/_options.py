"""onnxruntime's options. Those that cannot change results or resources here are kept and not used."""

import ctypes
import dataclasses
import enum

from hotforge.onnx import errors


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


# The starts of the keys that tune onnxruntime's own allocators, thread pools, kernels and rewrites.
_IDLE_ENTRIES = (
    "disable_synchronize_execution_providers",
    "memory.",
    "mlas.",
    "optimization.",
    "session.disable_aot_function_inlining",
    "session.disable_double_qdq_remover",
    "session.disable_prepacking",
    "session.disable_quant_qdq",
    "session.dynamic_block_base",
    "session.enable_quant_qdq_cleanup",
    "session.force_spinning_stop",
    "session.inter_op.",
    "session.intra_op.",
    "session.qdq",
    "session.set_denormal_as_zero",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
    "session.x64quantprecision",
)


def _add_entry(entries: dict[str, str], key: str, value: str) -> None:
    if not key.startswith(_IDLE_ENTRIES) and (key, value) != ("session.load_model_format", "ONNX"):
        raise errors.NotImplemented(f"hotforge cannot honour the entry {key}={value}")
    entries[key] = value


def _get_entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no entry with the key '{key}'")
    return entries[key]


@dataclasses.dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    """With 0, HOTFORGE_NUM_THREADS or the number of cores decides."""
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    enable_profiling: bool = False
    """A session refuses True."""
    optimized_model_filepath: str = ""
    """A session refuses any path."""
    _entries: dict[str, str] = dataclasses.field(default_factory=dict, init=False, repr=False)
    _sizes: dict[str, int] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        _add_entry(self._entries, key, value)

    def get_session_config_entry(self, key: str) -> str:
        return _get_entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """The session's inputs and outputs then show that size in place of the name."""
        self._sizes[name] = size

    def register_custom_ops_library(self, path: str) -> None:
        raise errors.NotImplemented(f"hotforge cannot load onnxruntime's custom ops, such as those of {path}")

    def _check(self) -> None:
        if self.enable_profiling:
            raise errors.NotImplemented("hotforge cannot honour enable_profiling; set HOTFORGE_TRACE for a trace")
        if self.optimized_model_filepath:
            raise errors.NotImplemented("hotforge cannot honour optimized_model_filepath: it writes no ONNX")


@dataclasses.dataclass(slots=True)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = dataclasses.field(default_factory=dict, init=False, repr=False)
    _stop: ctypes.c_int32 = dataclasses.field(default_factory=ctypes.c_int32, init=False, repr=False, compare=False)

    @property
    def terminate(self) -> bool:
        """Setting it, on any thread, makes the runs with these options raise Fail."""
        return bool(self._stop.value)

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.value = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        _add_entry(self._entries, key, value)

    def get_run_config_entry(self, key: str) -> str:
        return _get_entry(self._entries, key)
