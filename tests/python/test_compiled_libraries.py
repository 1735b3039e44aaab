"""Ahead of time: `hotforge compile` and `compile_library`, called from C."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import hotforge
import jax
import jax.numpy as jnp
import numpy as np
import onnx.parser
import pytest
from hotforge.onnx import InferenceSession
from jax.experimental.ode import odeint
from numpy.testing import assert_allclose, assert_array_equal

ROOT = Path(__file__).parents[2]
C_FLAGS = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I."]


def run(folder, *command, **variables):
    return subprocess.run(
        list(map(str, command)), cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )


def command(folder, *words):
    return run(folder, sys.executable, "-m", "hotforge", "compile", *words)


def call_from_c(library, inputs, **variables):
    """Return the bytes of each output, or the caller's complaint."""
    folder = library.parent
    built = run(folder, "cc", *C_FLAGS, Path(__file__).with_name("library_caller.c"), library, "-lm", "-pthread")
    assert built.returncode == 0, built.stderr
    for i, array in enumerate(inputs):
        np.asarray(array).tofile(folder / f"in{i}")
    done = run(folder, "./a.out", **variables)
    outputs = sorted(folder.glob("out*"), key=lambda path: int(path.name[3:]))
    return [path.read_bytes() for path in outputs] if done.returncode == 0 else done.stdout + done.stderr


def bytes_of(tree):
    return [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree)]


def test_every_kind_of_step_gives_the_bits_of_the_jit(tmp_path, rng):
    weights = rng.standard_normal((96, 96), np.float32)

    def model(x, extra):
        scores = jax.nn.softmax(x @ weights)
        square = x.T @ x + jnp.eye(96)
        factor = jnp.linalg.cholesky(square)
        swept = jax.lax.fori_loop(0, 5, lambda _, y: y[::-1] + jnp.sin(y * 1e7), x)
        return (
            scores,
            jax.scipy.linalg.solve_triangular(factor, x.T, lower=True),
            jax.lax.linalg.lu(square)[0],
            jnp.sort(x.ravel()),
            jnp.fft.irfft2(jnp.fft.rfft2(x) * 2),
            jnp.cumsum(x, axis=1),
            jax.lax.cond(extra["mask"][0], lambda: swept @ weights, lambda: swept),
            extra["mask"].sum(),
            x,
        )

    x = rng.standard_normal((512, 96), np.float32)
    extra = {'unused */ "\n??/': np.int8(1), "mask": np.array([True, False, True])}
    hotforge.compile_library(model, x, extra, path=tmp_path / "model.so")
    # Any byte but 0 is true.
    inputs = [x, np.uint8([7, 0, 255]), np.int8(1)]
    assert call_from_c(tmp_path / "model.so", inputs, HOTFORGE_NUM_THREADS="3") == bytes_of(jax.jit(model)(x, extra))
    assert (tmp_path / "model.so").stat().st_size < 5 << 20
    needed = run(tmp_path, "ldd", "model.so").stdout
    assert "libc.so" in needed and not any(name in needed for name in ("hotforge", "LLVM", "stdc++"))
    exported = run(tmp_path, "nm", "--dynamic", "--defined-only", "--just-symbols", "model.so").stdout.split()
    assert exported == ["model_run", "model_run_in"]


def test_an_ode_solve_in_a_static_library(tmp_path):
    def solve(start, times):
        return odeint(lambda y, _: jnp.stack([y[1], -y[0]]), start, times, rtol=1e-6, atol=1e-6)

    inputs = [np.float32([1, 0]), np.linspace(0, 5, 20, dtype=np.float32)]
    hotforge.compile_library(solve, *inputs, path=tmp_path / "model.a")
    got = call_from_c(tmp_path / "model.a", inputs)
    assert got == bytes_of(jax.jit(solve)(*inputs))
    assert_allclose(np.frombuffer(got[0], np.float32)[::2], np.cos(inputs[1]), atol=1e-4)

    hotforge.compile_library(lambda x: x + 1, np.int32(0), path=tmp_path / "other.a")
    (tmp_path / "both.cpp").write_text("""
        #include <string>
        #include "model.h"
        #include "other.h"
        int main() {
          int x = 41, y = 0;
          const void* in = &x;
          void* out = &y;
          try { std::stoi("own exceptions"); } catch (const std::exception&) { other_run(&in, &out); }
          return model_run(nullptr, nullptr) == 1 ? y : 0;
        }""")
    assert run(tmp_path, "c++", "both.cpp", "model.a", "other.a", "-pthread").stderr == ""
    assert run(tmp_path, "./a.out").returncode == 42


def test_the_command_compiles_an_onnx_model_for_an_isa(tmp_path, rng):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 19]>
        g (float[N, 3] x) => (float[N, 2] y) <float[3, 2] w = {1, 2, 3, 4, 5, 6}> { p = MatMul(x, w) y = Relu(p) }""")
    onnx.save(model, tmp_path / "net.onnx")
    x = rng.integers(-5, 5, (4, 3)).astype(np.float32)
    want = [np.maximum(x @ np.arange(1, 7, dtype=np.float32).reshape(3, 2), 0).tobytes()]
    assert command(tmp_path, "net.onnx", "--dim", "N=4", "--isa", "portable", "-o", "model.so").stderr == ""
    assert '{"x", "f32", 2, model_input0_shape, 48}' in (tmp_path / "model.h").read_text()
    assert call_from_c(tmp_path / "model.so", [x], HOTFORGE_ISA="portable") == want
    assert command(tmp_path, "net.onnx", "--dim", "N=4", "--isa", "avx512", "-o", "model.so").stderr == ""
    assert "lacks avx512" in call_from_c(tmp_path / "model.so", [x], HOTFORGE_ISA="avx2")


def test_one_library_for_many_sizes(tmp_path, rng):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 19]>
        g (float[B, T, 256] x) => (y, last) {
          p = MatMul(x, w)  t = Transpose <perm = [0, 2, 1]> (x)  s = MatMul(p, t)  y = Softmax(s)
          columns = Transpose <perm = [1, 0, 2]> (x)  rows, last = RNN <hidden_size = 3> (columns, u, r) }""")
    for name, shape in [("w", (256, 256)), ("u", (1, 3, 256)), ("r", (1, 3, 3))]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.standard_normal(shape, np.float32) / 99, name))
    onnx.save(model, tmp_path / "net.onnx")
    assert command(tmp_path, "net.onnx", "--dim", "B=2", "--dim", "T=1,20..40", "-o", "model.a").stderr == ""
    (tmp_path / "main.c").write_text(r"""
        #include <stdio.h>
        #include <stdlib.h>
        #include "model.h"
        int main(int count, char** words) {
          const int64_t size = atoi(words[count - 1]);
          const model_shapes* shapes = model_shapes_for(&size);
          if (shapes == NULL) return puts(model_status_text(model_run(&size, NULL, NULL)));
          void* x = malloc(shapes->inputs[0].bytes);
          const void* in = x;
          void* out[] = {malloc(shapes->outputs[0].bytes), malloc(shapes->outputs[1].bytes)};
          if (!fread(x, shapes->inputs[0].bytes, 1, fopen("x", "rb")) || shapes->outputs[0].shape[2] != size) return 1;
          if (size % 2 ? model_run(&size, &in, out) : model_run_in(&size, &in, out, malloc(shapes->workspace_bytes)))
            return 1;
          FILE* file = fopen("y", "wb");
          for (int i = 0; i < model_NUM_OUTPUTS; ++i) fwrite(out[i], shapes->outputs[i].bytes, 1, file);
          return 0;
        }
    """)
    assert run(tmp_path, "cc", *C_FLAGS, "main.c", "model.a", "-lm", "-pthread").stderr == ""
    session = InferenceSession(tmp_path / "net.onnx")
    for size in (1, 20, 33, 40):
        x = rng.standard_normal((2, size, 256), np.float32)
        x.tofile(tmp_path / "x")
        assert run(tmp_path, "./a.out", size).returncode == 0
        assert (tmp_path / "y").read_bytes() == b"".join(bytes_of(session.run(None, {"x": x})))
    assert "not compiled for these sizes" in run(tmp_path, "./a.out", 19).stdout
    # The weights are there once.
    assert command(tmp_path, "net.onnx", "--dim", "B=2", "--dim", "T=20", "-o", "one.a").stderr == ""
    assert (tmp_path / "model.a").stat().st_size < (tmp_path / "one.a").stat().st_size + 4 * 256 * 256 * 4
    assert "empty or a very long range" in command(tmp_path, "net.onnx", "--dim", "T=4..1", "-o", "one.a").stderr


def test_the_command_compiles_stablehlo_and_guards_its_files(tmp_path):
    x = np.arange(4, dtype=np.float32)
    text = jax.jit(lambda x: x * x).lower(x).as_text()
    (tmp_path / "square.h").write_text(text)
    assert "would replace the input" in command(tmp_path, "square.h", "-o", "square.so").stderr
    assert "'a-b' is not a name in C" in command(tmp_path, "square.h", "-o", "a-b.so").stderr
    assert "NAME.so or NAME.a" in command(tmp_path, "square.h", "-o", "square.dll").stderr
    no_linker = run(tmp_path, sys.executable, "-m", "hotforge", "compile", "square.h", "-o", "f.so", PATH=str(tmp_path))
    assert "system's cc" in no_linker.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["square.h"] and (tmp_path / "square.h").read_text() == text

    assert command(tmp_path, "square.h", "-o", "f.so").returncode == 0
    y = np.empty_like(x)
    pointers = [(ctypes.c_void_p * 1)(array.ctypes.data) for array in (x, y)]
    assert ctypes.CDLL(str(tmp_path / "f.so")).f_run(*pointers) == 0
    assert_array_equal(y, [0, 1, 4, 9])


@pytest.mark.parametrize(
    ("fn", "named"),
    [
        (lambda x: jax.pure_callback(np.sin, x, x), "callback"),
        (lambda x: jax.debug.print("{}", x, ordered=True), "callback"),
        (lambda x: jax.ffi.ffi_call("my_target", x)(x), "FFI target my_target"),
        (jnp.linalg.eigvalsh, "FFI target lapack_ssyevd_ffi"),
    ],
)
def test_callbacks_and_ffi_targets_are_refused_by_name(tmp_path, fn, named):
    with pytest.raises(RuntimeError, match=named):
        hotforge.compile_library(fn, jax.ShapeDtypeStruct((9, 9), np.float32), path=tmp_path / "model.so")
    assert not any(tmp_path.iterdir())


def test_the_example_swings_its_pendulum_up(tmp_path):
    shutil.copytree(ROOT / "examples/controller", tmp_path, dirs_exist_ok=True)
    assert run(tmp_path, sys.executable, "controller.py").stderr == ""
    assert run(tmp_path, "cc", *C_FLAGS, "main.c", "controller.a", "-lm", "-pthread", "-o", "pendulum").stderr == ""
    heights = [float(line.split("height")[1].split(",")[0]) for line in run(tmp_path, "./pendulum").stdout.splitlines()]
    assert min(heights[-3:]) > 0.99
