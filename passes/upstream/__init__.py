"""Workarounds for faults of IREE and torch-mlir. `tests/upstream/` reproduces each fault."""
