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
from ..torch_dialect.prepare import public_functions
from ..upstream.f64_demotion import demote_f64_to_f32
from ..upstream.float8_as_bytes import float8_as_bytes
from ..upstream.folded_constants import hide_constants
from ..upstream.torch_input import convert_to_iree_input
from ..upstream.whole_slices import drop_clamps_at_zero, drop_whole_slices

_NOT_TUNED = "IREE's own, as its function is not an entry point"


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
        hide_constants(module)
    if demote_f64:  # IREE would do it later, under kernels that load 64 bits.
        demote_f64_to_f32(module)


def _untuned(module: Operation) -> list[Operation]:
    """Return the functions that get none of our kernels: private or multi-block ones."""
    public = [op for op in public_functions(module) if op.name == "func.func"]
    entries = [function for function in public if len(function.regions[0].blocks) == 1]
    kinds = ("func.func", "util.func", "util.initializer")
    return [op for op in operations(body(module)) if op.name in kinds and op not in entries]


def lower_untuned(module: Operation) -> None:
    """Lower the functions that get no kernels of ours to the portable form."""
    builder = Builder(module)
    for function in _untuned(module):
        found = [op for op in nested(function) if ops.is_a(op, ops.Op)]
        with editing_remarks(module) as remarks:
            for op in filter(None, (ops.read(builder, operation, ops.Op) for operation in found)):
                remarks.of(op.origin).kernels = [_NOT_TUNED]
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
    """Replace each `tensor.dim` of a `tmi` op's result. MLIR's passes cannot see through it."""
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
