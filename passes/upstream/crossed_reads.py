"""Keeps IREE 3.14 from fusing a reduction with a consumer that reads it in two directions.

In `s = x.sum(1); s[:, None] - s[None]`, each tile then has only its own part of `s`, and the result
is wrong off the diagonal. A barrier after such a reduction keeps it in a dispatch of its own.

So it does where a short reduction is spread along a long row, as the last step of a softmax in
blocks is. Fused, the row would be written by the one thread that reduces.
"""

import math
from collections import defaultdict
from typing import Any

from ..ir.bindings import Operation, Value, bindings, nested
from ..ir.builder import Builder
from ..ir.linalg import is_generic_reduction
from ..ir.tensor import Tensor
from .barriers import barrier

_LONG_ROW = 8192
_RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape", "tensor.cast", "flow.tensor.reshape")
_ELEMENTWISE = ("linalg.transpose", "linalg.broadcast", "linalg.map", "linalg.fill", "linalg.copy")

# How a reduction's result lies in a tensor: its shape after the last reshape, and the tensor's
# dimension for each of those. Dimensions of size 1 do not count.
Layout = tuple[tuple[int, ...], tuple[Any, ...]]
Layouts = dict[Value, Layout]


def separate_crossed_reads(module: Operation) -> None:
    builder, linalg = Builder(module), bindings(module, "_mlir_libs._mlirDialectsLinalg")
    known: dict[Value, Layouts] = defaultdict(dict)
    crossed: dict[Value, None] = {}
    with module.context, module.location:
        module.context.get_dialect_descriptor("flow")
        for operation in nested(module, opaque="stream.executable"):
            if operation.name in _RESHAPES:
                source, result = operation.operands[0], operation.results[0]
                is_same = _shape(source) == _shape(result) or operation.name == "tensor.cast"
                known[result] = {
                    root: layout if is_same else _whole(result)
                    for root, layout in known[source].items()
                }
            elif operation.name.startswith("linalg.") and operation.regions:
                if _reduces(operation):
                    known.update({root: {root: _whole(root)} for root in operation.results})
                elif any(known[operand] for operand in operation.operands):
                    _follow(operation, linalg.get_indexing_maps(operation), known, crossed)
        for root in crossed:
            _add_barrier(builder, root)


def _reduces(operation: Operation) -> bool:
    if operation.name == "linalg.generic":
        return is_generic_reduction(operation)
    return operation.name not in _ELEMENTWISE


def _shape(tensor: Value) -> tuple[int, ...]:
    return tuple(size for size in getattr(tensor.type, "shape", ()) if size != 1)


def _static_size(tensor: Value) -> int:
    return math.prod(size for size in _shape(tensor) if size >= 0)


def _work(operation: Operation) -> int:
    return max(map(_static_size, operation.operands))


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
        if _work(operation) > max(_work(root.owner), _LONG_ROW * _static_size(root)):
            crossed[root] = None
    for result, along in zip(operation.results, loops[-len(operation.results) :]):
        known[result] = {
            root: (shape, tuple(along.index(loop) for loop in own if loop in along))
            for root, (shape, own) in found.items()
        }


def _add_barrier(builder: Builder, root: Value) -> None:
    uses = [(use.owner, use.operand_number) for use in root.uses]
    with builder.after(root.owner):
        kept = barrier(builder, root)
        if sizes := [size for size in Tensor.of(builder, root).shape if not isinstance(size, int)]:
            tied = [kept, *(size.value for size in sizes)]  # The barrier hides them.
            kept = builder.value("flow.tensor.tie_shape", tied, root.type)
    for user, number in uses:
        user.operands[number] = kept
