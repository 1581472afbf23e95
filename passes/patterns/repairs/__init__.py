"""Patterns for other ops that torch-mlir or IREE get wrong. What they decline is left to those."""

from . import attention, division, elementwise, narrow_dtypes, reductions, resampling, view_ops  # noqa: F401
