"""Finding every op that torch-mlir cannot lower. Its own passes stop at the first."""

from collections.abc import Iterator

from iree.compiler import ir

from ..errors import TRY_TORCH_COMPILE
from ..passes.ir.bindings import Operation, Value, body, nested, producer, run_pipeline
from ..passes.ir.torch_values import TorchType, torch_name
from ..passes.patterns import PATTERNS
from .diagnostics import located

_MAX_TRIALS = 500
_COPIED = ("torch.constant.", "torch.prim.ListConstruct", "torch.derefine")


def other_blockers(module: Operation) -> list[str]:
    """Tries each kind of op that is not ours in a function of its own."""
    lowers: dict[str, bool] = {}
    found = []
    for operation in filter(_is_suspect, nested(module)):
        trial = _alone(operation)
        key = str(trial)
        if key not in lowers and len(lowers) < _MAX_TRIALS:
            lowers[key] = _lowers(trial)
        if not lowers.get(key, True):
            name = torch_name(operation).removeprefix("torch.")
            message = f"{name}: torch-mlir cannot lower this op, which is not an indexing op"
            if not name.startswith(("aten.", "prims.")):
                message = f"{name} is a custom op: {TRY_TORCH_COMPILE}"
            found.append(located(operation.location, message))
    return found


def _is_suspect(operation: Operation) -> bool:
    if not operation.name.startswith(("torch.aten.", "torch.prims.", "torch.operator")):
        return False
    pattern = PATTERNS.get(torch_name(operation))
    if operation.name == "torch.operator":
        return pattern is None or pattern.optional
    tensors = [TorchType.parse(result.type) for result in operation.results]
    gives_tensors = bool(tensors) and all(t and not t.is_mutable for t in tensors)
    return gives_tensors and (pattern is None or pattern.optional)


def _alone(operation: Operation) -> Operation:
    with operation.context, ir.Location.unknown():
        module = ir.Module.create().operation
        inputs = list(dict.fromkeys(_inputs(operation)))
        types = [value.type for value in inputs]
        kind = ir.FunctionType.get(types, [result.type for result in operation.results])
        attributes = {
            "sym_name": ir.StringAttr.get("trial"),
            "function_type": ir.TypeAttr.get(kind),
        }
        place = ir.InsertionPoint(body(module))
        function = ir.Operation.create("func.func", attributes=attributes, regions=1, ip=place)
        block = function.regions[0].blocks.append(*types)
        with ir.InsertionPoint(block):
            copy = _copy(operation, dict(zip(inputs, block.arguments)))
            ir.Operation.create("func.return", operands=list(copy.results))
    return module


def _inputs(operation: Operation) -> Iterator[Value]:
    for operand in operation.operands:
        source = producer(operand)
        if source and source.name.startswith(_COPIED):
            yield from _inputs(source)
        else:
            yield operand


def _copy(operation: Operation, known: dict[Value, Value]) -> Operation:
    operands = [known.get(v) or _copy(producer(v), known).result for v in operation.operands]
    copy = operation.clone().operation
    for number, operand in enumerate(operands):
        copy.operands[number] = operand
    return copy


def _lowers(trial: Operation) -> bool:
    try:
        run_pipeline(trial, "builtin.module(torch-to-iree)")
    except ir.MLIRError:
        return False
    return True
