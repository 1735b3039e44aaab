"""One installation serves Python, the command line and C++."""

import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import hotforge

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_pass.cpp"


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def test_gcc_builds_against_the_prefix_that_the_command_prints(tmp_path):
    prefix = re.search(r"^prefix +(.*)", output_of(sys.executable, "-m", "hotforge", "info"), re.MULTILINE)[1]
    assert Path(prefix) == Path(hotforge.__file__).parent
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.24)
        project(user CXX)
        find_package(hotforge REQUIRED)
        add_executable(user {EXAMPLE})
        target_link_libraries(user PRIVATE hotforge::hotforge)
    """)
    options = ["-DCMAKE_CXX_COMPILER=g++", f"-DCMAKE_PREFIX_PATH={prefix}"]
    output_of("cmake", "-G", "Ninja", "-S", tmp_path, "-B", tmp_path / "out", *options)
    output_of("cmake", "--build", tmp_path / "out")
    assert output_of(tmp_path / "out/user") == "without the pass: 0\nwith the pass: 1e-10\n"


def test_jax_is_an_extra():
    (needed,) = (line for line in importlib.metadata.requires("hotforge") if "jax" in line)
    assert needed.endswith('extra == "jax"')
    script = "import sys; sys.modules['jax'] = None; import hotforge.onnx; print(hotforge.cache_stats().entries)"
    assert output_of(sys.executable, "-c", script) == "0\n"
