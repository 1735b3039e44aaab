"""hotforge: a tiered JIT compiler for tensor graphs. Run a JAX program with JAX_PLATFORMS=hotforge."""

import ctypes
import dataclasses

from hotforge import _library
from hotforge._compile_library import compile_library
from hotforge._explain import explain

__all__ = [
    "CacheStats",
    "DeviceStats",
    "cache_stats",
    "clear_cache",
    "compile_library",
    "device_stats",
    "explain",
    "plugin_path",
]


@dataclasses.dataclass(frozen=True)
class CacheStats:
    """The caches of this process. docs/caching.md explains each field."""

    entries: int
    capacity: int
    bytes: int
    hits: int
    misses: int
    kernels: int
    native_kernels: int
    compiles: int
    disk_hits: int
    pending: int

    def __getitem__(self, name: str) -> int:
        return int(dataclasses.asdict(self)[name])


@dataclasses.dataclass(frozen=True)
class DeviceStats:
    """What this process has asked of a GPU. docs/gpu.md explains each field."""

    launches: int
    replays: int
    host_steps: int
    compiles: int
    disk_hits: int


def plugin_path() -> str:
    """The PJRT plugin library, for clients other than JAX."""
    return str(_library.PATH)


def cache_stats() -> CacheStats:
    return CacheStats(*_counts("cache_stats", CacheStats))


def device_stats() -> DeviceStats:
    return DeviceStats(*_counts("device_stats", DeviceStats))


def _counts(function: str, fields_of: type) -> list[int]:
    values = (ctypes.c_int64 * len(dataclasses.fields(fields_of)))()
    _library.call(function, values)
    return list(values)


def clear_cache(*, disk: bool = False) -> None:
    """Empty the memory cache and, with `disk`, the disk cache too. Compiled functions go on working."""
    _library.call("clear_cache", ctypes.c_bool(disk))
