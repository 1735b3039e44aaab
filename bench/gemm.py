#!/usr/bin/env python3
"""Time matrix products through JAX on hotforge, beside NumPy's OpenBLAS and the peak that the cores reach.

Unset OPENBLAS_CORETYPE, so that OpenBLAS picks its own kernels. Needs a C compiler, for the peak.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import geometric_mean
from time import perf_counter
from typing import Any

import numpy as np

SHAPES = {  # batch, rows, columns, depth
    "square": [(1, n, n, n) for n in (256, 512, 1024, 2048)],
    "skinny": [
        (1, 4096, 64, 64),
        (1, 64, 4096, 64),
        (1, 64, 64, 4096),
        (1, 16, 1024, 1024),
        (1, 1024, 16, 1024),
        (1, 2048, 2048, 16),
    ],
    "small": [(2048, 8, 8, 8), (1024, 16, 16, 16), (256, 32, 32, 32), (32, 100, 100, 100)],
}
CASES = [
    (kind, shape, dtype) for dtype in ("float32", "float64") for kind, shapes in SHAPES.items() for shape in shapes
]

# Twelve independent chains of the widest FMA.
PEAK_SOURCE = """
#ifdef __AVX512F__
enum { kLanes = 16 };
#else
enum { kLanes = 8 };
#endif
typedef float V __attribute__((vector_size(4 * kLanes)));
double flops(long count, volatile float* number) {
  V sums[12], factor = (V){} + *number;
  for (int i = 0; i < 12; ++i) sums[i] = (V){} + *number;
  for (long n = 0; n < count; ++n)
    for (int i = 0; i < 12; ++i) sums[i] = sums[i] * factor + factor;
  for (int i = 0; i < 12; ++i) for (int lane = 0; lane < kLanes; ++lane) *number = sums[i][lane];
  return 24.0 * kLanes * count;
}
"""


def best_seconds(call: Callable[[], Any], seconds: float = 0.4) -> float:
    times: list[float] = []
    deadline = perf_counter() + seconds
    while len(times) < 5 or perf_counter() < deadline:
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return min(times)


def peak_f32_gflops() -> float:
    cores = len(os.sched_getaffinity(0))
    with tempfile.NamedTemporaryFile(suffix=".so") as file, ThreadPoolExecutor(cores) as pool:
        command = ["cc", "-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-xc", "-", "-o", file.name]
        subprocess.run(command, input=PEAK_SOURCE, text=True, check=True)
        flops = ctypes.CDLL(file.name).flops
        flops.restype = ctypes.c_double

        def on_every_core() -> float:
            return sum(pool.map(lambda _: flops(ctypes.c_long(10**6), ctypes.byref(ctypes.c_float(0.5))), range(cores)))

        return on_every_core() / best_seconds(on_every_core) / 1e9


def gflops(side: str, shape: tuple[int, int, int, int], dtype: str) -> float:
    batch, rows, columns, depth = shape
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(batch, rows, depth)).astype(dtype), rng.normal(size=(batch, depth, columns)).astype(dtype)
    if side == "openblas":
        return 2e-9 * np.prod(shape) / best_seconds(partial(np.matmul, a, b, out=a @ b))
    import jax

    product, operands = jax.jit(jax.numpy.matmul), jax.device_put((a, b))
    np.testing.assert_allclose(np.asarray(product(*operands))[:, :2], np.einsum("bmk,bkn->bmn", a[:, :2], b), atol=1e-3)
    return 2e-9 * np.prod(shape) / best_seconds(lambda: product(*operands).block_until_ready())


def main() -> None:
    if len(sys.argv) > 1:
        print(*(gflops(sys.argv[1], shape, dtype) for _, shape, dtype in CASES))
        return
    # Each side has its own process, because both keep threads spinning for a while.
    env = os.environ | {"JAX_PLATFORMS": "hotforge", "JAX_ENABLE_X64": "1"}
    sides = [
        map(float, subprocess.check_output([sys.executable, __file__, side], env=env).split())
        for side in ("openblas", "hotforge")
    ]
    peak = peak_f32_gflops()
    print(f"peak: {peak:.0f} GFLOP/s in float32\n{'':36} OpenBLAS hotforge  ratio  of peak")
    ratios = []
    for (kind, shape, dtype), theirs, ours in zip(CASES, *sides, strict=True):
        ratios.append(ours / theirs)
        share = ours / peak * np.dtype(dtype).itemsize / 4
        print(
            f"{dtype} {kind:6} {'x'.join(map(str, shape)):21} {theirs:8.0f} {ours:8.0f} {ratios[-1]:6.2f} {share:8.0%}"
        )
    print(f"geometric mean of the ratios: {geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
