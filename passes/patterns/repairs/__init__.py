"""Patterns for other ops that torch-mlir or IREE get wrong. What they decline is left to those."""
