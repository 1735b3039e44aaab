"""The entry point that JAX calls before it starts any back end."""

import functools

import jax

OLDEST_JAX = (0, 10, 2)


def initialize() -> None:
    """Do nothing unless the user has named the platform."""
    if "hotforge" in _requested_platforms():
        _install()


def _requested_platforms() -> list[str]:
    return (jax.config.jax_platforms or "").split(",")


@functools.cache
def _install() -> None:
    if jax.__version_info__ < OLDEST_JAX:
        raise RuntimeError(f"hotforge needs jax {'.'.join(map(str, OLDEST_JAX))} or later, not {jax.__version__}")
    from hotforge import _jax

    _jax.install(_requested_platforms())
