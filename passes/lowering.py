"""The pass `torch-lower-indexing`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from .cancel_masks import cancel_masks
from .emit.emitter import Emitter
from .errors import Declined
from .ir import torch_values as torch
from .ir.bindings import (
    Block,
    Location,
    Operation,
    Value,
    bindings,
    is_unused,
    made_by,
    nested,
    run_pipeline,
    source_line,
)
from .ir.builder import Builder
from .mutation import forward_contents, overwrite
from .options import Options
from .patterns import PATTERNS, Pattern
from .portable.lowering_ops import PortableEmitter
from .upstream.inlined_producers import keep_strided_reads_scalar
from .upstream.private_copies import copy_what_is_shared

# Makes the emitter for an op, given its short name.
EmitterFactory = Callable[[Builder, Operation, str], Emitter]

# Left behind unused, these would only clutter the output.
_SCAFFOLDING = ("torch.prim.ListConstruct", "torch.derefine", "tensor.dim", "arith.constant")


@dataclass(frozen=True)
class Refusal:
    """An op that was left as it was."""

    location: Location
    message: str

    def __str__(self) -> str:
        line = source_line(self.location)
        return f"{line}: {self.message}" if line else self.message


def short_name(operation: Operation) -> str:
    return torch.torch_name(operation).split(".")[2]


def run_pass(
    root: Operation,
    options: Options,
    make_emitter: EmitterFactory | None = None,
    builder: Builder | None = None,
) -> list[Refusal]:
    """Lower every indexing op inside `root`, in place."""
    builder = builder or Builder(root)
    rewrite = bindings(root, "rewrite")
    refusals: list[Refusal] = []
    overwritten: list[Value] = []
    changed_blocks: list[Block] = []
    crashes: list[BaseException] = []

    def match_and_rewrite(view: Any, rewriter: Any) -> bool:
        """Gives True if the op was left alone, as the bindings expect."""
        operation = view.operation
        pattern = PATTERNS.get(torch.torch_name(operation))
        if pattern is None or len(operation.results) != 1 or crashes:
            return True
        name = short_name(operation)
        emitter = (
            make_emitter(builder, operation, name)
            if make_emitter
            else PortableEmitter(builder, options, name)
        )
        try:
            result = _emit_or_undo(pattern, emitter, operation)
        except Declined as reason:
            if not pattern.optional:
                refusals.append(Refusal(operation.location, f"{name}: {reason}"))
            return True
        except BaseException as error:  # It cannot cross the driver, which is C++.
            crashes.append(error)
            return True
        if pattern.in_place:
            overwritten.append(torch.plain(operation.operands[0]))
        if operation.block not in changed_blocks:
            changed_blocks.append(operation.block)
        scaffolding = [made_by(operand, *_SCAFFOLDING) for operand in operation.operands]
        rewriter.replace_op(operation, [result])
        for leftover in set(filter(None, scaffolding)):
            if is_unused(leftover):
                rewriter.erase_op(leftover)
        return False

    with root.context:
        _load_dialects(builder)
        for operation in [op for op in nested(root) if op.name.startswith("torch.aten.")]:
            # Only ops before this one can be erased here.
            cancel_masks(builder, operation)
        patterns = rewrite.RewritePatternSet()
        for name in ["torch.operator", *filter(root.context.is_registered_operation, PATTERNS)]:
            patterns.add(name, match_and_rewrite)
        rewrite.walk_and_apply_patterns(root, patterns.freeze())
        if crashes:
            raise crashes[0]
        for mutable in set(overwritten):
            forward_contents(mutable)
        if make_emitter is None:
            for block in changed_blocks:
                copy_what_is_shared(builder, block)
                keep_strided_reads_scalar(builder, block)
    return refusals


def _emit_or_undo(pattern: Pattern, emitter: Emitter, operation: Operation) -> Value:
    builder = emitter.builder
    with builder.before(operation), builder.recording() as emitted:
        try:
            result = _emit(pattern, emitter, operation)
        except Declined:
            for new in reversed(emitted):
                new.erase()
            raise
    for new in reversed(emitted):
        if new.name in _SCAFFOLDING and is_unused(new):
            new.erase()
    return result


def _emit(pattern: Pattern, emitter: Emitter, operation: Operation) -> Value:
    builder, declared = emitter.builder, operation.result.type
    tensor = pattern.emit(emitter, operation)
    if pattern.in_place:
        result = torch.plain(operation.operands[0])
        if not torch.TorchType.of(result).is_mutable:
            raise Declined(f"cannot write in place to the value tensor {result.type}")
        overwrite(builder, result, torch.from_builtin(tensor, result.type))
    else:
        result = torch.from_builtin(tensor, declared)
        if str(declared).startswith("!torch.tensor"):
            mutable = replace(torch.TorchType.of(result), is_mutable=True).build(builder)
            result = builder.value("torch.copy.to_tensor", [result], mutable)
    if result.type == declared:
        return result
    return builder.value("torch.tensor_static_info_cast", [result], declared)


def _load_dialects(builder: Builder) -> None:
    """Only a pass that depends on `tm_tensor` and `torch_c` makes a context load them."""
    needed = ("tm_tensor.scatter", "torch_c.to_i64", "scf.if", "cf.assert", "complex.re")
    if not all(map(builder.context.is_registered_operation, needed)):
        stub = builder.ir.Module.parse("func.func @stub() { return }")
        passes = "convert-torch-to-tmtensor,convert-torch-to-linalg,convert-torch-to-scf"
        run_pipeline(stub.operation, f"builtin.module(func.func({passes}))")
