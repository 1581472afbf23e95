"""The pass `torch-indexing-to-tmi`: applies the patterns."""

import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..dialect.ops import Origin
from ..dialect.remarks import Remark, Remarks, editing_remarks
from ..emit.emitter import Emitter
from ..errors import Declined, Refusal, WrongResult, source_line
from ..ir import Operation, Tensor, Value, builder, torch_values
from ..ir.bindings import Type, bindings, is_unused, made_by, nested, operations, ops_named, users
from ..ir.torch_values import OVERWRITE, READ, TorchType, torch_name
from ..options import Options
from ..plan import show
from ..upstream.imported_ops import drop_wrong_bounds, repair_compress
from .loading import describe, failing_line
from .operands import is_used, read_arguments, results_of, written_operands
from .registry import PATTERNS, Pattern, find, load_installed

# These ops are erased once they are unused, since they would only clutter the output.
_SCAFFOLDING = ("torch.prim.ListConstruct", "torch.derefine", "tensor.dim", "arith.constant")


def torch_to_tmi(root: Operation, options: Options) -> list[Refusal]:
    """Rewrite every op inside `root` that has a pattern, or only those that the options list."""
    load_installed()
    known = [each.name for each in PATTERNS.values()]
    for listed in options.ops:
        if not any(replace(options, ops=(listed,)).covers(name) for name in known):
            raise Declined(f"there is no pattern for {listed!r}; --list-patterns names them all")
    repair_compress(root)
    drop_wrong_bounds(root)
    return apply_patterns(root, options, lambda pattern, name: options.covers(name))


def apply_patterns(
    root: Operation, options: Options, is_wanted: Callable[[Pattern, str], bool]
) -> list[Refusal]:
    rewrite = bindings(root, "rewrite")
    refusals: list[Refusal] = []
    overwritten: list[Value] = []
    unpacked: list[Operation] = []  # The driver lets a pattern erase no op but its own.
    interrupts: list[BaseException] = []

    def match_and_rewrite(view: Any, rewriter: Any) -> bool:
        """Apply the op's pattern. Return True if it was left alone, as the bindings expect."""
        operation = view.operation
        pattern = find(torch_name(operation))
        if pattern is None or interrupts or not is_wanted(pattern, torch_name(operation)):
            return True
        name = re.sub(r"^(aten|prims|onnx)::|\..*", "", pattern.name)
        origin = Origin(name) if pattern.is_repair else _remark_on(operation, name, remarks)
        try:
            overwritten.extend(_emit_or_undo(pattern, Emitter(options, origin), operation))
        except Exception as error:
            if reason := _reason(pattern, error):
                refusals.append(Refusal(operation.location, f"{name}: {reason}"))
            elif origin.remark is not None:
                remarks.pop()
            return True
        except BaseException as interrupt:  # It cannot cross the driver, which is C++.
            interrupts.append(interrupt)
            return True
        if not is_unused(operation):
            unpacked.append(operation)
            return True
        rewriter.erase_op(operation)
        return False

    with editing_remarks(root) as remarks:
        builder.load_dialects()
        patterns = rewrite.RewritePatternSet()
        for name in {op.name for op in nested(root) if find(torch_name(op))}:
            patterns.add(name, match_and_rewrite)
        rewrite.walk_and_apply_patterns(root, patterns.freeze())
        if interrupts:
            raise interrupts[0]
        for operation in unpacked:
            next(iter(operation.result.uses)).owner.erase()
            operation.erase()
        for leftover in filter(is_unused, reversed(ops_named(root, *_SCAFFOLDING))):
            leftover.erase()
        for mutable in set(overwritten):
            _forward_contents(mutable)
    return refusals


def _reason(pattern: Pattern, error: Exception) -> str:
    """Return why the op is refused; "" if it is left to torch-mlir."""
    if isinstance(error, WrongResult) and pattern.is_users:
        return f"the pattern at {pattern.place} is wrong: {error}"
    if isinstance(error, Declined):
        return "" if pattern.optional else str(error)
    line = failing_line(error, inspect.unwrap(pattern.function).__code__.co_filename)
    return f"the pattern failed at {line or f'{pattern.place}: '}{describe(error)}"


def _remark_on(operation: Operation, name: str, remarks: Remarks) -> Origin:
    lists = [(value, made_by(value, "torch.prim.ListConstruct")) for value in operation.operands]
    values = [x for v, is_list in lists for x in (torch_values.items(v) if is_list else [v])]
    types = [TorchType.parse(value.type) for value in values]
    shapes = ", ".join(f"{found.element}{show(found.shape)}" for found in types if found)
    return remarks.add(Remark(name, source_line(operation.location), shapes))


def _emit_or_undo(pattern: Pattern, emitter: Emitter, operation: Operation) -> list[Value]:
    """Replace the op's results with the pattern's. Return the mutable tensors that it writes."""
    with builder.before(operation):
        draft = builder.op("tmi.draft", regions=1)  # It holds the new ops until all has gone well.
        try:
            with builder.region(draft) as block:
                results, written = _emit(pattern, emitter, operation)
            for new in operations(block) if pattern.is_users else ():
                new.verify()
            for new in operations(block):
                new.move_before(operation)
        finally:
            draft.erase()
        for old in filter(torch_values.is_none, operation.results):
            results[old] = builder.value("torch.constant.none", [], old.type)
    for old, new in results.items():
        old.replace_all_uses_with(new)
    return written


def _emit(
    pattern: Pattern, emitter: Emitter, operation: Operation
) -> tuple[dict[Value, Value], list[Value]]:
    """Run a pattern, which gives the op's results and then the new contents of what it writes.

    An importer makes those contents results too, unless the tensors are mutable.
    """
    olds = results_of(operation)
    given = pattern.function(emitter, **read_arguments(pattern.parameters, operation))
    tensors: list[Any] = list(given) if isinstance(given, tuple | list) else [given]
    if pattern.in_place:
        target = torch_values.plain(operation.operands[0])
        if not TorchType.of(target).is_mutable:
            raise Declined(f"cannot write in place to the value tensor {target.type}")
        written = [target]
        results = {old: torch_values.cast(target, old.type) for old in olds}
        olds = []
    else:
        operands, results = written_operands(pattern.parameters, operation), {}
        written = [operand for operand in operands if TorchType.of(operand).is_mutable]
    is_too_many = len(tensors) > len(olds) + len(written) and pattern.is_users
    needed = [is_used(old) or len(tensors) == 1 for old in olds] + [True] * len(written)
    tensors += [None] * (len(needed) - len(tensors))
    if is_too_many or not all(isinstance(t, Tensor) for t, n in zip(tensors, needed) if n):
        kinds = ", ".join(type(tensor).__name__ for tensor in tensors)
        raise WrongResult(f"the op takes {len(needed)} Tensor from its pattern, not ({kinds})")
    for old, tensor, is_needed in zip(olds, tensors, needed):
        if tensor and is_needed:
            results[old] = _as_result(tensor, old.type)
    for target, tensor in zip(written, filter(None, tensors[len(olds) :])):
        builder.op(OVERWRITE, [torch_values.from_builtin(tensor, target.type), target])
    return results, written


def _as_result(tensor: Tensor, declared: Type) -> Value:
    result = torch_values.from_builtin(tensor, declared)
    if str(declared).startswith("!torch.tensor"):
        mutable = replace(TorchType.of(result), is_mutable=True).build()
        result = builder.value("torch.copy.to_tensor", [result], mutable)
    return torch_values.cast(result, declared)


def _forward_contents(mutable: Value) -> None:
    """Leave one read and one overwrite. IREE would give every read the contents on entry."""
    accesses = users(mutable)
    if any(op.name not in (READ, OVERWRITE) or op.block != accesses[0].block for op in accesses):
        return
    contents = last_overwrite = None
    for access in [op for op in operations(accesses[0].block) if op in set(accesses)]:
        if access.name == OVERWRITE:
            if last_overwrite is not None:
                last_overwrite.erase()
            contents, last_overwrite = access.operands[0], access
        elif contents is None:
            contents = access.result
        else:
            builder.replace_op(access, contents)
