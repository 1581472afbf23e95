"""Workarounds for faults of IREE and torch-mlir that apply before IREE's own phases."""
