"""The exception of a build for the Metal emulator."""

from ..passes.errors import Declined


class EmulatorError(Declined, RuntimeError):
    """A program cannot be built for the emulator."""
