"""IREE's CPU and Vulkan queues pool only buffers up to 64 MiB, and allocate larger ones afresh."""

from iree.compiler import ir

from ..manifest import POOL_FUNCTION, POOL_MODULE, POOLED_BY_IREE
from ..passes.ir.bindings import Operation, Value, body, made_by, nested, operations, users
from ..passes.ir.builder import Builder

_ALLOCATE = f"{POOL_MODULE}.{POOL_FUNCTION}"
# The import is optional, so that IREE's own tools still run the program.
_DECLARATIONS = f"""
util.func private @{_ALLOCATE}(!hal.allocator, i64, i32, i32, i64) -> !hal.buffer
    attributes {{vm.fallback = @__allocate_afresh}}
util.func private @__allocate_afresh(
    %allocator: !hal.allocator, %affinity: i64, %memory: i32, %usage: i32, %bytes: i64
) -> !hal.buffer {{
  %size = arith.index_cast %bytes : i64 to index
  %buffer = hal.allocator.allocate<%allocator : !hal.allocator>
      affinity(%affinity) type(%memory) usage(%usage) : !hal.buffer{{%size}}
  util.return %buffer : !hal.buffer
}}
"""


def pool_large_results(module: Operation) -> None:
    """At the `hal` phase: take results that may be larger from the device's caching allocator."""
    builder = Builder(module)
    with module.context:
        for alloca in [op for op in nested(module) if op.name == "hal.device.queue.alloca"]:
            device, affinity, wait, signal, _, memory, usage, size = alloca.operands
            is_scratch = any(op.name == "hal.device.queue.dealloca" for op in users(alloca.result))
            if is_scratch or not _may_be_large(size):
                continue
            with builder.before(alloca):
                allocator = builder.value(
                    "hal.device.allocator", [device], builder.type("!hal.allocator")
                )
                operands = [allocator, affinity, memory, usage, size]
                buffer = builder.value("hal.allocator.allocate", operands, alloca.result.type)
                flags = {"flags": builder.integer(0)}
                builder.op("hal.device.queue.barrier", [device, affinity, wait, signal], [], flags)
            alloca.result.replace_all_uses_with(buffer)
            alloca.erase()


def ask_our_pool(module: Operation) -> None:
    """At the `hal` phase: take buffers that may be larger from `runtime.pool`."""
    allocations = [
        operation
        for function in operations(body(module))
        if function.name == "util.func"
        for operation in nested(function)
        if operation.name == "hal.allocator.allocate" and _may_be_large(operation.operands[-1])
    ]
    if not allocations:
        return
    builder = Builder(module)
    with module.context:
        template = ir.Module.parse(_DECLARATIONS)
        for function in operations(template.body):
            function.clone(ir.InsertionPoint(body(module)))
        callee = ir.FlatSymbolRefAttr.get(_ALLOCATE)
        for allocation in allocations:
            *settings, size = allocation.operands
            with builder.before(allocation):
                length = builder.value("arith.index_castui", [size], builder.type("i64"))
                kind = allocation.result.type
                buffer = builder.value("util.call", [*settings, length], kind, callee=callee)
            allocation.result.replace_all_uses_with(buffer)
            allocation.erase()


def _may_be_large(size: Value) -> bool:
    known = made_by(size, "arith.constant")
    return not known or known.attributes["value"].value > POOLED_BY_IREE
