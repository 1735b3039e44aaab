"""The two promises: what was written against a release, or stored by it, goes on working."""

import os
import re
import sys

import hotforge
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from public_names import PINNED, output_of, public_names


def test_no_public_name_is_lost_and_none_is_added_by_accident():
    pinned, found = set(PINNED.read_text().splitlines()), public_names()
    assert sorted(pinned - found) == [], "programs written against a release would break"
    assert sorted(found - pinned) == [], "run public_names.py if these are meant to stay for good"


def test_the_library_exports_nothing_else():
    owners = {re.match(r"hotforge::\w+", line)[0] for line in PINNED.read_text().splitlines() if "::" in line}
    exports = output_of("nm", "--dynamic", "--demangle", "--defined-only", "--just-symbols", hotforge.plugin_path())
    names = {re.search(r"hotforge::\w+|$", line)[0] or line for line in exports.splitlines()}
    assert {name for name in names - owners if not name.startswith("hotforge_python_")} == {
        "GetPjrtApi",
        "hotforge_main",
    }


def run_stored(name, folder, *inputs, isa="avx512"):
    np.savez(folder / "in.npz", *inputs)
    command = ["run", PINNED.with_name(name), folder / "in.npz", "-o", folder / "out.npz"]
    output_of(sys.executable, "-m", "hotforge", *command, env=os.environ | {"HOTFORGE_ISA": isa})
    return list(np.load(folder / "out.npz").values())


# `hotforge opt` wrote these, on AVX-512, from the JAX form of what the test computes. Never write them again.
@pytest.mark.parametrize("isa", ["portable", "avx2", "avx512"])
@pytest.mark.parametrize("name", ["program_1.mlir", "optimised_program_1.mlir"])
def test_a_saved_program_with_hotforges_own_ops(rng, tmp_path, name, isa):
    x, long = rng.uniform(-1, 1, (70, 70)).astype(np.float32), rng.integers(0, 2**32, 300_000, np.uint32)
    pairs = x.view(np.complex64).copy()
    pairs[1] = pairs[0]
    want = [
        scipy.special.erf(x) * scipy.special.erfc(x) + scipy.special.erfinv(x),
        x @ x.T,
        sliding_window_view(x, (2, 3)).max((2, 3)),
        x[:, ::-1].cumsum(1)[:, ::-1],
        np.sort(x, 1)[:, :-4:-1],
        x.argsort(1, stable=True),
        scipy.linalg.lu_factor(x + 70 * np.eye(70))[0],
        pairs,
        (long << 3 | long >> 29).sum(dtype=np.uint32),
        # The first known answer of Threefry-2x32, from Random123.
        [0x6B200159, 0x99BA4EFE],
    ]
    for got, wanted in zip(run_stored(name, tmp_path, x, long, np.zeros(2, np.uint32), isa=isa), want, strict=True):
        assert_allclose(got, wanted, rtol=1e-5 if got.dtype.kind in "fc" else 0, atol=2e-5)


@pytest.mark.parametrize("isa", ["portable", "avx2", "avx512"])
def test_a_saved_winograd_convolution(rng, tmp_path, isa):
    image, kernel = rng.normal(size=(1, 8, 8, 16)), rng.normal(size=(3, 3, 16, 20))
    spread = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
    packed = np.zeros((16, 1, 16, 64))
    packed[:, 0, :, :20] = np.einsum("ia,jb,abcf->ijcf", spread, spread, kernel).reshape(16, 16, 20)
    windows = sliding_window_view(np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    (got,) = run_stored("winograd_1.mlir", tmp_path, np.float32(image), np.float32(packed), isa=isa)
    assert_allclose(got, np.einsum("nhwcab,abcf->nhwf", windows, kernel), atol=1e-4)
