#!/usr/bin/env python3
"""Compile CUDA source with NVRTC, then with ptxas for sm_80 and sm_90. Fails on an error or a spill. Needs no GPU."""

import argparse
import ctypes
import os
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


def ptx_of(source):
    nvrtc = ctypes.CDLL(str(TOOLKIT / "lib64" / "libnvrtc.so"))
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None)
    options = [b"--gpu-architecture=compute_80", b"--fmad=false", b"--ftz=true"]
    failed = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    output = "nvrtcGetProgramLog" if failed else "nvrtcGetPTX"
    getattr(nvrtc, output + "Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, output)(program, text)
    if failed:
        raise RuntimeError(text.value.decode())
    return text.value.decode()


def spills_of(source):
    """The bytes that each kernel spills, on each of the two architectures."""
    ptx, spills = ptx_of(source), []
    for architecture in ("sm_80", "sm_90"):
        command = [TOOLKIT / "bin" / "ptxas", "-v", "-arch", architecture, "-o", os.devnull, "-"]
        report = subprocess.run(command, input=ptx, capture_output=True, text=True, check=True).stderr
        spills += map(int, re.findall(r"for kernel_\w+\s+\d+ bytes stack frame, (\d+) bytes spill stores", report))
    return spills


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="searched for .cu files, as HOTFORGE_DUMP_DIR leaves them")
    files = sorted(parser.parse_args().folder.rglob("*.cu"))
    with ProcessPoolExecutor() as pool:
        spills = dict(zip(files, pool.map(spills_of, map(Path.read_text, files)), strict=True))
    bad = [file for file in files if any(spills[file])]
    for file in bad:
        print(f"{file} spills {max(spills[file])} bytes")
    print(f"{len(files)} files, {sum(map(len, spills.values())) // 2} kernels, {len(bad)} files with spills")
    return int(bool(bad) or not files)


if __name__ == "__main__":
    sys.exit(main())
