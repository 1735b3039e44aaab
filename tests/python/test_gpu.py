"""Programs on a GPU against NumPy. TEST_DEVICE chooses the device; by default OpenCL, which PoCL can run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

DEVICE = os.environ.get("TEST_DEVICE", "opencl")
CASES = Path(__file__).parents[1] / "gpu" / "device_cases.py"


@pytest.mark.parametrize("half", ["kernel", "not kernel"])
def test_cases_on_the_device(half):
    """The device is fixed when JAX starts, so they run in a process of their own."""
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", "-k", half, CASES],
        env=os.environ | {"HOTFORGE_DEVICE": DEVICE},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-6000:]


def test_a_device_that_cannot_run_is_an_error(run_script, tmp_path):
    script = "print(jnp.ones(3) + 1)"
    assert "Metal has no runtime" in run_script(script, check=False, HOTFORGE_DEVICE="metal")
    without_drivers = run_script(script, check=False, HOTFORGE_DEVICE="opencl", OCL_ICD_VENDORS=tmp_path / "none")
    assert "OpenCL" in without_drivers
    assert "[2. 2. 2.]" not in without_drivers
