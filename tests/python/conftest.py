import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

if not os.environ.get("JAX_PLATFORMS", "").startswith("hotforge"):
    os.environ["JAX_PLATFORMS"] = "hotforge"
os.environ["HOTFORGE_CACHE_DIR"] = ""


@pytest.fixture
def rng():
    import numpy as np

    return np.random.default_rng(0)


@pytest.fixture
def x64():
    import jax

    with jax.enable_x64(True):
        yield


@pytest.fixture
def stand_in():
    """The variables that put a process on the stand-in for NVIDIA's libraries."""
    return {"HOTFORGE_DEVICE": "cuda", "LD_LIBRARY_PATH": str(Path(__file__).parents[2] / "build/tests/gpu/nvidia")}


@pytest.fixture
def run_script(tmp_path):
    """Run Python in a new process and return what it printed. A variable set to None is removed."""

    def run(source, *, check=True, **variables):
        path = tmp_path / "script.py"
        path.write_text("import jax, jax.numpy as jnp, numpy as np, hotforge\n" + textwrap.dedent(source))
        env = {name: str(value) for name, value in (os.environ | variables).items() if value is not None}
        done = subprocess.run(
            [sys.executable, path], env=env, capture_output=True, text=True, timeout=300, cwd=tmp_path
        )
        assert done.returncode == 0 or not check, done.stderr[-3000:]
        return done.stdout if check else done.stdout + done.stderr

    return run
