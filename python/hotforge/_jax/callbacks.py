"""Python callbacks. JAX's form for the CPU calls into XLA; the TPU's uses only PJRT's send and recv."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from hotforge._jax.patches import Setup, patch, wraps


class _AsTpu:
    """A module context in all but its platform. A real one would refuse to give a back end of another platform."""

    platforms = ("tpu",)

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


@patch(
    "callbacks and jax.debug.print",
    "jax._src.callback:emit_python_callback",
    "jax._src.mesh:empty_concrete_mesh",
    "jax._src.sharding_impls:_internal_use_concrete_mesh",
    "jax.interpreters.mlir:LoweringRuleContext.replace",
    "jax.interpreters.mlir:ModuleContext.platforms",
)
def allow_callbacks(setup: Setup) -> None:
    from jax._src import callback
    from jax._src.mesh import empty_concrete_mesh
    from jax._src.sharding_impls import _internal_use_concrete_mesh
    from jax.interpreters import mlir

    no_mesh = jax.sharding.AbstractMesh((), ())

    def call_without_mesh(function: Callable[..., Any], *args: Any) -> Any:
        """It may run on the caller's thread, whose mesh does not suit the one device that has its arguments."""
        # Not jax.set_mesh, which refuses inside a shard_map that runs op by op.
        with jax.sharding.use_abstract_mesh(no_mesh), _internal_use_concrete_mesh(empty_concrete_mesh):
            return function(*args)

    def emit(original: Callable[..., Any], ctx: Any, callback: Any, *args: Any, **kwargs: Any) -> Any:
        if list(ctx.module_context.platforms) == [setup.platform]:
            ctx = ctx.replace(module_context=_AsTpu(ctx.module_context))
            callback = functools.partial(call_without_mesh, callback)
        return original(ctx, callback, *args, **kwargs)

    for module in (callback, mlir):
        if "emit_python_callback" in vars(module):
            wraps(module, "emit_python_callback")(emit)
