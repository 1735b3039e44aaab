"""The native library, which is loaded on first use."""

import ctypes
import functools
from pathlib import Path

PATH = Path(__file__).absolute().with_name("libhotforge_pjrt.so")


@functools.cache
def _load() -> ctypes.CDLL:
    return ctypes.CDLL(str(PATH))


def call(name: str, *args: object) -> None:
    function = getattr(_load(), f"hotforge_python_{name}")
    function.restype = ctypes.c_char_p
    if error := function(*args):
        raise RuntimeError(error.decode(errors="replace"))
