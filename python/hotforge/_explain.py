"""Explaining a JAX function."""

import ctypes
import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hotforge import _library

_FRAMES = 50


def _as_one_program(fn: Callable[..., Any], args: Any, kwargs: Any) -> Callable[[], Any]:
    """Arrays become the program's inputs. Other arguments stay as they are, so that static ones still work."""
    import jax
    import numpy as np

    leaves, tree = jax.tree.flatten((args, kwargs))
    arrays = {i: jax.device_put(x) for i, x in enumerate(leaves) if isinstance(x, jax.Array | np.ndarray | np.generic)}
    if not all(x.is_fully_addressable for x in arrays.values()):
        # Each process would make its own number of calls.
        raise ValueError("explain works within one process; give it as many devices with HOTFORGE_NUM_DEVICES")

    def program(traced: dict[int, Any]) -> Any:
        args, kwargs = jax.tree.unflatten(tree, [traced.get(i, x) for i, x in enumerate(leaves)])
        return fn(*args, **kwargs)

    program.__name__ = program.__qualname__ = getattr(fn, "__name__", "program")
    return functools.partial(jax.jit(program), arrays)


def _write_whole(path: Path, text: str) -> None:
    """A failed write leaves the old file. A device or a pipe cannot be replaced."""
    if path.exists() and not path.is_file():
        path.write_text(text, encoding="utf-8")
        return
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)


def explain(
    fn: Callable[..., Any], /, *args: Any, graphviz: str | os.PathLike[str] | None = None, **kwargs: Any
) -> None:
    """Print each kernel of `jax.jit(fn)` with its source lines, tier, share of the time and speed.

    The function runs until its speed is steady, so its effects happen many times. `graphviz` names a .dot file to
    write the fused graph to.
    """
    import jax

    program = _as_one_program(fn, args, kwargs)
    errors: list[BaseException] = []
    reports: list[str] = []

    @ctypes.CFUNCTYPE(ctypes.c_bool)  # type: ignore[misc]
    def call() -> bool:
        try:
            jax.block_until_ready(program())
        except BaseException as error:
            errors.append(error)
        return not errors

    @ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)  # type: ignore[misc]
    def receive(*texts: bytes) -> None:
        reports.extend(text.decode(errors="replace") for text in texts)

    # The user's line can be further up the stack than JAX records by default.
    frames = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", frames if frames < 0 else max(frames, _FRAMES))
    try:
        _library.call("explain", call, receive)
    except RuntimeError:
        if not errors:
            raise
    finally:
        jax.config.update("jax_traceback_in_locations_limit", frames)
    if errors:
        raise errors[0]
    text, dot = reports
    if not text:
        raise RuntimeError("the function did not run on hotforge; set JAX_PLATFORMS=hotforge")
    print(text, end="")
    if graphviz is not None:
        _write_whole(Path(graphviz), dot)
