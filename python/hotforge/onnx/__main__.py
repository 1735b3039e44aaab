"""Runs a Python program with `import onnxruntime` giving hotforge."""

import os
import runpy
import sys

from hotforge.onnx import install

USAGE = "usage: python -m hotforge.onnx (SCRIPT | -m MODULE) [ARGUMENT ...]"


def main() -> None:
    match sys.argv[1:]:
        case ["-h" | "--help"]:
            print(f"{USAGE}\n\n{__doc__}")
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            install()
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *arguments] if not script.startswith("-"):
            if not os.path.exists(script):
                sys.exit(f"there is no script {script}")
            sys.argv = [script, *arguments]
            if not sys.flags.safe_path:
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            install()
            runpy.run_path(script, run_name="__main__")
        case _:
            sys.exit(USAGE)


if __name__ == "__main__":
    main()
