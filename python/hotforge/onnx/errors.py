"""The exceptions of hotforge.onnx. Each has the name of one of onnxruntime's, and is one of Python's too."""

__all__ = [
    "EPFail",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "NotImplemented",
    "RuntimeException",
]


class InvalidArgument(ValueError):
    """A run's inputs or options are wrong, or do not fit a node."""


class InvalidGraph(ValueError):
    """The model is malformed."""


class InvalidProtobuf(InvalidGraph):
    """The bytes are not a model at all."""


class NoSuchFile(FileNotFoundError):
    """There is no model at the path."""


class NotImplemented(NotImplementedError):
    """The model or an option needs what hotforge lacks."""


class Fail(RuntimeError):
    """A run was ended from outside, or the device failed."""


class RuntimeException(RuntimeError):
    """A fault in hotforge."""


class EPFail(RuntimeError):
    """Never raised: there is one provider. It is here for the programs that catch it."""
