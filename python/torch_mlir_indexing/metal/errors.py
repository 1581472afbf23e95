"""The exceptions of the Metal emulator."""


class EmulatorError(RuntimeError):
    """A program cannot be built for the emulator."""


class KernelFault(RuntimeError):
    """A running shader did something that Metal leaves undefined."""
