"""An executor runs a program's functions: in IREE's virtual machine, or on PyTorch's own stream.

IREE's drivers have queues of their own, which cost more than most indexing kernels do. So if a
function's host code has no branch, the compiler records its steps, and they are replayed instead.
"""
