"""The step that is a pass of ours: bytecode in, bytecode out."""

import os
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from torch_mlir_indexing.files import clean_mlir, needs_text
from torch_mlir_indexing.named_passes import PASSES
from torch_mlir_indexing.opt.arguments import Flags
from torch_mlir_indexing.opt.diagnostics import Place, format_diagnostic
from torch_mlir_indexing.opt.dumps import Dumps
from torch_mlir_indexing.opt.isolation import isolated
from torch_mlir_indexing.opt.schedule import Lower
from torch_mlir_indexing.opt.streams import Report
from torch_mlir_indexing.passes.errors import Refusal
from torch_mlir_indexing.passes.ir.bindings import bindings, run_pipeline

_NOT_ISOLATED = "trying to schedule a pass on an operation not marked as 'IsolatedFromAbove'"


def run_lower(step: Lower, flags: Flags, source: str, result: Path, report: Report) -> bool:
    ir = import_module("iree.compiler.ir" if step.in_iree else "torch_mlir.ir")
    context = _context(ir)  # Made before the fork, so that all steps share its cost.

    def work() -> tuple[bool, list[str]]:
        log: list[str] = []
        module = ir.Module.parseFile(source, context)
        top = module.operation
        if getattr(top.location, "filename", None) == source:
            top = module.body.operations[0].operation  # --no-implicit-module: the parser added it.
        succeeded = _lower(step, top, flags, log.append)
        if succeeded:
            with result.open("wb") as file:
                top.write_bytecode(file)
            if needs_text(result.read_bytes()):
                result.write_bytes(top.get_asm(enable_debug_info=True, binary=True))
        return succeeded, log

    succeeded, log = isolated(work, step.name)
    report("".join(log))
    return succeeded


@cache
def _context(ir: Any) -> Any:
    context = ir.Context()
    context.enable_multithreading(False)  # Threads do not survive a fork.
    context.allow_unregistered_dialects = True  # The real tool has judged them already.
    if ir.__name__.startswith("torch_mlir"):
        import_module("torch_mlir._mlir_libs._torchMlir").register_dialect(context)
        # The bindings load torch-mlir's other dialects only as what a pass depends on.
        loaders = "builtin.module(func.func(convert-torch-to-tmtensor,convert-torch-to-stablehlo))"
        run_pipeline(ir.Module.parse("", context).operation, loaders)
    return context


def _lower(step: Lower, top: Any, flags: Flags, report: Report) -> bool:
    succeeded, outer = True, Dumps(flags, step.name, step.options, top, report)
    # A pass that consists of others is dumped as those too.
    inner = [Dumps(flags, name, step.options, top, report) for name in PASSES[step.name].steps]
    for operation in list(_anchored(top, step.anchors)):
        if operation != top and not _is_isolated(operation):
            report(_error(operation.location, f"'{operation.name}' op {_NOT_ISOLATED}"))
            return False
        outer.before(operation)
        refusals = [] if inner else _run(step.name, step, operation)
        for dumps in inner:
            if not refusals or PASSES[dumps.name].runs_after_refusal:
                dumps.before(operation)
                refusals += _run(dumps.name, step, operation)
                dumps.after(operation, failed=bool(refusals))
        for refusal in refusals:
            report(_error(refusal.location, refusal.message))
        outer.after(operation, failed=bool(refusals))
        succeeded = succeeded and not refusals
    return succeeded


def _run(name: str, step: Lower, operation: Any) -> list[Refusal]:
    ir = bindings(operation)
    if PASSES[name].needs_iree and operation.name != "builtin.module":
        return [Refusal(operation.location, f"{name} runs on a module, not on '{operation.name}'")]
    try:
        return PASSES[name].run(operation, step.options)
    except ir.MLIRError as error:  # From one of the stock passes that ours runs.
        found = error.error_diagnostics
        places = [ir.Location.from_attr(d.location.attr, d.location.context) for d in found]
        refusals = [Refusal(place, d.message) for place, d in zip(places, found)]
        return refusals or [Refusal(operation.location, error.message)]


def _is_isolated(operation: Any) -> bool:
    return bool(operation.has_trait(bindings(operation).IsIsolatedFromAboveTrait))


def _anchored(operation: Any, anchors: tuple[str, ...]) -> Iterator[Any]:
    """As in a pass manager, each anchor picks among direct children only."""
    if not anchors:
        yield operation
        return
    for region in operation.regions:
        for block in region.blocks:
            for child in (view.operation for view in block.operations):
                if child.name == anchors[0] or (anchors[0] == "any" and _is_isolated(child)):
                    yield from _anchored(child, anchors[1:])


def _error(location: Any, message: str) -> str:
    place = next(_places(location), None)
    if place is None and type(location).__name__ != "UnknownLoc":
        message = f"{location}: {message}"
    return format_diagnostic(place, "error", message, _content(place[0]) if place else b"")


def _places(location: Any) -> Iterator[Place]:
    """The file positions inside a location, innermost call first."""
    if hasattr(location, "filename"):
        yield location.filename, location.start_line, location.start_col
    elif hasattr(location, "child_loc"):
        yield from _places(location.child_loc)
    elif hasattr(location, "callee"):
        yield from _places(location.callee)
        yield from _places(location.caller)
    else:
        for part in getattr(location, "locations", ()):
            yield from _places(part)


@cache
def _content(path: str) -> bytes:
    try:
        return clean_mlir(Path(path).read_bytes()) if os.path.isfile(path) else b""
    except OSError:
        return b""
