from onnxruntime.capi import _pybind_state, onnxruntime_pybind11_state  # noqa: F401
