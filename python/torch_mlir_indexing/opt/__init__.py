"""`torch-mlir-indexing-opt`: torch-mlir-opt, with our passes among its own.

The real binary cannot load a Python pass. So a pipeline is cut into steps around ours, and the IR
goes from step to step as bytecode. Nothing here imports torch.
"""


class OptError(Exception):
    """A fault that ends the command with one message and exit status 1."""
