from hotforge.onnx import *  # noqa: F403
from hotforge.onnx.errors import *  # noqa: F403
