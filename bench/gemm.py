#!/usr/bin/env python3
"""Time matrix products on hotforge, beside a peer and beside what the cores and the memory allow.

Floats and complex numbers go through JAX, beside NumPy's OpenBLAS; unset OPENBLAS_CORETYPE, so that it picks its own
kernels. Narrow types go through ONNX, beside oneDNN as OpenVINO calls it (`pip install openvino`). Needs a C compiler,
for the limits.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean
from time import perf_counter
from typing import Any

import ml_dtypes
import numpy as np

Call = Callable[[], Any]
CORES = len(os.sched_getaffinity(0))
BLOCK = 32  # Of 4-bit weights that share a scale.


@dataclass(frozen=True)
class Case:
    dtype: str
    kind: str
    shape: tuple[int, int, int, int]  # Batch, rows, columns, depth.
    transposed: str = ""  # Has "a" or "b" for an operand that is stored the other way round.

    @property
    def peer(self) -> str:
        return "openblas" if self.dtype.startswith(("float", "complex")) else "openvino"

    @property
    def operations(self) -> float:
        return (8 if self.dtype.startswith("complex") else 2) * float(np.prod(self.shape))

    @property
    def weight_bytes(self) -> float:
        size = 0.5 + 4 / BLOCK if self.dtype.startswith("int4") else np.dtype(self.dtype).itemsize
        return size * self.shape[2] * self.shape[3]


SHAPES = {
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
REAL, NARROW = ("float32", "float64"), ("int8", "bfloat16", "int4", "int4 level 4")
LARGE, ONE_ROW = (1, 1024, 1024, 1024), (1, 1, 8192, 8192)
CASES = [
    *[Case(dtype, kind, shape) for dtype in REAL for kind, shapes in SHAPES.items() for shape in shapes],
    *[Case(dtype, "square", LARGE, transposed) for dtype in REAL for transposed in ("a", "b", "ab")],
    *[Case("float32", "vector", ONE_ROW, transposed) for transposed in ("", "b")],
    *[Case(dtype, "square", LARGE) for dtype in ("complex64", "complex128", *NARROW)],
    *[Case(dtype, "vector", ONE_ROW) for dtype in NARROW],
]

# Twelve independent chains of the widest FMA, and one pass over memory.
LIMITS_SOURCE = """
#ifdef __AVX512F__
enum { kLanes = 16 };
#else
enum { kLanes = 8 };
#endif
typedef float V __attribute__((vector_size(4 * kLanes), aligned(4)));
double flops(long count, volatile float* number) {
  V sums[12], factor = (V){} + *number;
  for (int i = 0; i < 12; ++i) sums[i] = (V){} + *number;
  for (long n = 0; n < count; ++n)
    for (int i = 0; i < 12; ++i) sums[i] = sums[i] * factor + factor;
  for (int i = 0; i < 12; ++i) for (int lane = 0; lane < kLanes; ++lane) *number = sums[i][lane];
  return 24.0 * kLanes * count;
}
double bytes(long count, V* data) {
  V sums[4] = {};
  long quarter = count / kLanes / 4;
  for (long n = 0; n < quarter; ++n)
    for (int i = 0; i < 4; ++i) sums[i] += data[i * quarter + n];
  data[0] = sums[0] + sums[1] + sums[2] + sums[3];
  return 4.0 * count;
}
"""


def best_seconds(call: Call, seconds: float = 0.3) -> float:
    times: list[float] = []
    deadline = perf_counter() + seconds
    while len(times) < 5 or perf_counter() < deadline:
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return min(times)


def limits() -> tuple[float, float]:
    """The f32 operations, and the bytes read, in a second on all cores."""
    with tempfile.NamedTemporaryFile(suffix=".so") as file, ThreadPoolExecutor(CORES) as pool:
        command = ["cc", "-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-xc", "-", "-o", file.name]
        subprocess.run(command, input=LIMITS_SOURCE, text=True, check=True)
        library = ctypes.CDLL(file.name)

        def rate(function: Any, count: int, size: int) -> float:
            function.restype = ctypes.c_double
            arrays = np.full((CORES, size), 0.5, np.float32)

            def on_every_core() -> float:
                return sum(pool.map(lambda x: function(ctypes.c_long(count), ctypes.c_void_p(x.ctypes.data)), arrays))

            return on_every_core() / best_seconds(on_every_core)

        floats = (1 << 27) // CORES
        return rate(library.flops, 10**7, 64), rate(library.bytes, floats, floats)


def float_product(side: str, case: Case) -> Call:
    batch, rows, columns, depth = case.shape
    rng = np.random.default_rng(0)

    def operand(name: str, *shape: int) -> np.ndarray:
        x = rng.standard_normal((batch, *(shape[::-1] if name in case.transposed else shape)), np.float32)
        return (x + 1j * x[..., ::-1] if case.dtype.startswith("complex") else x).astype(case.dtype)

    def product(a: Any, b: Any, **options: Any) -> Any:
        a, b = a.mT if "a" in case.transposed else a, b.mT if "b" in case.transposed else b
        return np.matmul(a, b, **options) if options else a @ b

    a, b = operand("a", rows, depth), operand("b", depth, columns)
    if side == "openblas":
        return partial(product, a, b, out=product(a, b))
    import jax

    compiled, operands = jax.jit(product), jax.device_put((a, b))
    first_row = (a.mT if "a" in case.transposed else a)[:, 0]
    want = np.einsum("bk,bnk->bn" if "b" in case.transposed else "bk,bkn->bn", first_row, b)
    np.testing.assert_allclose(np.asarray(compiled(*operands))[:, 0], want, atol=2e-3)
    return lambda: compiled(*operands).block_until_ready()


def narrow_model(case: Case) -> bytes:
    """As quantisers write them. Each takes and gives f32."""
    import onnx

    _, rows, columns, depth = case.shape
    rng = np.random.default_rng(0)
    codes = rng.integers(-8, 8, (depth, columns), np.int8)
    if case.dtype == "int8":
        nodes = "q = QuantizeLinear(x, s) a = DequantizeLinear(q, s) b = DequantizeLinear(w, s) y = MatMul(a, b)"
        weights = {"w": codes, "s": np.float32(1 / 16)}
    elif case.dtype == "bfloat16":
        nodes = "a = Cast<to=16>(x) p = MatMul(a, w) y = Cast<to=1>(p)"
        weights = {"w": codes.astype(ml_dtypes.bfloat16)}
    else:
        sizes = f"K={depth}, N={columns}, bits=4, block_size={BLOCK}, accuracy_level={4 * ('level' in case.dtype)}"
        nodes = f"y = com.microsoft.MatMulNBits<{sizes}>(x, w, s)"
        weights = {
            "w": rng.integers(256, size=(columns, depth // BLOCK, BLOCK // 2), dtype=np.uint8),
            "s": rng.random(columns * depth // BLOCK, np.float32),
        }
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
        f"g (float[{rows}, {depth}] x) => (float[{rows}, {columns}] y) {{ {nodes} }}"
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model.SerializeToString()


def narrow_product(side: str, case: Case) -> Call:
    x = np.random.default_rng(1).random((case.shape[1], case.shape[3]), np.float32)
    if side == "hotforge":
        from hotforge.onnx import InferenceSession

        return partial(InferenceSession(narrow_model(case)).run, None, {"x": x})
    # Importing the package whole would start its converter's telemetry.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    options: dict[str, Any] = {"INFERENCE_NUM_THREADS": CORES}
    if case.dtype == "int4":
        options |= {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(narrow_model(case)), "CPU", options).create_infer_request()
    return partial(request.infer, {0: x}, share_inputs=True, share_outputs=True)


def measure(side: str) -> dict[Case, float]:
    """Each side has its own process, because they keep threads spinning for a while."""
    env = os.environ | {"JAX_PLATFORMS": "hotforge", "JAX_ENABLE_X64": "1"}
    times = map(float, subprocess.check_output([sys.executable, __file__, side], env=env).split())
    return dict(zip(cases_of(side), times, strict=True))


def cases_of(side: str) -> list[Case]:
    return [case for case in CASES if side in ("hotforge", case.peer)]


def main() -> None:
    if len(sys.argv) > 1:
        for case in cases_of(sys.argv[1]):
            print(best_seconds((float_product if case.peer == "openblas" else narrow_product)(sys.argv[1], case)))
        return
    theirs, ours = measure("openblas") | measure("openvino"), measure("hotforge")
    peak, bandwidth = limits()
    print(f"peak: {peak / 1e9:.0f} GFLOP/s in float32; memory: {bandwidth / 1e9:.1f} GB/s")
    print(f"{'':42}{'peer':10}ms: peer hotforge  ratio  share")
    for case in CASES:
        if case.kind == "vector":
            share = f"{case.weight_bytes / ours[case] / bandwidth:5.0%} of memory"
        else:
            doubles = case.dtype in ("float64", "complex128")
            share = f"{case.operations / ours[case] / peak * (1 + doubles):5.0%} of {'f64' if doubles else 'f32'} peak"
        print(
            f"{case.dtype:13}{case.kind:7}{'x'.join(map(str, case.shape)):18}{case.transposed:4}{case.peer:10}"
            f"{1e3 * theirs[case]:8.2f} {1e3 * ours[case]:8.2f} {theirs[case] / ours[case]:6.2f} {share}"
        )
    for peer in ("openblas", "openvino"):
        print(f"geometric mean beside {peer}: {geometric_mean(theirs[c] / ours[c] for c in cases_of(peer)):.2f}")


if __name__ == "__main__":
    main()
