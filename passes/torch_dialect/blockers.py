"""Finds every op that torch-mlir cannot lower. Its own passes stop at one, or blame a constant."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import Refusal, Refused
from ..ir import Block, Operation, builder
from ..ir.bindings import bindings, body, nested, producer, run_pipeline
from ..ir.torch_values import TorchType, torch_name
from ..patterns.registry import find

_MAX_TRIALS = 500
_COPIED = ("torch.constant.", "torch.prim.ListConstruct", "torch.derefine")


@contextmanager
def naming_blockers(module: Operation) -> Iterator[None]:
    """If torch-mlir's passes fail in here, refuse the ops that are to blame."""
    try:
        yield
    except bindings(module).MLIRError:
        if found := blockers(module):
            raise Refused(found) from None
        raise


def blockers(module: Operation) -> list[Refusal]:
    """Return a refusal for each op that does not lower by itself. Call it after the patterns."""
    lowers: dict[str, bool] = {}
    found = []
    for operation in filter(_may_block, nested(module)):
        trial = _alone(operation)
        key = str(trial)
        if key not in lowers and len(lowers) < _MAX_TRIALS:
            lowers[key] = _lowers(trial)
        if not lowers.get(key, True):
            found.append(Refusal(operation.location, _why(torch_name(operation))))
    return found


def _why(name: str) -> str:
    short = name.removeprefix("torch.")
    backend = 'torch.compile(model, backend="torch_mlir_indexing")'
    cure = f"write a pattern for it, or leave it to PyTorch with {backend}"
    if find(name):
        return f"{short}: torch-mlir cannot lower this op with these operands"
    if short.startswith(("aten.", "prims.", "onnx.")):
        return f"{short}: torch-mlir cannot lower this op: {cure}"
    return f"{short} is a custom op: {cure}"


def _may_block(operation: Operation) -> bool:
    """Return whether to try this op. One that its pattern refused has a better message already."""
    if not operation.name.startswith(("torch.aten.", "torch.prims.", "torch.operator")):
        return False
    pattern = find(torch_name(operation))
    tensors = [TorchType.parse(r.type) for r in operation.results]
    gives_tensors = bool(tensors) and all(t and not t.is_mutable for t in tensors)
    is_testable = gives_tensors or operation.name == "torch.operator"
    return is_testable and (pattern is None or pattern.optional)


def _alone(operation: Operation) -> Operation:
    """Return a module whose one function holds a copy of the op, with its constants and lists."""
    with builder.working_on(operation):
        module = builder.ir().Module.create().operation
        with builder.ir().InsertionPoint(body(module)):
            trial = builder.op("func.func", [], [], {"sym_name": "trial"}, 1)
        with builder.region(trial) as block:
            results = _copy(operation, block).results
            builder.op("func.return", results)
        trial.attributes["function_type"] = builder.signature(block.arguments.types, results.types)
    return module


def _copy(operation: Operation, block: Block) -> Operation:
    """Copy an op into `block`, which gets an argument for each operand that is not copied too."""
    operands = [
        _copy(source, block).result
        if (source := producer(operand)) and source.name.startswith(_COPIED)
        else block.add_argument(operand.type, operation.location)
        for operand in operation.operands
    ]
    copy = operation.clone().operation
    for number, operand in enumerate(operands):
        copy.operands[number] = operand
    return copy


def _lowers(trial: Operation) -> bool:
    try:
        run_pipeline(trial, "builtin.module(torch-to-iree)")
    except bindings(trial).MLIRError:
        return False
    return True
