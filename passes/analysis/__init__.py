"""Analyses of the IR: sizes, addresses, and which tensors are views of which."""
