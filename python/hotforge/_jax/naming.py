"""One back end under two names: "hotforge", which the user asks for, and "cpu", which programs know."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from hotforge._jax.patches import PLUGIN, Setup, patch, wraps


@patch("a quiet start", "jax._src.xla_bridge:_nonexperimental_plugins")
def skip_experimental_warning(_: Setup) -> None:
    from jax._src import xla_bridge

    xla_bridge._nonexperimental_plugins.add(PLUGIN)


@patch(
    'jax.devices("cpu")',
    "jax._src.xla_bridge:_backends",
    "jax._src.xla_bridge:register_backend_factory",
    when=lambda setup: setup.without_xla,
)
def answer_for_cpu(_: Setup) -> None:
    """Callbacks, DLPack and many programs ask for that back end. They get hotforge's, so nothing moves to XLA."""
    from jax._src import xla_bridge

    # JAX starts the platforms in the order of the list.
    xla_bridge.register_backend_factory("cpu", lambda: xla_bridge._backends[PLUGIN], fail_quietly=False)
    jax.config.update("jax_platforms", f"{jax.config.jax_platforms},cpu")


@patch(
    "the cpu branch of platform_dependent",
    "jax._src.lax.control_flow:platform_dependent",
    when=lambda setup: not setup.passes_as_cpu,
)
def take_cpu_branches(_: Setup) -> None:
    from jax._src.lax import control_flow

    def choose(original: Callable[..., Any], *args: Any, default: Any = None, **branches: Any) -> Any:
        if default is None and "cpu" in branches:
            branches.setdefault(PLUGIN, branches["cpu"])
        return original(*args, default=default, **branches)

    for module in (control_flow, jax.lax):
        wraps(module, "platform_dependent")(choose)


@patch(
    "exports made for its other name",
    "jax._src.export._export:call_exported_p",
    "jax._src.export._export:_call_exported_lowering",
    "jax.export:Exported.platforms",
)
def run_exports(setup: Setup) -> None:
    from jax._src.export import _export
    from jax.interpreters import mlir

    other = PLUGIN if setup.passes_as_cpu else "cpu"

    def rule(ctx: Any, *args: Any, exported: Any, **params: Any) -> Any:
        if setup.platform not in exported.platforms:
            names = tuple(setup.platform if name == other else name for name in exported.platforms)
            exported = dataclasses.replace(exported, platforms=names)
        return _export._call_exported_lowering(ctx, *args, exported=exported, **params)

    mlir.register_lowering(_export.call_exported_p, rule, platform=setup.platform)
