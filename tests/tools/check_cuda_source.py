#!/usr/bin/env python3
"""Compile CUDA source for sm_80 and sm_90 with each NVRTC that is given. Fails on an error or a spill. Needs no GPU."""

import argparse
import ctypes
import multiprocessing
import re
import sys
from functools import partial
from pathlib import Path

ARCHITECTURES = ("sm_80", "sm_90")


def load(library):
    # NVRTC opens its builtins by their bare name.
    for builtins in library.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(library))


def compile_source(nvrtc, source, architecture):
    """The PTX, and the assembler's report."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()

    def output(name):
        getattr(nvrtc, f"nvrtcGet{name}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{name}")(program, text)
        return text.value.decode()

    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None)
    options = [f"--gpu-architecture={architecture}".encode(), b"--fmad=false", b"--ftz=true", b"--ptxas-options=-v"]
    if nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)):
        raise RuntimeError(output("ProgramLog"))
    ptx, report = output("PTX"), output("ProgramLog")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return ptx, report


def check(library, file):
    """The number of kernels, the most bytes that one spills, and whether any uses the matrix units."""
    results = [compile_source(load(library), file.read_text(), architecture) for architecture in ARCHITECTURES]
    spills = [int(found) for _, report in results for found in re.findall(r"(\d+) bytes spill stores", report)]
    kernels = results[0][0].count(".entry ")
    assert len(spills) >= kernels * len(ARCHITECTURES), "the assembler has not reported on every kernel"
    return kernels, max(spills, default=0), all("mma.sync" in ptx for ptx, _ in results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="searched for .cu files, as HOTFORGE_DUMP_DIR leaves them")
    parser.add_argument("libraries", type=Path, nargs="+", metavar="libnvrtc.so")
    options = parser.parse_args()
    files = list({file.read_text(): file for file in sorted(options.folder.rglob("*.cu"))}.values())
    status = int(not files)
    for library in options.libraries:
        with multiprocessing.Pool() as pool:
            kernels, spills, on_units = zip(*pool.map(partial(check, library), files, 1), strict=True)
        for file, spilled in zip(files, spills, strict=True):
            if spilled:
                print(f"{file} spills {spilled} bytes")
                status = 1
        counts = f"{len(files)} files, {sum(kernels)} kernels, {sum(map(bool, spills))} files with spills"
        print(f"{library.name}: {counts}, {sum(on_units)} with mma")
    return status


if __name__ == "__main__":
    sys.exit(main())
