"""What `import onnxruntime` gives after `hotforge.onnx.install()`."""

from hotforge.onnx import *  # noqa: F403

from onnxruntime import capi  # noqa: F401

# Libraries compare this with the first release that has what they need.
__version__ = "1.32.0"
