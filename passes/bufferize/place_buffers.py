"""The pass `tmi-place-buffers`: decides which buffer each write goes to."""

from ..analysis.functions import entry_points, inner_blocks
from ..analysis.views import Views
from ..codegen.entry import join_at_exit
from ..dialect.remarks import editing_remarks
from ..ir.bindings import Operation, Value, body, operations, users
from ..ir.builder import Builder
from ..ir.control import require
from ..ir.dtypes import BOOL
from ..ir.scalar import Scalar
from ..ir.tensor import dynamic_sizes
from .placement import Placement


def place_buffers(module: Operation) -> None:
    views = Views(Builder(module))
    with module.context, module.location, editing_remarks(module) as remarks:
        for _, function in entry_points(module).values():
            for block in inner_blocks(function):
                Placement(views, block, remarks).decide()
            written = Placement(views, body(function), remarks).decide()
            _keep_arguments_alive(views, function, written)


def _keep_arguments_alive(views: Views, function: Operation, written: dict[Value, Value]) -> None:
    """Use every argument at the function's exit, so that IREE does not reuse its buffer."""
    block = body(function)
    imports = [op.result for op in operations(block) if op.name == "hal.tensor.import"]
    overwritten = views.overwritten(block)
    untouched = [value for value in imports if value not in overwritten]
    final = join_at_exit(views.builder, function, [*written.values(), *untouched])
    for argument, contents in zip(written, final):
        _assert_in_place(views, function, argument, contents)


def _assert_in_place(views: Views, function: Operation, argument: Value, contents: Value) -> None:
    """Fail the call if IREE cloned a written argument. Otherwise the check folds away."""
    builder = views.builder
    with builder.before(operations(body(function))[-1]):
        imported = next(op for op in users(argument) if op.name == "hal.tensor.import")
        encoding = imported.attributes["target_encoding"]  # The check folds only with this one.
        operands = [contents, *dynamic_sizes(views.tensor(contents).shape)]
        view = builder.value("hal.tensor.export", operands, argument.type, source_encoding=encoding)
        buffers = [
            builder.value("hal.buffer_view.buffer", [value], builder.type("!hal.buffer"))
            for value in (argument, view)
        ]
        is_same = Scalar(builder, builder.value("util.cmp.eq", buffers, builder.type("i1")), BOOL)
        require(is_same, "internal error: a write in place went to a copy of the argument")
