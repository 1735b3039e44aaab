#!/usr/bin/env python3
"""Measure how soon hotforge starts: compile time against XLA:CPU, its growth, and tier-up inside one call."""

import os
import subprocess
import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from measure import peak_rss_mb
from workloads.dense import gpt_step


def timed(call: Callable[[], Any]) -> float:
    start = perf_counter()
    jax.block_until_ready(call())
    return perf_counter() - start


def transformer() -> list[float]:
    fn, args = gpt_step(np.random.default_rng(0), depth=12)
    return [timed(jax.jit(fn).lower(*args).compile)]


def unrolled(ops: int) -> list[float]:
    """The seconds and megabytes that compile() adds."""

    def fn(x: Array) -> Array:
        for i in range(ops // 5):
            x = lax.sin(x * lax.rev(x, [0])) + np.float32(i)
        return x

    lowered = jax.jit(fn).lower(np.ones(100, np.float32))
    before = peak_rss_mb()
    return [timed(lowered.compile), peak_rss_mb() - before]


def scalar_scan(steps: int) -> list[float]:
    """The first call, compile() included, and a later one."""

    def fn(x: Array) -> Array:
        return lax.scan(lambda v, _: (3.7 * v * (1 - v), None), x, length=steps)[0]

    x = jax.device_put(np.float32(0.3))
    lowered = jax.jit(fn).lower(x)
    return [timed(lambda: lowered.compile()(x)) for _ in range(2)]


def best(call: str, platform: str = "hotforge", **variables: str) -> list[float]:
    """The least of each figure over three fresh processes."""
    env = os.environ | {"JAX_PLATFORMS": platform, "HOTFORGE_CACHE_DIR": ""} | variables
    script = f"import jax, startup; jax.block_until_ready(jax.numpy.arange(4.0) + 1); print(*startup.{call})"
    runs = [subprocess.check_output([sys.executable, "-c", script], env=env, cwd=sys.path[0]).split() for _ in range(3)]
    return [min(map(float, figure)) for figure in zip(*runs, strict=True)]


def main() -> None:
    (xla,), (ours,) = best("transformer()", "cpu"), best("transformer()")
    print(
        f"12-layer transformer step: XLA:CPU {xla * 1e3:.0f} ms, hotforge {ours * 1e3:.0f} ms, {xla / ours:.1f} times"
    )
    (t0, m0), (t1, m1) = best("unrolled(10_000)"), best("unrolled(100_000)")
    print(f"10,000 to 100,000 ops: {t0:.2f} to {t1:.2f} s ({t1 / t0:.1f} times)", end=", ")
    print(f"{m0:.0f} to {m1:.0f} MB ({m1 / m0:.1f} times)")
    steps = int(10**8 / best("scalar_scan(10**8)", HOTFORGE_TIER="native")[1])
    native, first = best(f"scalar_scan({steps})", HOTFORGE_TIER="native")[1], best(f"scalar_scan({steps})")[0]
    print(f"scalar scan: {native:.3f} s natively, first call {first:.3f} s ({first / native:.2f} times)")


if __name__ == "__main__":
    main()
