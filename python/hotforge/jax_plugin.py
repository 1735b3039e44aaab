"""The entry point that JAX calls before it starts any back end."""

import re

import jax

OLDEST_JAX = (0, 10, 2)


def _requested_platforms() -> list[str]:
    return (jax.config.jax_platforms or "").split(",")  # type: ignore[attr-defined]


def initialize() -> None:
    """Do nothing unless the user has named the platform."""
    if "hotforge" not in _requested_platforms():
        return
    if tuple(map(int, re.findall(r"\d+", jax.__version__)[:3])) < OLDEST_JAX:
        raise RuntimeError(f"hotforge needs jax {'.'.join(map(str, OLDEST_JAX))} or later, not {jax.__version__}")
    try:
        from hotforge import _jax_internals

        _jax_internals.install(stand_in_for_cpu="cpu" not in _requested_platforms())
    except (AttributeError, ImportError) as error:
        raise RuntimeError(f"this hotforge does not work with jax {jax.__version__}; upgrade hotforge") from error
