"""ONNX Runtime's exceptions. A session's error is also of those that have its meaning."""


class Fail(Exception):
    """Anything but a missing file."""


class InvalidArgument(Exception):
    """A call's inputs or outputs are wrong."""


class InvalidProtobuf(Exception):
    """The file is no valid model."""


class NoSuchFile(Exception):
    """The model, or its external data, is not there."""


class NotImplemented(Exception):
    """The model needs something that the daemon lacks."""


InvalidGraph, RuntimeException = InvalidProtobuf, Fail
