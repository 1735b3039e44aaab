"""Work that JAX does around each compile, and that is lost beside XLA's time but not beside hotforge's."""

from collections.abc import Callable
from typing import Any

from hotforge._jax.patches import PLUGIN, Setup, patch, wraps


@patch(
    "faster compiles",
    "jax._src.compiler:_get_cache_key",
    "jax._src.compilation_cache:_cache",
    "jax._src.config:compilation_cache_dir",
    "jax._src.config:share_binary_between_hosts",
    "jax._src.xla_bridge:_backends",
)
def skip_unused_cache_keys(_: Setup) -> None:
    """JAX copies, serialises and hashes each program for its persistent cache, even when there is none."""
    from jax._src import compilation_cache, compiler, config, xla_bridge

    @wraps(compiler, "_get_cache_key")
    def key(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        is_ours = PLUGIN in xla_bridge._backends and kwargs.get("backend") is xla_bridge._backends[PLUGIN]
        has_cache = config.compilation_cache_dir.value or compilation_cache._cache is not None
        is_needed = has_cache or config.share_binary_between_hosts.value
        return original(*args, **kwargs) if is_needed or not is_ours else None
