"""Check the two readers and the printer against each other and against jaxlib, on every program in a zip file."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from jaxlib.mlir.dialects import stablehlo

VERSION = stablehlo.get_current_version()


def main(tool, archive):
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(archive) as programs:
        stems = []
        for name in programs.namelist():
            if name.endswith(".mlir"):
                stems.append(Path(folder, name.removesuffix(".mlir").replace("/", "-")))
                text = programs.read(name).decode()
                Path(f"{stems[-1]}.mlir").write_text(text)
                Path(f"{stems[-1]}.bytecode").write_bytes(stablehlo.serialize_portable_artifact_str(text, VERSION))
        subprocess.run([tool, *stems], check=True)
        for stem in stems:
            stablehlo.serialize_portable_artifact_str(Path(f"{stem}.printed").read_text(), VERSION)
    print(f"{len(stems)} passed, 0 failed")


if __name__ == "__main__":
    main(*sys.argv[1:])
