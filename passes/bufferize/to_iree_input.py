"""The pass `tmi-to-iree-input`: lowers all but the `tmi` ops, and resolves their dynamic sizes."""

from ..analysis.functions import entry_points
from ..analysis.views import Views
from ..dialect import ops
from ..dialect.remarks import editing_remarks
from ..ir import torch_values
from ..ir.bindings import Operation, body, made_by, nested, operations, producer
from ..ir.builder import Builder
from ..ir.cleanup import load_dialects, simplify
from ..ir.dtypes import BY_TORCH_DIALECT, INDEX
from ..ir.scalar import as_scalar
from ..ir.torch_values import TorchType
from ..options import Options
from ..portable.raising import raise_portable
from ..portable.tmi_to_portable import tmi_to_portable
from ..torch_dialect.blockers import naming_blockers
from ..upstream.f64_demotion import demote_f64_to_f32
from ..upstream.float8_as_bytes import float8_as_bytes
from ..upstream.torch_input import convert_to_iree_input
from ..upstream.whole_slices import drop_clamps_at_zero, drop_whole_slices


def to_iree_input(module: Operation, options: Options, *, demote_f64: bool) -> None:
    builder = Builder(module)
    views = Views(builder)
    with module.context, module.location:
        load_dialects(builder)
        if options.fresh_results:
            _mark_results(builder, module)
        lower_untuned(module)
        to_plain_iree_input(module, demote_f64=demote_f64)
        for _, function in entry_points(module).values():
            raise_portable(function, options)  # Stock's own lowerings make scatters too.
        _resolve_sizes(views, module)
        drop_whole_slices(views, module, lambda: _resolve_sizes(views, module))


def to_plain_iree_input(module: Operation, *, demote_f64: bool) -> None:
    with naming_blockers(module):
        convert_to_iree_input(module)
    with module.context:
        float8_as_bytes(module)
    if demote_f64:  # IREE would do it later, under kernels that load 64 bits.
        demote_f64_to_f32(module)


def _untuned(module: Operation) -> list[Operation]:
    """The functions that get no kernels of ours: private ones, and those with several blocks."""
    return [
        function
        for function in operations(body(module))
        if function.name in ("func.func", "util.func", "util.initializer")
        and not (function.name == "func.func" and _is_plain_entry(function))
    ]


def _is_plain_entry(function: Operation) -> bool:
    marks = function.attributes
    is_public = "sym_visibility" not in marks or marks["sym_visibility"].value == "public"
    return is_public and len(function.regions[0].blocks) == 1


def lower_untuned(module: Operation) -> None:
    """Give those functions the portable form."""
    builder = Builder(module)
    for function in _untuned(module):
        found = [op for op in nested(function) if ops.is_a(op, ops.Op)]
        with editing_remarks(module) as remarks:
            for op in filter(None, (ops.read(builder, operation, ops.Op) for operation in found)):
                remarks.of(op.origin).kernels = [
                    "IREE's own, as its function is not an entry point"
                ]
        if found:
            tmi_to_portable(function)


def _mark_results(builder: Builder, module: Operation) -> None:
    for operation in [op for op in nested(module) if op.name == "func.return"]:
        with builder.before(operation):
            for number, value in enumerate(operation.operands):
                found = TorchType.parse(value.type)
                if found and found.element in BY_TORCH_DIALECT and 0 not in found.shape:
                    tensor = torch_values.to_builtin(builder, value)
                    (marked,) = ops.place(builder, ops.Result(ops.Origin(), tensor, pinned=True))
                    operation.operands[number] = torch_values.from_builtin(marked, value.type)


def _resolve_sizes(views: Views, module: Operation) -> None:
    """No pass of MLIR's can see through an op of ours to its result's sizes."""
    while True:
        simplify(module)
        asked = [op for op in nested(module) if op.name == "tensor.dim"]
        asked = [op for op in asked if ops.is_a(producer(op.operands[0]), ops.Op)]
        if not asked and not drop_clamps_at_zero(module):
            return
        for operation in asked:
            dim = made_by(operation.operands[1], "arith.constant").attributes["value"].value
            with views.builder.before(operation):
                size = as_scalar(views.builder, views.size(operation.operands[0], dim), INDEX)
            operation.result.replace_all_uses_with(size.value)
            operation.erase()
