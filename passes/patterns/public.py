"""All that a pattern may rely on. Users import it as `torch_mlir_indexing.patterns`."""

__all__ = [
    *("pattern", "Declined", "PatternError", "Emitter", "Combine", "Order"),
    *("Tensor", "Written", "Scalar", "Operand", "Size", "DType"),
    *("BOOL", "U8", "I32", "I64", "F16", "BF16", "F32", "F64"),
    *("index", "index_select", "gather", "masked_select", "nonzero"),
    *("index_put", "masked_index_put", "scatter", "masked_fill", "where"),
    *("argmax", "topk", "searchsorted"),
]
