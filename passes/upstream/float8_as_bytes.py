"""Turns float8 tensors into bytes, since no target of IREE 3.14's has float8 throughout.

Our patterns have done the conversions, so what is left only moves elements. A function's arguments
and results keep their float8 encoding.
"""

from ..errors import ONLY_MOVED, Declined, source_line
from ..ir import Operation, Tensor, Value, builder
from ..ir.bindings import nested, ops_named
from ..ir.dtypes import E4M3, E5M2, U8
from ..ir.tensor import dynamic_sizes, is_splat

_NAMES = {dtype.in_torch_dialect: dtype.name for dtype in (E4M3, E5M2)}
_BITCASTS = ("tensor.bitcast", "flow.tensor.bitcast", "iree_tensor_ext.bitcast")


def float8_as_bytes(module: Operation) -> None:
    found = []
    for operation in nested(module):
        inner = [v for region in operation.regions for block in region for v in block.arguments]
        if values := [value for value in (*operation.results, *inner) if _name_of(value)]:
            found.append((operation, values))
        name = next(filter(None, map(_name_of, (*operation.operands, *operation.results))), None)
        computes = operation.name.startswith(("arith.", "math."))
        if name and computes and operation.name not in ("arith.constant", "arith.select"):
            place = operation.location if source_line(operation.location) else None
            raise Declined(f"{name} {ONLY_MOVED}", place or operation.parent.location)
    if not found:
        return
    for store in builder.visit(ops_named(module, "util.global.store")):
        if _name_of(value := store.operands[0]):
            store.operands[0] = _bitcast(value, value.type)
    for operation, values in found:
        if operation.name in ("arith.constant", "util.global.load"):
            with builder.replacing(values[0]) as replace_with:
                replace_with(_bitcast(values[0], _as_bytes(values[0])))
        else:
            for value in values:
                value.set_type(_as_bytes(value))
    for cast in ops_named(module, *_BITCASTS):
        if cast.result.type == cast.operands[0].type:
            builder.replace_op(cast, cast.operands[0])


def _name_of(value: Value) -> str | None:
    return _NAMES.get(str(getattr(value.type, "element_type", value.type)))


def _as_bytes(value: Value) -> Value:
    shape = getattr(value.type, "shape", None)
    return builder.scalar_type(U8) if shape is None else builder.tensor_type(shape, U8)


def _bitcast(value: Value, kind: Value) -> Value:
    """Bitcast a value. A number or a splat takes `arith.bitcast`, which folds."""
    if not hasattr(kind, "shape") or is_splat(value):
        return builder.value("arith.bitcast", [value], kind)
    value.context.get_dialect_descriptor("flow")
    sizes = dynamic_sizes(Tensor.of(value, E4M3).shape)
    return builder.op("flow.tensor.bitcast", [[value], sizes, sizes], [kind]).result
