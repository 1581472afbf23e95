"""The names that a pattern may rely on. Users import them as `torch_mlir_indexing.patterns`."""

from ..dialect.combine import Combine
from ..dialect.order import Order
from ..emit.emitter import Emitter
from ..errors import Declined
from ..ir import DType, Operand, Scalar, Size, Tensor
from ..ir.dtypes import BF16, BOOL, F16, F32, F64, I32, I64, U8
from .indexing.index_put import index_put, masked_index_put
from .indexing.masks import masked_fill, masked_select, nonzero, where
from .indexing.ordering import argmax, topk
from .indexing.reads import gather, index, index_select
from .indexing.searching import searchsorted
from .indexing.writes import scatter
from .operands import Written
from .registry import PatternError, pattern

__all__ = [
    "BF16",
    "BOOL",
    "F16",
    "F32",
    "F64",
    "I32",
    "I64",
    "U8",
    "Combine",
    "DType",
    "Declined",
    "Emitter",
    "Operand",
    "Order",
    "PatternError",
    "Scalar",
    "Size",
    "Tensor",
    "Written",
    "argmax",
    "gather",
    "index",
    "index_put",
    "index_select",
    "masked_fill",
    "masked_index_put",
    "masked_select",
    "nonzero",
    "pattern",
    "scatter",
    "searchsorted",
    "topk",
    "where",
]
