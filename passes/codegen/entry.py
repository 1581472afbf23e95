"""The entry points of a tuned function, and the status that carries a failed check to the host.

`f$queued(arguments..., halt, report, wait, signal)` queues the work. A failed check sets the device
buffer `halt`, which stops all later writes in place, and fills the host-visible buffer `report`.
`f(arguments...)` makes both buffers, waits, and fails with the check's message.
"""

from collections.abc import Sequence

from ..analysis.functions import STOCK_SUFFIX, symbol_name
from ..ir import Operation, Scalar, Tensor, Value, builder
from ..ir.bindings import body, operations, producer, users
from ..ir.control import require
from ..ir.dtypes import I32, I64, U32
from ..ir.scalar import constant, index_value
from ..ir.tensor import dynamic_sizes
from ..upstream.barriers import opaque

QUEUED_SUFFIX = "$queued"
STATUS_WORDS = 16
STATUS = Tensor(None, U32, (STATUS_WORDS,))  # The type of either buffer.
# Words of the report: the fault's number from 1, then two 64-bit numbers for its message.
FAULT_WORD, VALUE_WORD, LIMIT_WORD = 0, 2, 4

_VIEW = "!hal.buffer_view"
# From IREE's hal/buffer.h and hal/buffer_view.h.
_HOST_MEMORY = 0x56  # HOST_LOCAL | DEVICE_VISIBLE
_MAPPED_USAGE = 0x09000C03  # TRANSFER | DISPATCH_STORAGE | MAPPING
_INT32, _ROW_MAJOR = 0x10000020, 1


def import_tensor(view: Value, like: Tensor, wait: Value) -> Value:
    result = builder.tensor_type(like.shape, like.dtype)
    segments = [[view], dynamic_sizes(like.shape), [wait], []]
    encoding = {"target_encoding": builder.ir().TypeAttr.get(result)}
    return builder.op("hal.tensor.import", segments, [result], encoding).result


class Status:
    """The `halt` and `report` buffers, imported as tensors at some point of a function."""

    def __init__(self, halt: Value, report: Value, wait: Value) -> None:
        self._views, self._wait = (halt, report), wait
        self.halt, self.report = (import_tensor(view, STATUS, wait) for view in self._views)

    def imported_again(self) -> "Status":
        """Import the buffers anew, behind a barrier. IREE would merge equal imports, and clone."""
        halt, report = map(opaque, self._views)
        return Status(halt, report, self._wait)

    def erase(self) -> None:
        """Erase the imports of a status that was never used."""
        for value in (self.halt, self.report, *self._views):
            producer(value).erase()

    def awaited(self, latest: dict[Value, Value]) -> None:
        """Have the host wait for the kernels that used the status, and update `latest`."""
        device = builder.value("hal.devices.get", [index_value(0)], "!hal.device")
        fence = builder.value("hal.fence.create", [device], "!hal.fence", flags=0)
        tensors = [latest.get(value, value) for value in (self.halt, self.report)]
        latest[self.halt], latest[self.report] = _signalling(fence, tensors)
        builder.value("hal.fence.await", [constant(-1, I32).value, fence], "i32", flags=0)


def _signalling(fence: Value, tensors: Sequence[Value]) -> Sequence[Value]:
    """Signal the fence once these tensors are ready. Return them as they are afterwards."""
    return [*builder.op("hal.tensor.barrier", [*tensors, fence], [v.type for v in tensors]).results]


def add_status(function: Operation) -> Status:
    """Give the function its `halt` and `report` arguments."""
    block = body(function)
    *arguments, wait, signal = block.arguments
    view, fence = builder.type(_VIEW), wait.type
    halt, report, new_wait, new_signal = (
        block.add_argument(kind, function.location) for kind in (view, view, fence, fence)
    )
    for old, new in ((signal, new_signal), (wait, new_wait)):
        old.replace_all_uses_with(new)
        block.erase_argument(old.arg_number)
    results = function.attributes["function_type"].value.results
    changes = {
        "sym_name": symbol_name(function).removesuffix(STOCK_SUFFIX) + QUEUED_SUFFIX,
        "function_type": builder.signature(block.arguments.types, results),
        "iree.reflection": {"iree.abi.model": "coarse-fences"},  # IREE's tools then pass fences.
    }
    if "arg_attrs" in function.attributes:
        changes["arg_attrs"] = [*function.attributes["arg_attrs"]][: len(arguments)] + [{}] * 4
    builder.annotate(function, changes)
    with builder.before(operations(block)[0]):
        return Status(halt, report, new_wait)


def join_at_exit(function: Operation, tensors: Sequence[Value]) -> list[Value]:
    """Make the signal fence wait for these tensors too; returns them as they are afterwards."""
    signal = list(body(function).arguments)[-1]
    (old,) = users(signal)
    joined = [value for value in old.operands if value != signal]
    everything = list(dict.fromkeys([*joined, *tensors]))
    with builder.before(old):
        after = dict(zip(everything, _signalling(signal, everything)))
    for value, result in zip(joined, old.results):
        result.replace_all_uses_with(after[value])
    old.erase()
    return [after[tensor] for tensor in tensors]


def check_in_wrapper(wrapper: Operation, messages: Sequence[str]) -> None:
    """Make IREE's synchronous wrapper call the queued function, and fail if a check did."""
    steps = {operation.name: operation for operation in operations(body(wrapper))}
    call, device = steps["util.call"], steps["hal.devices.get"].result
    *arguments, wait, signal = call.operands
    callee = call.attributes["callee"].value.removesuffix(STOCK_SUFFIX) + QUEUED_SUFFIX
    with builder.before(call):
        # Host-visible memory serves for both: this entry point is for tools, not for speed.
        (_, halt), (report, report_view) = (_zeroed(device) for _ in range(2))
        operands = [*arguments, halt, report_view, wait, signal]
        symbol = builder.ir().FlatSymbolRefAttr.get(callee)
        queued = builder.op("util.call", operands, call.results.types, {"callee": symbol})
    builder.replace_op(call, *queued.results)
    with builder.before(steps["util.return"]):
        offset = index_value(FAULT_WORD * I32.bytes)
        loaded = Scalar.of("hal.buffer.load", [report, offset], I32)
        for number, message in enumerate(messages, 1):
            require(loaded.ne(number), message)


def _zeroed(device: Value) -> tuple[Value, Value]:
    length = index_value(STATUS_WORDS * I32.bytes)
    allocator = builder.value("hal.device.allocator", [device], "!hal.allocator")
    memory, usage = (constant(bits, I32).value for bits in (_HOST_MEMORY, _MAPPED_USAGE))
    operands = [allocator, constant(-1, I64).value, memory, usage, length]
    buffer = builder.value("hal.allocator.allocate", operands, "!hal.buffer")
    for word in range(STATUS_WORDS):
        builder.op("hal.buffer.store", [constant(0, I32).value, buffer, index_value(4 * word)])
    element, encoding = (constant(code, I32).value for code in (_INT32, _ROW_MAJOR))
    operands = [buffer, index_value(0), length, element, encoding, index_value(STATUS_WORDS)]
    return buffer, builder.value("hal.buffer_view.create", operands, _VIEW)
