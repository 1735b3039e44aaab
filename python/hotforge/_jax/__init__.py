"""What it takes to give hotforge all that JAX gives its own CPU platform.

Only this package uses JAX's private names. Two are also in jax.extend, whose import would add 50 ms to each start.
"""

import os
import re
from typing import Any

import jax
from jax._src import xla_bridge

from hotforge import _library
from hotforge._jax import callbacks, compiling, dlpack, ffi, jobs, lowering, naming, reports
from hotforge._jax.patches import PLUGIN, Setup, apply

# JAX reads what these set while it registers a plugin. The rest need the platform to be known.
_EARLY_PATCHES = (naming.skip_experimental_warning, reports.offer_profiler)
_PATCHES = (
    naming.answer_for_cpu,
    naming.take_cpu_branches,
    naming.run_exports,
    lowering.borrow_cpu_rules,
    lowering.prefer_generic_rules,
    lowering.keep_ops_whole,
    lowering.inline_custom_partitioning,
    lowering.take_layouts_as_hints,
    lowering.allow_donation,
    lowering.reuse_ir_contexts,
    compiling.skip_unused_cache_keys,
    callbacks.allow_callbacks,
    dlpack.allow_export,
    dlpack.allow_copying_import,
    ffi.receive_targets,
    jobs.find_own_address,
    jobs.leave_failed_jobs,
    reports.give_compiled_text,
    reports.give_lowered_costs,
)


def install(requested: list[str]) -> None:
    """Register the plugin. `requested` lists the platforms that the user has named."""
    alone = "cpu" not in requested
    on_cpu = os.environ.get("HOTFORGE_DEVICE", "") in ("", "cpu")
    setup = Setup(platform="cpu" if alone and on_cpu else PLUGIN, without_xla=alone)
    apply(_EARLY_PATCHES, setup)
    xla_bridge.register_plugin(
        PLUGIN, priority=-10, library_path=str(_library.PATH), options=lambda: _client_options(setup)
    )
    apply(_PATCHES, setup)


def _client_options(setup: Setup) -> dict[str, Any]:
    # JAX asks for the optimised program three times in every compile, and takes milliseconds to parse it.
    options = setup.client_options | {"platform_name": setup.platform, "optimized_program": False}
    options["asynchronous"] = bool(jax.config.values.get("jax_cpu_enable_async_dispatch", True))
    flags = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    if (count := getattr(jax.config, "jax_num_cpu_devices", -1)) >= 0 or flags:
        options["num_devices"] = count if count >= 0 else int(flags[-1])
    return options
