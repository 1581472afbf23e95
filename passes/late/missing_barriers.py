"""Adds the barriers that IREE 3.14 leaves out of its own SPIR-V kernels.

Where it fuses two ops and spreads each over the threads in its own way, as in a softmax along a
middle dimension, one thread reads what another wrote with nothing in between. A barrier must be
reached by all threads, so an `if` around both ops is first cut in two.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..analysis.functions import kernels_in
from ..ir import Block, Operation, Value, builder
from ..ir.bindings import body, made_by, nested, operations, reachable

_IF, _LOOP = "spirv.mlir.selection", "spirv.mlir.loop"
_UNKNOWN = ("spirv.Variable", _IF, _LOOP)  # What these give is taken to differ among threads.
_SHARED = ("Workgroup", "StorageBuffer")
_SEMANTICS = "#spirv.memory_semantics<AcquireRelease|UniformMemory|WorkgroupMemory>"
_PER_THREAD = ("LocalInvocationId", "SubgroupId")


class _Access(NamedTuple):
    variable: str
    indices: tuple[Value, ...]  # Equal indices: a thread comes back to its own element.
    is_write: bool
    is_workgroup: bool


def add_missing_barriers(module: Operation) -> None:
    for function in kernels_in(module, "spirv.func", ours=False):
        inside = list(nested(function))
        if any(map(_is_thread_id, inside)) and not any("Barrier" in op.name for op in inside):
            _separate(body(function), function)


def _separate(block: Block, function: Operation) -> bool:
    """Add barriers to a block that all threads run. Return whether it now has one."""
    for operation in operations(block):
        if operation.name == _IF:
            _split_branch(operation)
        elif operation.name == _LOOP and (inner := _body(operation)) is not None:
            test = operations(operation.regions[0].blocks[1])[-1]
            if _varying(function).isdisjoint(test.operands[:1]) and _separate(inner, function):
                _barrier(operations(inner)[-1])  # The next round overwrites.
    starts = _stage_starts(operations(block))
    for start in starts:
        _barrier(start)
    return bool(starts)


def _split_branch(branch: Operation) -> None:
    """Make `if c: A; B` into `if c: A` and `if c: B`, wherever B must wait for A."""
    block = _body(branch)
    if block is None or len(branch.results):
        return
    for operation in operations(block):
        if operation.name == _IF:
            _split_branch(operation)
    steps = operations(block)
    starts = [steps.index(start) for start in _stage_starts(steps)]
    for start, stop in zip([0, *starts], [*starts, len(steps) - 1]) if starts else ():
        piece = branch.clone(builder.ir().InsertionPoint(branch)).operation
        for place, step in reversed(list(enumerate(operations(_body(piece))[:-1]))):
            is_done = place < start and any(access.is_write for access in _accesses(step))
            if place >= stop or is_done:
                assert not any(any(v.uses) for v in step.results), "a value crosses a barrier"
                step.erase()
    if starts:
        branch.erase()


def _body(construct: Operation) -> Block | None:
    """Return the body of an `if` with no `else`, or of a counted loop."""
    blocks = list(construct.regions[0].blocks)
    return blocks[-2] if len(blocks) == (3 if construct.name == _IF else 4) else None


def _stage_starts(steps: Iterable[Operation]) -> list[Operation]:
    """Return the ops that read what another thread may have written since the last such op."""
    starts: list[Operation] = []
    written: dict[_Access, bool] = {}  # Whether under a branch or in a loop.
    for step in steps:
        accesses, is_nested = _accesses(step), bool(len(step.regions))
        if any(
            read.variable == write.variable
            and read.indices != write.indices
            # Straight code on a buffer is one op, unrolled.
            and (write.is_workgroup or is_nested or was_nested)
            for read in accesses
            if not read.is_write
            for write, was_nested in written.items()
        ):
            starts.append(step)
            written = {}
        written |= {access: is_nested for access in accesses if access.is_write}
    return starts


def _accesses(operation: Operation) -> list[_Access]:
    found = []
    for step in (operation, *nested(operation)):
        if step.name in ("spirv.Load", "spirv.Store"):
            chain = made_by(step.operands[0], "spirv.AccessChain")
            variable = chain and made_by(chain.operands[0], "spirv.mlir.addressof")
            space = next((name for name in _SHARED if name in str(step.operands[0].type)), None)
            if variable and space:
                name, indices = variable.attributes["variable"].value, tuple(chain.operands)[1:]
                is_write = step.name == "spirv.Store"
                found.append(_Access(name, indices, is_write, space == "Workgroup"))
    return found


def _is_thread_id(operation: Operation) -> bool:
    is_address = operation.name == "spirv.mlir.addressof"
    return is_address and any(id in operation.attributes["variable"].value for id in _PER_THREAD)


def _varying(function: Operation) -> set[Value]:
    """Return the values that may differ from thread to thread."""

    def following(value: Value) -> Iterator[Value]:
        for use in value.uses:
            if use.owner.operation.name == "spirv.Branch":
                yield use.owner.operation.successors[0].arguments[use.operand_number]
            yield from use.owner.results

    sources = [op for op in nested(function) if _is_thread_id(op) or op.name in _UNKNOWN]
    return set(reachable((result for op in sources for result in op.results), following))


def _barrier(before: Operation) -> None:
    scope = builder.attribute("#spirv.scope<Workgroup>")
    memory = builder.attribute(_SEMANTICS)
    settings = {"execution_scope": scope, "memory_scope": scope, "memory_semantics": memory}
    with builder.before(before):
        builder.op("spirv.ControlBarrier", attributes=settings)
