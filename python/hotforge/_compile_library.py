"""Compiling a JAX function ahead of time."""

import ctypes
import os
from collections.abc import Callable
from typing import Any

from hotforge import _library


def _names(stem: str, tree: Any) -> list[bytes]:
    import jax

    leaves = jax.tree_util.tree_leaves_with_path(tree)
    return [(stem + jax.tree_util.keystr(path)).encode(errors="replace") for path, _ in leaves]


class _Strings(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.POINTER(ctypes.c_char_p)),
        ("sizes", ctypes.POINTER(ctypes.c_size_t)),
        ("count", ctypes.c_size_t),
    )


def _as_c(strings: list[bytes]) -> _Strings:
    count = len(strings)
    return _Strings((ctypes.c_char_p * count)(*strings), (ctypes.c_size_t * count)(*map(len, strings)), count)


def compile_library(
    fn: Callable[..., Any],
    /,
    *args: Any,
    path: str | os.PathLike[str],
    isa: str | None = None,
    threads: int | None = None,
) -> None:
    """Write `fn` as a library for C, to `path` (NAME.so or NAME.a), with its header NAME.h beside it.

    `args` are arrays, `jax.ShapeDtypeStruct`s or trees of them; only their shapes and types count. The library's inputs
    and outputs are their leaves and those of the result, in the order of `jax.tree.leaves`. Arrays that `fn` closes
    over become part of it. `isa` and `threads` describe the machine that will run it, by default this one.
    """
    import jax

    from hotforge._jax.constants import hoisted_bytes

    if threads is not None and not 1 <= threads <= 256:
        raise ValueError(f"the number of threads is {threads}, and should be 1 to 256")
    if b"\0" in (name := os.fsencode(path)):
        raise ValueError("the path has a null byte")
    lowered = jax.jit(fn, keep_unused=True).lower(*args)
    text = lowered.as_text(debug_info=True).encode()
    _library.call(
        "compile_library",
        text,
        ctypes.c_size_t(len(text)),
        _as_c(hoisted_bytes(lowered)),
        _as_c(_names("args", args)),
        _as_c(_names("result", lowered.out_info)),
        name,
        None if isa is None else isa.encode(),
        ctypes.c_int(threads or 0),
    )
