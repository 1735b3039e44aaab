"""The installed C++ package, as a project outside the checkout uses it."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from scipy import special

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"


def run(*command, **kwargs):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **kwargs)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)


def save_doubling_model(path):
    text = '<ir_version: 9, opset_import: ["" : 18]> twice (float[n] x) => (float[n] y) { y = Add(x, x) }'
    onnx.save(onnx.parser.parse_model(text), path)


def test_examples_and_the_manual_build_against_the_installed_package(tmp_path):
    prefix, project, out = tmp_path / "prefix", tmp_path / "project", tmp_path / "out"
    run("cmake", "--install", BUILD, "--prefix", prefix)
    shutil.copytree(ROOT / "examples", project)
    blocks = "".join(f"{{\n{block}}}\n" for block in code_blocks("cpp.md", "cpp"))
    headers = "".join(f"#include <{name}>\n" for name in ["hotforge/hotforge.h", "algorithm", "cassert", "cmath"])
    (project / "your_program.cpp").write_text(f"{headers}using namespace hotforge;\nint main() {{\n{blocks}}}\n")
    with open(project / "CMakeLists.txt", "a") as file:
        file.write("add_executable(your_program your_program.cpp)\n" + code_blocks("cpp.md", "cmake")[0])
    flags = ["-DCMAKE_CXX_COMPILER=g++", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror", f"-DCMAKE_PREFIX_PATH={prefix}"]
    run("cmake", "-G", "Ninja", "-S", project, "-B", out, *flags)
    run("cmake", "--build", out, "--parallel", 2)

    save_doubling_model(tmp_path / "model.onnx")
    run(out / "your_program", cwd=tmp_path)
    # A filter gives 2 on every other row of its own stripes, and pooling spreads that.
    sure = f"{special.softmax([2, -2])[0]:.3f}"
    assert re.fullmatch(f"image 0: horizontal {sure}, .*\nimage 1: .* vertical {sure}\n", run(out / "network"))
    assert run(out / "custom_pass") == "without the pass: 0\nwith the pass: 1e-10\n"
    run(sys.executable, project / "export_train_step.py", tmp_path / "step", env=os.environ | {"JAX_PLATFORMS": "cpu"})
    losses = [float(line.split()[-1]) for line in run(out / "train", tmp_path / "step").splitlines()]
    assert losses[-1] < 0.02 < 0.2 < losses[0]
    assert str(prefix) in run(prefix / "bin/hotforge", "info")


def test_the_manual_names_all_that_is_public():
    manual = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs/cpp.md").read_text()))))
    names = set()
    for header in (ROOT / "include/hotforge").glob("*.h"):
        text = re.sub(r"//.*|#.*|namespace api \{.*?\}", "", header.read_text())
        text = re.sub(r"namespace api \{.*?\}| private:.*?^\};", "", text, flags=re.DOTALL | re.MULTILINE)
        names |= set(re.findall(r"(?:class|struct|using) (?:HOTFORGE_API )?([A-Z]\w+)", text))
        names |= set(re.findall(r"^ {0,2}\w[\w:<>,&* ]*[\w>&*] (\w+)(?:\(|;|\{| = )", text, re.MULTILINE))
        names |= {
            name for body in re.findall(r"enum .*?\{(.*?)\}", text, re.DOTALL) for name in re.findall(r"\w+", body)
        }
    assert len(names) > 200
    assert sorted(names - manual - {"bool", "operator"}) == []


def test_the_other_pages_run(tmp_path):
    env = os.environ | {"PATH": f"{BUILD}:{Path(sys.executable).parent}:{os.environ['PATH']}"}
    scripts = code_blocks("command-line.md", "sh")
    programs = code_blocks("inspecting.md", "python")
    assert scripts and programs
    run("sh", "-ec", "\n".join(scripts), cwd=tmp_path, env=env)
    run(sys.executable, "-c", "\n".join(programs), cwd=tmp_path)


def test_the_client_drives_xlas_own_plugin():
    spec = importlib.util.find_spec("xla_plugins.xla_cpu_pjrt") if importlib.util.find_spec("xla_plugins") else None
    if spec is None:
        assert os.uname().machine != "x86_64", "tests/requirements.txt has the plugin"
        pytest.skip("XLA's plugin is installed only on x86-64")
    env = os.environ | {"PJRT_PLUGIN": str(Path(spec.origin).with_name("xla_cpu_pjrt.so"))}
    assert "3 tests." in run(BUILD / "tests/api_tests", "--gtest_filter=AnyPlugin.*", env=env)


def windows(x, size, strides=(1, 1), padding=(0, 0), dilation=(1, 1), fill=0.0):
    padded = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=fill)
    span = [(s - 1) * d + 1 for s, d in zip(size, dilation, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(padded, span, axis=(2, 3))
    return view[:, :, :: strides[0], :: strides[1], :: dilation[0], :: dilation[1]]


def two_group_convolution(x, w, **options):
    pairs = zip(np.split(windows(x, w.shape[2:], **options), 2, axis=1), np.split(w, 2), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *pair) for pair in pairs], axis=1)


def normalised(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def attention(q, k, v, bias=0.0, scale=5**-0.5):
    return special.softmax(q @ k.mT * scale + bias, axis=-1) @ v


def expected_layers(x, y, w, c, v, i):
    """What tests/api/layers.cpp builds."""
    p, logs, scattered = abs(y) + 0.1, special.log_softmax(x, -1), y.copy()
    np.add.at(scattered, i, v)
    target, channels = special.expit(p), c[:, None, None]
    # fmt: off
    return {
        "arithmetic": [x + y, 1 - x, x * v, x / p, -x, np.fmod(x, p), p**x, np.maximum(x, y), np.minimum(x, 0),
                       np.clip(x, -0.5, p), np.sign(x), np.floor(x), np.ceil(x), np.round(x)],
        "math": [np.sqrt(p), p**-0.5, np.exp(x), np.expm1(x), np.log(p), np.log1p(p), np.sin(x), np.cos(x), np.tanh(x),
                 special.erf(x), np.arctan2(y, p)],
        "logic": [i == 1, i != 1, i < 1, i <= 1, i > 1, i >= 1, np.where(x < 0, y, 2), i & 2, i | 2, i ^ 3, ~i],
        "movement": [x.reshape(8, -1), np.tile(v, (3, 1)), x[::-1, ..., ::-1], y[1::2, :4],
                     np.pad(y, [(1, 0), (0, 2)], constant_values=7), np.hstack([y, p]), np.indices((2, 3))[1]],
        "indexing": [y[1:3, 3:], np.r_[v[0], c], x.take(i, 2), y[i], scattered],
        "reductions": [x.sum(), x.prod(1), x.max(-1, keepdims=True), x.min((0, 2)), x.mean((1, 3)), x.argmax(1),
                       x.cumsum(2), np.sort(x, 1), -np.sort(-x)[..., :2], np.argsort(-x)[..., :2], abs(x).max(3)],
        "products": [x @ y.T, y.T @ x, x @ v, v @ x.mT, v @ v, y.T @ y + v],
        "images": [two_group_convolution(x, w, strides=(2, 1), padding=(1, 2), dilation=(1, 2))
                   + y.ravel()[:6, None, None],
                   two_group_convolution(x, w).transpose(0, 2, 3, 1), windows(x, (2, 2), (2, 2)).max((4, 5)),
                   np.nanmean(windows(x, (3, 2), (2, 1), (1, 1), fill=np.nan), (4, 5)),
                   windows(x, (2, 2), (2, 2)).mean((4, 5)).transpose(0, 2, 3, 1)],
        "norms": [normalised(x, (0, 2, 3)) * channels - channels, (x - 3 * v) / np.sqrt(v * v + 1e-3) * v + 2 * v,
                  normalised(x, -1), normalised(x, (2, 3)) * y + p,
                  x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * v],
        "activations": [x.clip(0), np.where(x < 0, x / 100, x), special.expit(x), x * special.expit(x),
                        x * special.ndtr(x), x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
                        np.logaddexp(x * 900, 0), special.softmax(x * 900, 1), logs],
        "attention": [attention(x, y, p), attention(x, x, x, np.triu(np.full((6, 6), -np.inf), 1), 2),
                      attention(x, x, x, np.where(y @ y.T > 0, 0, -np.inf)), attention(x, x, x, y @ y.T)],
        "losses": [np.mean((y - p) ** 2), -np.take_along_axis(logs, i[..., None], -1).mean(),
                   -(special.softmax(p, -1) * special.log_softmax(y, -1)).sum(-1).mean(),
                   -np.mean(target * special.log_expit(y) + (1 - target) * special.log_expit(-y))],
    }
    # fmt: on


def test_the_builders_ops_match_numpy(tmp_path, rng):
    inputs = [rng.normal(size=shape) for shape in [(2, 4, 6, 5), (6, 5), (6, 2, 3, 2), 4, 5]]
    inputs.append(rng.integers(0, 5, (2, 4, 6), np.int32))
    np.savez(tmp_path / "in.npz", *inputs)
    run(BUILD / "tests/layers", cwd=tmp_path)
    for name, expected in expected_layers(*inputs).items():
        run(BUILD / "hotforge", "run", f"{name}.mlir", "in.npz", "-o", "out.npz", cwd=tmp_path)
        for n, (got, want) in enumerate(zip(np.load(tmp_path / "out.npz").values(), expected, strict=True)):
            assert got.shape == np.shape(want), (name, n)
            np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-13, err_msg=f"{name} {n}")
