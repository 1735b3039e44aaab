"""What JAX can say about a program: its text, its costs and its profile."""

import ctypes
import re
from collections.abc import Callable
from typing import Any

import jax
import jaxlib

from hotforge import _library
from hotforge._jax.patches import Setup, give_up, patch, wraps

# The oldest and newest jaxlib that were tried with each size, in bytes, of the profiler's table.
_PROFILER_TABLES = (((0, 10, 2), (0, 10, 2), 80), ((0, 11, 0), (0, 12, 2), 104))


@patch("compiled.as_text()", "jax.stages:Compiled.as_text")
def give_compiled_text(_: Setup) -> None:
    @wraps(jax.stages.Compiled, "as_text")
    def as_text(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        _library.call("want_program_text", ctypes.c_bool(True))
        try:
            return original(*args, **kwargs)
        finally:
            _library.call("want_program_text", ctypes.c_bool(False))


@patch("lowered.cost_analysis()", "jax.stages:Lowered.cost_analysis")
def give_lowered_costs(_: Setup) -> None:
    """JAX counts these for XLA alone. Compiling is cheap here, and JAX keeps the result."""

    @wraps(jax.stages.Lowered, "cost_analysis")
    def cost_analysis(original: Callable[..., Any], lowered: Any, *args: Any, **kwargs: Any) -> Any:
        costs = original(lowered, *args, **kwargs)
        return lowered.compile().cost_analysis() if costs is None else costs


@patch("its own events in jax.profiler")
def offer_profiler(_: Setup) -> None:
    """jax.profiler crashes on a table of another size than its own, so a jaxlib that has not been tried gets none."""
    version = tuple(map(int, re.findall(r"\d+", jaxlib.__version__)[:3]))
    for oldest, newest, table_bytes in _PROFILER_TABLES:
        if oldest <= version <= newest:
            return _library.call("offer_profiler", ctypes.c_size_t(table_bytes))

    # Most programs never ask for a profile, and need not hear of this.
    def warn(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        give_up(offer_profiler.feature, "this jaxlib has not been tried")
        return original(*args, **kwargs)

    for name in ("trace", "start_trace", "start_server"):
        wraps(jax.profiler, name)(warn)
