"""Makes programs reuse memory: IREE's CPU and Vulkan queues allocate afresh above 64 MiB."""

from ..analysis.functions import symbols
from ..ir import Operation, builder
from ..ir.bindings import attributes, body, operations, ops_named, users
from ..ir.scalar import known_number

POOL_MODULE = "tmi"  # The runtime's module, from which a program imports its memory.
POOLED_BY_IREE = 64 << 20  # Bytes. IREE's queues allocate a larger buffer afresh.

_ALLOCA, _DEALLOCA = "stream.resource.alloca", "stream.resource.dealloca"
_POOLED = {"hal.fence.create": "fence", "hal.allocator.allocate": "allocate"}
# The imports are optional, so that IREE's own tools still run the program.
_DECLARATIONS = f"""
util.func private @{POOL_MODULE}.allocate(!hal.allocator, i64, i32, i32, i64) -> !hal.buffer
    attributes {{vm.fallback = @__allocate_afresh}}
util.func private @__allocate_afresh(
    %allocator: !hal.allocator, %affinity: i64, %memory: i32, %usage: i32, %bytes: i64
) -> !hal.buffer {{
  %size = arith.index_cast %bytes : i64 to index
  %buffer = hal.allocator.allocate<%allocator : !hal.allocator>
      affinity(%affinity) type(%memory) usage(%usage) : !hal.buffer{{%size}}
  util.return %buffer : !hal.buffer
}}
util.func private @{POOL_MODULE}.fence(!hal.device) -> !hal.fence
    attributes {{vm.fallback = @__fence_afresh}}
util.func private @__fence_afresh(%device: !hal.device) -> !hal.fence {{
  %fence = hal.fence.create device(%device : !hal.device) flags("None") : !hal.fence
  util.return %fence : !hal.fence
}}
"""


def pool_large_results(module: Operation) -> None:
    """Take buffers that may exceed IREE's pool from the device's caching allocator.

    A function without results keeps its scratch memory on the queue. Nobody waits for its calls,
    and each call that is queued would hold a buffer of its own.
    """
    for function in symbols(module, "util.func"):
        for alloca in ops_named(function, "hal.device.queue.alloca"):
            size, kind = known_number(alloca.operands[7]), function.attributes["function_type"]
            if kind.value.results and (size is None or size > POOLED_BY_IREE):
                _replace_alloca(alloca)


def _replace_alloca(alloca: Operation) -> None:
    device, affinity, _, _, _, memory, usage, size = alloca.operands
    with builder.before(alloca):
        allocator = builder.value("hal.device.allocator", [device], "!hal.allocator")
        operands = [allocator, affinity, memory, usage, size]
        buffer = builder.value("hal.allocator.allocate", operands, alloca.result.type)
    releases = [op for op in users(alloca.result) if op.name == "hal.device.queue.dealloca"]
    alloca.result.replace_all_uses_with(buffer)
    for operation in builder.visit([alloca, *releases]):  # Its fence must still be signalled.
        builder.op("hal.device.queue.barrier", operation.operands[:4], [], {"flags": 0})
        operation.erase()


def allocate_on_host(module: Operation) -> None:
    """Allocate on the host and not on the queue, and let reference counts free the buffers.

    Each allocation and release on the queue is a submission, with a semaphore made for it.
    """
    for operation in builder.visit(ops_named(module, _ALLOCA, _DEALLOCA)):
        *memory, ready = operation.results
        size, earlier = operation.operands[0], operation.operands[-1]
        named = {name: value for name, value in attributes(operation).items() if name == "affinity"}
        named["uninitialized"] = None
        buffers = [builder.value("stream.resource.alloc", [size], m.type, **named) for m in memory]
        if earlier.type != ready.type:
            earlier = builder.value("stream.timepoint.immediate", [], ready.type)
        builder.replace_op(operation, *buffers, earlier)


def use_runtime_pool(module: Operation) -> None:
    """Take all fences and buffers from the runtime's pool."""
    for function in symbols(module, "util.func"):
        for operation in builder.visit(ops_named(function, *_POOLED)):
            name, operands = _POOLED[operation.name], list(operation.operands)
            if name == "allocate":
                operands[-1] = builder.value("arith.index_castui", operands[-1:], "i64")
            callee = builder.ir().FlatSymbolRefAttr.get(f"{POOL_MODULE}.{name}")
            call = builder.value("util.call", operands, operation.result.type, callee=callee)
            builder.replace_op(operation, call)
    template = builder.ir().Module.parse(_DECLARATIONS, module.context)
    for function in operations(template.body):
        function.clone(builder.ir().InsertionPoint(body(module)))
