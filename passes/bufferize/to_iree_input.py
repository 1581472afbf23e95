"""The pass `tmi-to-iree-input`: lowers all but the `tmi` ops, and resolves their dynamic sizes."""

from ..analysis.functions import entry_points, public_functions, symbols
from ..analysis.views import size_of
from ..dialect import ops
from ..dialect.remarks import editing_remarks
from ..ir import Operation, builder, torch_values
from ..ir.bindings import nested, ops_named, producer
from ..ir.scalar import index_value, known_number
from ..options import Options
from ..portable.raising import raise_portable
from ..portable.tmi_to_portable import tmi_to_portable
from ..torch_dialect.blockers import naming_blockers
from ..upstream.barriers import hide_constants
from ..upstream.f64_demotion import demote_f64_to_f32
from ..upstream.float8_as_bytes import float8_as_bytes
from ..upstream.torch_input import convert_to_iree_input
from ..upstream.whole_slices import drop_clamps_at_zero, drop_whole_slices

_NOT_TUNED = "IREE's own, as its function is not an entry point"


def to_iree_input(module: Operation, options: Options, *, demote_f64: bool) -> None:
    builder.load_dialects()
    if options.fresh_results:
        _mark_results(module)
    _lower_untuned(module)
    drop_whole_slices(module)
    to_plain_iree_input(module, demote_f64=demote_f64)
    for _, function in entry_points(module).values():
        raise_portable(function, options)  # Stock's own lowerings make scatters too.
    _resolve_sizes(module)


def to_plain_iree_input(module: Operation, *, demote_f64: bool) -> None:
    with naming_blockers(module):
        convert_to_iree_input(module)
    float8_as_bytes(module)
    hide_constants(module)
    if demote_f64:  # IREE would do it later, under kernels that load 64 bits.
        demote_f64_to_f32(module)


def _lower_untuned(module: Operation) -> None:
    """Lower private and multi-block functions, which get no kernels, to the portable form."""
    public = [op for op in public_functions(module) if op.name == "func.func"]
    entries = [function for function in public if len(function.regions[0].blocks) == 1]
    functions = symbols(module, "func.func", "util.func", "util.initializer")
    for function in [op for op in functions if op not in entries]:
        if found := [*filter(None, (ops.read(op, ops.Op) for op in nested(function)))]:
            with editing_remarks(module) as remarks:
                for op in found:
                    remarks.of(op.origin).kernels = [_NOT_TUNED]
            tmi_to_portable(function)


def _mark_results(module: Operation) -> None:
    for operation in builder.visit(ops_named(module, "func.return")):
        for number, value in enumerate(operation.operands):
            if torch_values.has_elements(value):
                tensor = torch_values.to_builtin(value)
                (marked,) = ops.place(ops.Result(ops.Origin(), tensor, pinned=True))
                operation.operands[number] = torch_values.from_builtin(marked, value.type)


def _resolve_sizes(module: Operation) -> None:
    """Replace each `tensor.dim` of a `tmi` op's result. MLIR's passes cannot see through it."""
    while True:
        builder.simplify(module)
        asked = ops_named(module, "tensor.dim")
        asked = [op for op in asked if ops.is_a(producer(op.operands[0]), ops.Op)]
        if not asked and not drop_clamps_at_zero(module):
            return
        for operation in builder.visit(asked):
            size = size_of(operation.operands[0], known_number(operation.operands[1]))
            builder.replace_op(operation, index_value(size))
