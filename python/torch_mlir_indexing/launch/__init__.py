"""Running a program's kernels straight on PyTorch's stream, for CUDA and for `mps` tensors.

IREE's drivers have queues of their own, which cost more than most indexing kernels do. Where a
function's host code is a straight line, it is recorded as a list of steps when it is compiled, and
those are replayed instead. Other functions run through IREE.
"""
