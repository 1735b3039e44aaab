"""Input past a limit is refused at little cost, and names never become anything but text."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper


def hotforge(*arguments, **variables):
    command = ["prlimit", f"--data={1 << 30}", "--cpu=60", sys.executable, "-m", "hotforge", *arguments]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1", "HOTFORGE_NUM_THREADS": "1"} | variables
    return subprocess.run(command, capture_output=True, text=True, errors="replace", env=env)


def function(name, body, type="tensor<f32>"):
    return f"func.func @{name}(%x: {type}) -> {type} {{\n{body}\nreturn %y : {type}\n}}\n"


def calls(depth, times):
    """Each function calls the next one `times` times."""
    signature = ": (tensor<f32>) -> tensor<f32>\n"
    text = function(f"f{depth}", "%y = stablehlo.sine %x : tensor<f32>")
    for level in range(depth):
        names = ["x", *(f"v{i}" for i in range(times - 1)), "y"]
        body = "".join(f"%{names[i + 1]} = call @f{level + 1}(%{names[i]}) {signature}" for i in range(times))
        text += function(f"f{level}" if level else "main", body)
    return text


def nested_branches(depth):
    opening = '%y = "stablehlo.case"(%x) ({\n' * depth
    closing = "stablehlo.return %y : tensor<i32>\n}) : (tensor<i32>) -> tensor<i32>\n" * depth
    return function("main", f"{opening}%y = stablehlo.negate %x : tensor<i32>\n{closing}", "tensor<i32>")


def negation(shape):
    return function("main", f"%y = stablehlo.negate %x : tensor<{shape}f32>", f"tensor<{shape}f32>")


def onnx_calls(depth, times):
    def chain(op, domain):
        names = ["x", *(f"v{i}" for i in range(times - 1)), "y"]
        return [helper.make_node(op, [names[i]], [names[i + 1]], domain=domain) for i in range(times)]

    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("own", 1)]
    bodies = [*(chain(f"F{level + 1}", "own") for level in range(depth)), chain("Sin", "")]
    functions = [helper.make_function("own", f"F{i}", ["x"], ["y"], body, opsets) for i, body in enumerate(bodies)]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
    graph = helper.make_graph(chain("F0", "own"), "calls", [x], [y])
    return helper.make_model(graph, opset_imports=opsets, functions=functions).SerializeToString()


LIMITS = {
    "rank": (negation("1x" * 128), negation("1x" * 129), "rank 129 is past the limit of 128"),
    "size": (negation(f"{2**54}x"), negation(f"{2**32}x{2**32}x"), "too large"),
    "regions": (nested_branches(100), nested_branches(50_000), "nesting is deeper than"),
    "calls": (calls(100, 1), calls(20_000, 1), "deeper than"),
    "ops": (calls(12, 2), calls(60, 2), "more than 20000000 ops"),
    "onnx calls": (onnx_calls(50, 1), onnx_calls(5000, 1), "deep"),
    "onnx ops": (onnx_calls(10, 2), onnx_calls(50, 2), "more than 2000000 nodes"),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_limits(tmp_path, limit):
    within, past, message = LIMITS[limit]
    path = tmp_path / ("model.onnx" if "onnx" in limit else "program.mlir")
    for contents, status in [(within, 0), (past, 1)]:
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        done = hotforge("emit", path, "--target", "kernel-ir")
        assert done.returncode == status, done.stderr
    assert message in done.stderr and path.name in done.stderr


def test_a_length_in_a_file_is_checked_before_it_is_allocated(tmp_path):
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (2**38,)})
    (tmp_path / "f.mlir").write_text(negation("2x"))
    done = hotforge("run", tmp_path / "f.mlir", tmp_path / "x.npy")
    assert done.returncode == 1 and "x.npy" in done.stderr and "memory" not in done.stderr


def test_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = r"../../up\22 */ {} \\ \FF\0AEVIL\0D\0AEVIL"
    body = f'%y = stablehlo.sine %x : tensor<9xf32> loc("{name}":1:1)'
    (tmp_path / "f.mlir").write_text(f'module @"{name}" {{ {function("main", body, "tensor<9xf32>")} }}')

    def starts_no_line(text):
        return not re.search(r"(^|[\r\n])EVIL", text)

    for target in ["kernel-ir", "llvm-ir", "asm", "cuda", "opencl", "metal"]:
        done = hotforge("emit", "f.mlir", "--target", target)
        assert done.returncode == 0 and starts_no_line(done.stdout), target
    options = ["--trace", "trace.json", "--graphviz", "graph.dot", "--tier", "native"]
    done = hotforge("explain", "f.mlir", *options, HOTFORGE_DUMP_DIR="dumps/inner")
    assert done.returncode == 0 and starts_no_line(done.stdout), done.stderr
    assert "EVIL" in str(json.loads((tmp_path / "trace.json").read_bytes()))
    picture = (tmp_path / "graph.dot").read_text()
    assert "EVIL" in picture and "EVIL" not in re.sub(r'"(\\.|[^"\\])*"', "", picture)
    (dump,) = (tmp_path / "dumps/inner").iterdir()
    assert re.fullmatch(r"[\w-]+", dump.name) and os.listdir("dumps") == ["inner"]
    assert hotforge("opt", dump / "00-input.mlir").returncode == 0
