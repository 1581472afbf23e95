"""Keeps IREE 3.14 from fusing a reduction with a consumer that reads it in two directions.

In `s = x.sum(1); s[:, None] - s[None]`, each tile then has only its own part of `s`, and the result
is wrong off the diagonal. A barrier after such a reduction keeps it in a dispatch of its own.

So it does where a short reduction is spread along a long row, as the last step of a softmax in
blocks is. Fused, the row would be written by the one thread that reduces.
"""

import math
from collections import defaultdict
from typing import Any

from ..ir import Operation, Tensor, Value, builder
from ..ir.bindings import bindings, nested
from ..ir.linalg import is_generic_reduction
from ..ir.tensor import dynamic_sizes
from .barriers import barrier

_LONG_ROW = 8192
_RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape", "tensor.cast", "flow.tensor.reshape")
_ELEMENTWISE = [f"linalg.{n}" for n in ("generic", "transpose", "broadcast", "map", "fill", "copy")]

# How a reduction's result lies in a tensor: its shape after the last reshape, and the tensor's
# dimension for each of those. Dimensions of size 1 do not count.
Layout = tuple[tuple[int, ...], tuple[Any, ...]]
Layouts = dict[Value, Layout]


def separate_crossed_reads(module: Operation) -> None:
    linalg = bindings(module, "_mlir_libs._mlirDialectsLinalg")
    known: dict[Value, Layouts] = defaultdict(dict)
    crossed: dict[Value, None] = {}
    module.context.get_dialect_descriptor("flow")
    for operation in nested(module, opaque="stream.executable"):
        if operation.name in _RESHAPES:
            source, result = operation.operands[0], operation.results[0]
            is_same = _shape(source) == _shape(result) or operation.name == "tensor.cast"
            layouts = known[source]
            known[result] = layouts if is_same else dict.fromkeys(layouts, _whole(result))
        elif operation.name.startswith("linalg.") and operation.regions:
            if is_generic_reduction(operation) or operation.name not in _ELEMENTWISE:
                known.update({root: {root: _whole(root)} for root in operation.results})
            elif any(known[operand] for operand in operation.operands):
                _follow(operation, linalg.get_indexing_maps(operation), known, crossed)
    for root in crossed:
        with builder.replacing(root) as replace_with:
            kept = barrier(root)
            if sizes := dynamic_sizes(Tensor.of(root).shape):  # The barrier hides them.
                kept = builder.value("flow.tensor.tie_shape", [kept, *sizes], root.type)
            replace_with(kept)


def _shape(tensor: Value) -> tuple[int, ...]:
    return tuple(size for size in getattr(tensor.type, "shape", ()) if size != 1)


def _largest(*tensors: Value) -> int:
    """Return the most elements that the static sizes of one of these tensors make."""
    return max(math.prod(size for size in _shape(tensor) if size >= 0) for tensor in tensors)


def _whole(tensor: Value) -> Layout:
    return _shape(tensor), tuple(range(len(_shape(tensor))))


def _follow(
    operation: Operation, maps: Any, known: dict[Value, Layouts], crossed: dict[Value, None]
) -> None:
    """Carry the operands' layouts to the results, by way of the op's loops."""
    loops = [
        [loop for loop, size in zip(one.value.results, getattr(x.type, "shape", ())) if size != 1]
        for one, x in zip(maps, operation.operands)
    ]
    found: Layouts = {}
    for operand, along in zip(list(operation.operands)[: -len(operation.results)], loops):
        for root, (shape, dims) in known[operand].items():
            layout = shape, tuple(along[dim] for dim in dims if dim < len(along))
            if found.setdefault(root, layout) != layout:
                crossed[root] = None
    for root in found:
        reducing = max(_largest(*root.owner.operands), _LONG_ROW * _largest(root))
        if _largest(*operation.operands) > reducing:
            crossed[root] = None
    for result, along in zip(operation.results, loops[-len(operation.results) :]):
        known[result] = {
            root: (shape, tuple(along.index(loop) for loop in own if loop in along))
            for root, (shape, own) in found.items()
        }
