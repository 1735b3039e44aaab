"""Runs ONNX models, with the interface of onnxruntime. It imports neither JAX nor onnx."""

import importlib
import os
import sys

from hotforge.onnx import _native
from hotforge.onnx._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from hotforge.onnx._session import CPU_PROVIDER, InferenceSession, ModelMetadata, NodeArg
from hotforge.onnx._values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "supported_ops",
]


def supported_ops() -> list[str]:
    """The ops that the importer expands, sorted. Outside the standard domain, a name starts with its domain."""
    return _native.operator_names()


def install() -> None:
    """Makes `import onnxruntime` give hotforge, in this process and in those that multiprocessing starts from it."""
    folder = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_stand_in")
    loaded = sys.modules.get("onnxruntime")
    if loaded is not None and getattr(loaded, "InferenceSession", None) is not InferenceSession:
        raise RuntimeError("onnxruntime has been imported already; call hotforge.onnx.install() before that")
    if folder not in sys.path:
        sys.path.insert(0, folder)
    importlib.import_module("onnxruntime")


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    """Where a session's inputs and outputs are."""
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """A session logs nothing."""


def set_default_logger_verbosity(level: int) -> None:
    """A session logs nothing."""


def disable_telemetry_events() -> None:
    """hotforge sends none."""


def enable_telemetry_events() -> None:
    """hotforge sends none."""
