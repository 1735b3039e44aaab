"""The `hotforge` command, which lives in the native library."""

import ctypes
import os
import signal
import sys

from hotforge import _library


def main() -> int:
    # Python's own handling of these would wait for the native code to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    arguments = [b"hotforge", *map(os.fsencode, sys.argv[1:])]
    return int(_library._load().hotforge_main(len(arguments), (ctypes.c_char_p * len(arguments))(*arguments)))


if __name__ == "__main__":
    sys.exit(main())
