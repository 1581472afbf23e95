"""The pass `torch-indexing-to-tmi`: applies the patterns."""

from dataclasses import replace
from typing import Any

from ..dialect.ops import Origin
from ..dialect.remarks import Remark, Remarks, remarking
from ..emit.emitter import Emitter
from ..errors import Declined, Refusal
from ..ir import torch_values
from ..ir.bindings import Operation, Type, Value, bindings, is_unused, made_by, source_line
from ..ir.builder import Builder
from ..ir.cleanup import load_dialects
from ..ir.tensor import Tensor
from ..mutation import forward_contents, overwrite
from ..options import Options
from ..plan import show
from ..upstream.onnx_compress import repair_compress
from .registry import PATTERNS, Pattern

# Left behind unused, these would only clutter the output.
_SCAFFOLDING = ("torch.prim.ListConstruct", "torch.derefine", "tensor.dim", "arith.constant")


def short_name(operation: Operation) -> str:
    return torch_values.torch_name(operation).split(".")[2]


def torch_to_tmi(root: Operation, options: Options) -> list[Refusal]:
    """Rewrite every indexing op inside `root`, in place."""
    builder = Builder(root)
    rewrite = bindings(root, "rewrite")
    refusals: list[Refusal] = []
    overwritten: list[Value] = []
    crashes: list[BaseException] = []

    def match_and_rewrite(view: Any, rewriter: Any) -> bool:
        """Gives True if the op was left alone, as the bindings expect."""
        operation = view.operation
        pattern = PATTERNS.get(torch_values.torch_name(operation))
        if pattern is None or not operation.results or crashes:
            return True
        name = short_name(operation)
        origin = Origin(name) if pattern.optional else _remark_on(operation, name, remarks)
        emitter = Emitter(builder, options, origin)
        try:
            results = _emit_or_undo(pattern, emitter, operation)
        except Declined as reason:
            if not pattern.optional:
                refusals.append(Refusal(operation.location, f"{name}: {reason}"))
            return True
        except BaseException as error:  # It cannot cross the driver, which is C++.
            crashes.append(error)
            return True
        if pattern.in_place:
            overwritten.append(torch_values.plain(operation.operands[0]))
        scaffolding = [made_by(operand, *_SCAFFOLDING) for operand in operation.operands]
        for old, new in zip(operation.results, results):
            if new is not None:
                old.replace_all_uses_with(new)
        rewriter.erase_op(operation)
        for leftover in set(filter(None, scaffolding)):
            if is_unused(leftover):
                rewriter.erase_op(leftover)
        return False

    with root.context, remarking(root) as remarks:
        load_dialects(builder)
        repair_compress(root)
        patterns = rewrite.RewritePatternSet()
        for name in ["torch.operator", *filter(root.context.is_registered_operation, PATTERNS)]:
            patterns.add(name, match_and_rewrite)
        rewrite.walk_and_apply_patterns(root, patterns.freeze())
        if crashes:
            raise crashes[0]
        for mutable in set(overwritten):
            forward_contents(mutable)
    return refusals


def _remark_on(operation: Operation, name: str, remarks: Remarks) -> Origin:
    listed = [
        torch_values.items(value) if made_by(value, "torch.prim.ListConstruct") else [value]
        for value in operation.operands
    ]
    types = [torch_values.TorchType.parse(value.type) for values in listed for value in values]
    shapes = ", ".join(f"{found.element}{show(found.shape)}" for found in types if found)
    return remarks.add(Remark(name, source_line(operation.location), shapes))


def _emit_or_undo(pattern: Pattern, emitter: Emitter, operation: Operation) -> list[Value | None]:
    builder = emitter.builder
    with builder.before(operation), builder.recording() as emitted:
        try:
            tensors = pattern.emit(emitter, operation)
            results = [
                _as_result(pattern, operation, tensor, old.type)
                if tensor and (len(tensors) == 1 or any(old.uses))
                else None
                for tensor, old in zip(tensors, operation.results)
            ]
        except Declined:
            for new in reversed(emitted):
                new.erase()
            raise
    for new in reversed(emitted):
        if new.name in _SCAFFOLDING and is_unused(new):
            new.erase()
    return results


def _as_result(pattern: Pattern, operation: Operation, tensor: Tensor, declared: Type) -> Value:
    builder = tensor.builder
    if pattern.in_place:
        result = torch_values.plain(operation.operands[0])
        if not torch_values.TorchType.of(result).is_mutable:
            raise Declined(f"cannot write in place to the value tensor {result.type}")
        overwrite(builder, result, torch_values.from_builtin(tensor, result.type))
    else:
        result = torch_values.from_builtin(tensor, declared)
        if str(declared).startswith("!torch.tensor"):
            mutable = replace(torch_values.TorchType.of(result), is_mutable=True).build(builder)
            result = builder.value("torch.copy.to_tensor", [result], mutable)
    if result.type == declared:
        return result
    return builder.value("torch.tensor_static_info_cast", [result], declared)
