import io
import json
import os
import subprocess
import sys

import hotforge
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import onnx
import pytest

PRETTY = """\
// Scales and sums.
func.func @main(%x: tensor<2x3xf32>, %y: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xi1>) {
  %0 = stablehlo.multiply %x, %y : tensor<2x3xf32> loc(#here)
  %1 = stablehlo.compare LT, %x, %y : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xi1>
  return %0, %1 : tensor<2x3xf32>, tensor<2x3xi1>
}
#file = loc("model.py":7:1)
#here = loc(callsite("scale"(#file) at "main.py":1:1))
"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)
Y = np.float32([[3, 2, 1], [0, 9, -1]])


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f.mlir").write_text(PRETTY)
    np.save("x.npy", X)
    np.save("y.npy", Y)

    def run(*arguments, status=0, through=(), **kwargs):
        command = [*through, sys.executable, "-B", "-m", "hotforge", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, **kwargs)
        assert done.returncode == status, done.stderr
        return done

    return run


def save_program(path, fn, *args):
    with open(path, "wb") as file:
        file.write(jax.export.export(jax.jit(fn))(*args).mlir_module_serialized)


def assert_results(path="out.npz"):
    product, less = np.load(path).values()
    np.testing.assert_array_equal(product, X * Y, strict=True)
    np.testing.assert_array_equal(less, X < Y, strict=True)


def test_programs_as_people_save_them(cli, tmp_path):
    generic = cli("opt", "f.mlir", "-O0").stdout
    for text in [
        PRETTY,
        "\ufeff" + PRETTY.replace("\n", "\r\n"),
        f"module @m {{\n{PRETTY.split('#file')[0]}}}",
        generic,
    ]:
        (tmp_path / "g.mlir").write_bytes(text.encode())
        cli("run", "g.mlir", "x.npy", "y.npy", "-o", "out.npz")
        assert_results()
    save_program("g.bin", lambda x, y: (x * y, x < y), X, Y)
    cli("run", "g.bin", "x.npy", "y.npy", "-o", "out.npz", "--plugin", hotforge.plugin_path())
    assert_results()
    assert "tensor<2x3xf32> = [0, 2, 2, 0, 36, -5]" in cli("run", "-", "x.npy", "y.npy", input=PRETTY).stdout


def test_inputs_by_name_and_from_archives(cli):
    np.savez_compressed("ordered.npz", X, Y)
    np.savez("named.npz", arg1=Y, arg0=X)
    np.savez("numbered.npz", arr_10=Y, arr_9=X)
    for inputs in (["arg1=y.npy", "x.npy"], ["ordered.npz"], ["named.npz"], ["numbered.npz"]):
        cli("run", "f.mlir", *inputs, "-o", "out.npz")
        assert_results()


def test_arrays_in_every_form(cli, rng, x64):
    arrays = []
    for dtype in ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16"]:
        x = rng.uniform(0, 100, (2, 3, 4)) + (1j * rng.uniform(size=(2, 3, 4)) if dtype[0] == "c" else 0)
        arrays += [x.astype(dtype), np.asfortranarray(x.astype(np.dtype(dtype).newbyteorder(">")))]
    arrays += [np.array(3.5), np.zeros((0, 2), np.int32), np.arange(3.0), X.astype(ml_dtypes.bfloat16)]
    arrays += [X.astype(ml_dtypes.float8_e5m2), (X - 3).astype(ml_dtypes.int4)]
    for i, array in enumerate(arrays):
        with open(f"{i}.npy", "wb") as file:
            np.lib.format.write_array(file, array, version=(i % 3 + 1, 0))
    native = [x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("=")) for x in arrays]
    save_program("same.bin", lambda *xs: [jnp.flip(x) for x in xs], *native)
    cli("run", "same.bin", *(f"{i}.npy" for i in range(len(arrays))), "-o", "out.npz")
    for got, want in zip(np.load("out.npz").values(), native, strict=True):
        np.testing.assert_array_equal(
            got.view(want.dtype) if got.dtype.kind == "V" else got, np.flip(want), strict=True
        )


def test_onnx_models_take_named_inputs_in_every_command(cli):
    text = """<ir_version: 9, opset_import: ["" : 18]>
    model (float[batch, 3] a, float[batch, 3] b, int64[2] shape) => (float[?, ?] product, bool[batch, 3] less) {
        flat = Mul(a, b)
        product = Reshape(flat, shape)
        less = Less(a, b)
    }"""
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    np.save("shape.npy", np.int64([2, 3]))
    inputs = ["shape=shape.npy", "b=y.npy", "a=x.npy"]
    for where in ([], ["--plugin", hotforge.plugin_path()]):
        cli("run", "m.onnx", *inputs, "-o", "out.npz", *where)
        assert list(np.load("out.npz")) == ["product", "less"]
        assert_results()
    cli("opt", "m.onnx", "shape=shape.npy", "--dim", "batch=2", "-o", "m.mlir")
    cli("run", "m.mlir", "x.npy", "y.npy", "shape.npy", "-o", "out.npz")
    assert_results()
    assert "multiply" in cli("emit", "m.onnx", *inputs, "--target", "kernel-ir").stdout
    assert "multiply" in cli("explain", "m.onnx", *inputs[:2]).stdout
    assert "steady call" in cli("bench", "m.onnx", *inputs, "--seconds", "0").stdout
    assert "no file for b (f32 [batch, 3])" in cli("run", "m.onnx", "x.npy", status=1).stderr
    assert "no input has a dimension named 'size'" in cli("bench", "m.onnx", "--dim", "size=1", status=1).stderr


def test_errors_name_the_cause(cli, tmp_path):
    (tmp_path / "bad.mlir").write_text(PRETTY.replace("%x, %y : tensor", "%x, %z : tensor"))
    (tmp_path / "type.mlir").write_text(PRETTY.replace("stablehlo.multiply", "stablehlo.and"))
    (tmp_path / "short.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    (tmp_path / "text.npz").write_text("1, 2, 3")
    np.save("double.npy", X.astype(float))
    np.save("words.npy", ["a"])
    for arguments, message in [
        (["bad.mlir"], "bad.mlir:3:31: %z is not defined"),
        (["type.mlir"], "type.mlir:3:3: stablehlo.and: does not take f32"),
        (["/dev/null"], "/dev/null: the program has 0 functions"),
        (["none.mlir"], "cannot read none.mlir: No such file"),
        (["f.mlir", "x.npy"], "there is no file for arg1"),
        (["f.mlir", "x.npy", "x.npy", "x.npy"], "takes 2 inputs and got 3"),
        (["f.mlir", "x.npy", "double.npy"], "double.npy holds f64 [2, 3], and the input arg1 should be f32 [2, 3]"),
        (["f.mlir", "short.npy"], "short.npy: tensor<2x3xf32> needs 24 bytes"),
        (["f.mlir", "words.npy"], "not plain numbers"),
        (["f.mlir", "f.mlir"], "not a .npy file"),
        (["f.mlir", "text.npz"], "not a zip file"),
        (["f.mlir", "x=x.npy"], "the inputs are: arg0, arg1"),
        (["f.mlir", "x.npy", "y.npy", "-o", "none/out.npz"], "cannot write none/out.npz"),
        (["f.mlir", "x.npy", "y.npy", "--device", "tpu"], "should be cpu"),
    ]:
        assert message in cli("run", *arguments, status=1).stderr
    for arguments in ([], ["jump"], ["run"], ["emit", "f.mlir"], ["run", "f.mlir", "--tier", "top"]):
        assert cli(*arguments, status=2).stderr


def test_one_8_bit_float_is_not_read_as_another(cli):
    types = [ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn]
    for taken, other in [types, types[::-1]]:
        save_program("g.bin", lambda x: x.astype(np.float32), np.ones(1, taken))
        np.save("x.npy", np.ones(1, other))
        assert "f8E5M2" in cli("run", "g.bin", "x.npy", status=1).stderr


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_no_output_replaces_an_input_of_another_format(cli, tmp_path):
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18]> g (float[2,3] x) => (y) { y = Mul(x, w) }')
    model.graph.initializer.append(onnx.numpy_helper.from_array(Y, "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    save_program("g.bin", jnp.negative, X)
    os.symlink("m.onnx", "link")
    os.link("x.npy", "twin")
    before = files_in(tmp_path)
    for command in [
        "opt m.onnx -o m.onnx",
        "opt m.onnx -o ./link",
        "opt m.onnx -o weights",
        "opt g.bin -o g.bin",
        "opt g.bin x.npy -o x.npy",
        "run m.onnx x.npy -o m.onnx",
        "run f.mlir x.npy y.npy -o f.mlir",
        "run f.mlir arg0=x.npy y.npy -o twin",
        "run f.mlir x.npy y.npy --trace y.npy",
        "bench f.mlir --trace f.mlir",
        "explain f.mlir --graphviz f.mlir",
    ]:
        assert "by a file of another format" in cli(*command.split(), status=1).stderr, command
    assert "does not write ONNX models" in cli("opt", "f.mlir", "-o", "m.onnx", status=1).stderr
    assert "two outputs" in cli("run", "g.bin", "x.npy", "-o", "out", "--trace", "out", status=1).stderr
    assert files_in(tmp_path) == before
    cli("run", "g.bin", "x.npy", "-o", "x.npy")
    np.testing.assert_array_equal(np.load("x.npy"), -X)
    cli("opt", "f.mlir", "-o", "f.mlir")


@pytest.mark.parametrize(
    "command",
    ["opt g.bin -o old", "run g.bin x.npy -o old", "run g.bin x.npy -o old.npy", "explain g.bin --graphviz old"],
)
def test_a_file_appears_whole_or_not_at_all(cli, tmp_path, command):
    save_program("g.bin", jnp.negative, X)
    target = tmp_path / command.split()[-1]

    def fails_and_changes_nothing():
        before = files_in(tmp_path)
        done = cli(*command.split(), status=1, through=["prlimit", "--fsize=20"])
        assert f"cannot write {target.name}: File too large" in done.stderr
        assert files_in(tmp_path) == before

    fails_and_changes_nothing()
    (tmp_path / "real").write_text("earlier results")
    (tmp_path / "real").chmod(0o640)
    target.symlink_to("real")
    fails_and_changes_nothing()
    cli(*command.split())
    assert target.is_symlink() and target.stat().st_size > 20 and target.stat().st_mode & 0o777 == 0o640


def test_an_output_may_be_a_pipe_or_an_open_file(cli, tmp_path):
    text = cli("opt", "f.mlir").stdout
    assert cli("opt", "f.mlir", "-o", "/dev/stdout").stdout == text
    with open(tmp_path / "held", "w+") as held:
        cli("opt", "f.mlir", "-o", f"/dev/fd/{held.fileno()}", pass_fds=[held.fileno()])
        assert held.read() == text


def test_every_command_has_help(cli):
    for command in ["run", "opt", "emit", "bench", "explain", "cache", "info"]:
        assert f"Usage: hotforge {command}" in cli(command, "--help").stdout


def test_opt_reports_each_pass(cli):
    save_program("twice.bin", lambda x: jnp.exp(x) + jnp.exp(x), X)
    done = cli("opt", "twice.bin", "--passes", "cse,hoist")
    assert done.stdout.count("exponential") == 1
    assert [line.split()[:2] for line in done.stderr.splitlines()[1:3]] == [["cse", "1"], ["hoist", "0"]]


def test_emitted_code_assembles(cli):
    save_program("loop.bin", lambda x: jax.lax.fori_loop(0, 9, lambda _, x: jnp.sin(x) / x.sum(), jnp.exp(x)), X)
    assert "exponential" in cli("emit", "loop.bin", "--target", "kernel-ir").stdout
    for target, language in [("llvm-ir", "ir"), ("asm", "assembler")]:
        code = cli("emit", "loop.bin", "--target", target).stdout
        subprocess.run(["clang-22", "-x", language, "-c", "-", "-o", "code.o"], input=code, text=True, check=True)
        assert "while." in code


def test_gpus(cli):
    cli("run", "f.mlir", "x.npy", "y.npy", "--device", "opencl", "-o", "out.npz")
    assert_results()
    assert "__global__" in cli("emit", "f.mlir", "--target", "cuda").stdout
    assert "metal" in cli("emit", "f.mlir", "--target", "metal").stdout
    source = cli("emit", "f.mlir", "--target", "opencl").stdout
    subprocess.run(["clang-22", "-x", "cl", "-cl-std=CL1.2", "-fsyntax-only", "-"], input=source, text=True, check=True)
    assert "\ngpu " in cli("opt", "f.mlir", "--device", "cuda").stderr
    assert "no runtime" in cli("run", "f.mlir", "x.npy", "y.npy", "--device", "metal", status=1).stderr


def test_bench_explain_and_trace(cli):
    assert "steady call" in cli("bench", "f.mlir", "--seconds", "0").stdout
    assert "model.py:7" in cli("explain", "f.mlir", "--graphviz", "f.dot").stdout
    cli("run", "f.mlir", "x.npy", "y.npy", "--tier", "native", "--trace", "trace.json")
    with open("trace.json") as file:
        assert {event.get("cat") for event in json.load(file)["traceEvents"]} >= {"plan", "compile", "native", "call"}


def test_cache_shows_and_clears(cli, tmp_path):
    env = os.environ | {"HOTFORGE_CACHE_DIR": str(tmp_path / "cache")}

    def entries(*action):
        return int(
            dict(line.split(maxsplit=1) for line in io.StringIO(cli("cache", *action, env=env).stdout))["entries"]
        )

    cli("run", "f.mlir", "x.npy", "y.npy", "--tier", "native", env=env)
    assert (entries(), entries("clear")) == (1, 0)
    assert str(tmp_path / "cache") in cli("info", env=env).stdout
