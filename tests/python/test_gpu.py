"""Programs on a GPU against NumPy: OpenCL on PoCL, and CUDA's source on the emulation of tests/gpu/stand_in."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

CASES = Path(__file__).parents[1] / "gpu"


def run_cases(file, chosen, **variables):
    """The device is fixed when JAX starts, so they run in a process of their own."""
    command = [sys.executable, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", "-k", chosen, CASES / file]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def check_cases(file, chosen, **variables):
    done = run_cases(file, chosen, **variables)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]


@pytest.mark.parametrize("half", ["kernel", "not kernel"])
def test_cases_on_opencl(half):
    check_cases("device_cases.py", half, HOTFORGE_DEVICE="opencl")


@pytest.mark.parametrize("file", ["device_cases.py", "cuda_cases.py"])
def test_cases_on_emulated_cuda(stand_in, file):
    check_cases(file, "", **stand_in)


@pytest.mark.parametrize("architecture", ["70", "90"])
def test_other_generations_of_gpus(stand_in, architecture):
    check_cases("cuda_cases.py", "narrow_convolutions or threads", **stand_in, ARCHITECTURE=architecture)


@pytest.mark.parametrize(
    ("chosen", "text", "fault"),
    [
        ("test_attention_with_masks and bfloat16", "totals[i], distance)", "totals[i], 2 * distance)"),
        ("narrow_convolutions and bfloat16", '"r"(a[1]), "r"(a[2])', '"r"(a[2]), "r"(a[1])'),
    ],
    ids=["shuffle", "fragment layout"],
)
def test_the_emulation_notices_a_planted_fault(stand_in, chosen, text, fault):
    report = run_cases("cuda_cases.py", chosen, **stand_in, PLANT=text, WITH=fault).stdout
    assert "Not equal to tolerance" in report or "Arrays are not equal" in report
    assert "1 failed" in report


def test_a_device_that_cannot_run_is_an_error(run_script, tmp_path):
    script = "print(jnp.ones(3) + 1)"
    assert "Metal has no runtime" in run_script(script, check=False, HOTFORGE_DEVICE="metal")
    without_drivers = run_script(script, check=False, HOTFORGE_DEVICE="opencl", OCL_ICD_VENDORS=tmp_path / "none")
    assert "OpenCL" in without_drivers
    assert "[2. 2. 2.]" not in without_drivers


def test_nvidias_compiler_takes_attention_and_a_fused_product(run_script, stand_in, tmp_path):
    script = """
        q = jax.ShapeDtypeStruct((2, 512, 4, 64), jnp.bfloat16)
        jax.jit(lambda q, k, v: jax.nn.dot_product_attention(q, k, v, is_causal=True)).lower(q, q, q).compile()
        x = jax.ShapeDtypeStruct((512, 512), np.int8)
        jax.jit(lambda x, w: jnp.matmul(x, w, preferred_element_type=np.int32) >> 7).lower(x, x).compile()
    """
    run_script(script, **stand_in, LOG=1, HOTFORGE_DUMP_DIR=tmp_path / "dumps")
    library = Path(sysconfig.get_path("platlib"), "nvidia/cuda_nvrtc/lib/libnvrtc.so.12")
    command = [sys.executable, CASES.parent / "tools/check_cuda_source.py", tmp_path / "dumps", library]
    assert "0 files with spills, 2 with mma" in subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
