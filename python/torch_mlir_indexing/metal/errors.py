"""The exceptions of the Metal emulator."""

from ..passes.errors import Declined


class EmulatorError(Declined, RuntimeError):
    """A program cannot be built for the emulator."""


class KernelFault(RuntimeError):
    """A running shader did something that Metal leaves undefined."""
