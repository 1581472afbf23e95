"""The entry points of a tuned function, and the status that carries a failed check to the host.

`f$queued(arguments..., halt, report, wait, signal)` queues the work. A failed check sets the device
buffer `halt`, which stops all later writes in place, and fills the host-visible buffer `report`.
`f(arguments...)` makes both buffers, waits, and fails with the check's message.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..analysis.functions import STOCK_SUFFIX
from ..ir import builder
from ..ir.bindings import Operation, Value, body, operations, producer, users
from ..ir.cleanup import replace_op
from ..ir.control import require
from ..ir.dtypes import I32, I64, INDEX
from ..ir.scalar import Scalar, constant
from ..ir.tensor import Tensor, dynamic_sizes
from ..upstream.barriers import opaque

QUEUED_SUFFIX = "$queued"
STATUS_WORDS = 16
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
    return builder.segmented("hal.tensor.import", segments, [result], encoding).result


@dataclass(frozen=True)
class Status:
    """The `halt` and `report` buffers, as tensors at some point of a function."""

    halt: Tensor
    report: Tensor
    arguments: tuple[Value, Value, Value]  # The buffers' views, and the function's wait fence.

    @classmethod
    def imported(cls, halt: Value, report: Value, wait: Value) -> "Status":
        like = Tensor(None, I32, (STATUS_WORDS,))
        tensors = [like.with_value(import_tensor(v, like, wait)) for v in (halt, report)]
        return cls(tensors[0], tensors[1], (halt, report, wait))

    def imported_again(self) -> "Status":
        """Import the buffers anew, behind a barrier. IREE would merge equal imports, and clone."""
        (*views, wait) = self.arguments
        halt, report = (opaque(v) for v in views)
        return Status.imported(halt, report, wait)

    def erase(self) -> None:
        """Erase the imports of a status that was never used."""
        for value in (self.halt.value, self.report.value, *self.arguments[:2]):
            producer(value).erase()

    def following(self, latest: Mapping[Value, Value]) -> "Status":
        halt, report = (
            t.with_value(latest.get(t.value, t.value)) for t in (self.halt, self.report)
        )
        return replace(self, halt=halt, report=report)

    def awaited(self) -> "Status":
        """Have the host wait for the kernels that used the status so far."""
        tensors = [self.halt.value, self.report.value]
        first = constant(0, INDEX).value
        device = builder.value("hal.devices.get", [first], builder.type("!hal.device"))
        flags = builder.integer(0)
        fence = builder.value("hal.fence.create", [device], builder.type("!hal.fence"), flags=flags)
        barrier = builder.op("hal.tensor.barrier", [*tensors, fence], [v.type for v in tensors])
        forever = constant(-1, I32).value
        builder.value("hal.fence.await", [forever, fence], forever.type, flags=flags)
        return self.following(dict(zip(tensors, barrier.results)))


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
    signature = builder.ir().FunctionType.get(
        [argument.type for argument in block.arguments], results
    )
    function.attributes["function_type"] = builder.ir().TypeAttr.get(signature)
    if "arg_attrs" in function.attributes:
        kept = list(function.attributes["arg_attrs"])[: len(arguments)]
        function.attributes["arg_attrs"] = builder.to_attribute(
            kept + [builder.attribute("{}")] * 4
        )
    name = function.attributes["sym_name"].value.removesuffix(STOCK_SUFFIX) + QUEUED_SUFFIX
    function.attributes["sym_name"] = builder.to_attribute(name)
    # This has IREE's tools pass the two fences.
    function.attributes["iree.reflection"] = builder.attribute('{iree.abi.model = "coarse-fences"}')
    with builder.before(operations(block)[0]):
        return Status.imported(halt, report, new_wait)


def join_at_exit(function: Operation, tensors: Sequence[Value]) -> list[Value]:
    """Make the signal fence wait for these tensors too; returns them as they are afterwards."""
    signal = list(body(function).arguments)[-1]
    (old,) = users(signal)
    joined = [value for value in old.operands if value != signal]
    everything = list(dict.fromkeys([*joined, *tensors]))
    with builder.before(old):
        barrier = builder.op(
            "hal.tensor.barrier", [*everything, signal], [v.type for v in everything]
        )
    after = dict(zip(everything, barrier.results))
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
        queued = builder.op(
            "util.call",
            [*arguments, halt, report_view, wait, signal],
            [result.type for result in call.results],
            {"callee": builder.ir().FlatSymbolRefAttr.get(callee)},
        )
    replace_op(call, *queued.results)
    with builder.before(steps["util.return"]):
        offset = constant(FAULT_WORD * I32.bytes, INDEX).value
        loaded = builder.value("hal.buffer.load", [report, offset], builder.type("i32"))
        for number, message in enumerate(messages, 1):
            require(Scalar(loaded, I32).ne(number), message)


def _zeroed(device: Value) -> tuple[Value, Value]:
    def index(number: int) -> Value:
        return constant(number, INDEX).value

    length = index(STATUS_WORDS * I32.bytes)
    allocator = builder.value("hal.device.allocator", [device], builder.type("!hal.allocator"))
    memory, usage = (constant(bits, I32).value for bits in (_HOST_MEMORY, _MAPPED_USAGE))
    operands = [allocator, constant(-1, I64).value, memory, usage, length]
    buffer = builder.value("hal.allocator.allocate", operands, builder.type("!hal.buffer"))
    for word in range(STATUS_WORDS):
        builder.op("hal.buffer.store", [constant(0, I32).value, buffer, index(4 * word)])
    element, encoding = (constant(code, I32).value for code in (_INT32, _ROW_MAJOR))
    operands = [buffer, index(0), length, element, encoding, index(STATUS_WORDS)]
    return buffer, builder.value("hal.buffer_view.create", operands, builder.type(_VIEW))
