"""The entry point that JAX calls before it starts any back end."""

import ctypes
import re

import jax
import jaxlib

from hotforge import _library

OLDEST_JAX = (0, 10, 2)


def _requested_platforms() -> list[str]:
    return (jax.config.jax_platforms or "").split(",")  # type: ignore[attr-defined]


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


def _offer_profiler() -> None:
    """jax.profiler crashes on a table of another size than its own, so a jaxlib that has not been tried gets none."""
    for oldest, newest, table_bytes in [((0, 10, 2), (0, 10, 2), 80), ((0, 11, 0), (0, 12, 1), 104)]:
        if oldest <= _version(jaxlib.__version__) <= newest:
            _library.call("offer_profiler", ctypes.c_size_t(table_bytes))


def initialize() -> None:
    """Do nothing unless the user has named the platform."""
    if "hotforge" not in _requested_platforms():
        return
    if _version(jax.__version__) < OLDEST_JAX:
        raise RuntimeError(f"hotforge needs jax {'.'.join(map(str, OLDEST_JAX))} or later, not {jax.__version__}")
    _offer_profiler()
    try:
        from hotforge import _jax_internals

        _jax_internals.install(stand_in_for_cpu="cpu" not in _requested_platforms())
    except (AttributeError, ImportError) as error:
        raise RuntimeError(f"this hotforge does not work with jax {jax.__version__}; upgrade hotforge") from error
