"""Typed wrappers over the MLIR bindings of either wheel. The main types are imported from here."""

from .bindings import Block, Operation, Value
from .dtypes import DType
from .scalar import Operand, Scalar, Size
from .tensor import Tensor

__all__ = ["Block", "DType", "Operand", "Operation", "Scalar", "Size", "Tensor", "Value"]
