"""The exceptions of the Python interface."""


class CompileError(RuntimeError):
    """The source cannot be compiled. Each line of the message is one reason."""

    def __init__(self, message: str, reproducer: str | None = None) -> None:
        super().__init__(message)
        self.reproducer = reproducer  # After a crash: a file that makes it happen again.


class LoadError(ValueError):
    """A file is not a saved program that this version can read."""


class DeviceError(RuntimeError):
    """This machine has no device that can run the program."""


class Mismatch(AssertionError):
    """`verify` found a difference from eager PyTorch."""
