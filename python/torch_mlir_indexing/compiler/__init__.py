"""Compiles MLIR to an IREE module, in a child process. Nothing here imports torch."""
