"""From the torch dialect to IREE's input, with kernels of our own and writes in place."""

from ..analysis.views import Views
from ..bufferize.placement import Storage
from ..codegen.dispatching import serve_requests
from ..codegen.entry import STOCK_SUFFIX, add_status, check_in_wrapper, join_at_exit
from ..codegen.kernel import Catalog, Host
from ..codegen.machine import Machine
from ..emit.emitter import Emitter
from ..ir import torch_values as torch
from ..ir.bindings import (
    Operation,
    Value,
    body,
    made_by,
    nested,
    operations,
    run_pipeline,
    source_line,
)
from ..ir.builder import Builder
from ..ir.control import require
from ..ir.dtypes import BOOL, BY_TORCH_DIALECT, INDEX
from ..ir.scalar import Scalar, as_scalar
from ..ir.tensor import dynamic_sizes
from ..lowering import Refusal, run_pass
from ..options import Options
from ..patterns import PATTERNS
from ..plan import show
from ..portable.lowering_ops import PortableEmitter
from ..upstream.torch_input import convert_to_iree_input
from ..upstream.whole_slices import drop_clamps_at_zero, drop_whole_slices
from .emitter import KernelEmitter
from .requests import PLACEHOLDER, Requests, Result, Story

_SIMPLIFY = "resolve-shaped-type-result-dims,canonicalize,cse"
_DEMOTE_F64 = "iree-input-conversion-demote-f64-to-f32"
_DIALECTS = ("flow", "stream", "gpu", "memref", "vector", "math", "llvm", "iree_codegen", "hal")


class Tuner:
    """Call `lower`, and if nothing was refused, `finish`. The module is of IREE's bindings."""

    def __init__(
        self, module: Operation, options: Options, machine: Machine, fresh_results: bool = False
    ) -> None:
        """With `fresh_results`, no result shares a buffer with an argument or another result."""
        self._module, self._options, self._fresh_results = module, options, fresh_results
        self._builder = Builder(module)
        self._views = Views(Requests(self._builder))
        self._catalog = Catalog(module, machine)
        self._glue = Story("copy", "", "")
        self.stories: list[Story] = []
        # By function: the most elements that a kernel visits; None if that is not known.
        self.work: dict[str, int | None] = {}

    @property
    def faults(self) -> list[str]:
        """The message for each number that a failed check can report, from 1 on."""
        return [fault.pattern() for fault, _ in self._catalog.faults]

    def lower(self) -> list[Refusal]:
        self._module.context.allow_unregistered_dialects = True
        for dialect in _DIALECTS:
            self._module.context.get_dialect_descriptor(dialect)
        refusals = run_pass(self._module, self._options, self._emitter_for, self._builder)
        return refusals

    def finish(self, demote_f64: bool) -> None:
        with self._module.context, self._module.location:
            if self._fresh_results:
                self._mark_results()
            convert_to_iree_input(self._module)
            if demote_f64:  # IREE would do it later, under kernels that load 64 bits.
                run_pipeline(self._module, f"builtin.module({_DEMOTE_F64})")
            self._resolve_sizes()
            drop_whole_slices(self._views, self._module, self._resolve_sizes)
            functions = {
                op.attributes["sym_name"].value: op
                for op in operations(body(self._module))
                if op.name == "util.func"
            }
            tuned = [name for name in functions if name + STOCK_SUFFIX in functions]
            for name in tuned:
                self.work[name] = self._tune(functions[name + STOCK_SUFFIX])
            messages = [fault.fixed_message(limit) for fault, limit in self._catalog.faults]
            for name in tuned:
                check_in_wrapper(self._builder, functions[name], messages)
            run_pipeline(self._module, f"builtin.module({_SIMPLIFY})")

    def _emitter_for(self, builder: Builder, operation: Operation, name: str) -> Emitter:
        types = [torch.TorchType.parse(value.type) for value in _tensor_operands(operation)]
        shapes = ", ".join(f"{t.element}{show(t.shape)}" for t in types if t)
        story = Story(name, source_line(operation.location), shapes)
        if not PATTERNS[torch.torch_name(operation)].optional:
            self.stories.append(story)
        parent = operation.parent
        if parent.name != "func.func" or len(parent.regions[0].blocks) > 1:
            story.kernels.append("IREE's own, as it is inside a branch or a loop")
            return PortableEmitter(builder, self._options, name)
        return KernelEmitter(self._views.requests, self._options, story)

    def _mark_results(self) -> None:
        for operation in [op for op in nested(self._module) if op.name == "func.return"]:
            with self._builder.before(operation):
                for place, value in enumerate(operation.operands):
                    found = torch.TorchType.parse(value.type)
                    if found and found.element in BY_TORCH_DIALECT and 0 not in found.shape:
                        tensor = torch.to_builtin(self._builder, value)
                        (marked,) = self._views.requests.place(Result(self._glue, True, tensor))
                        operation.operands[place] = torch.from_builtin(marked, value.type)

    def _resolve_sizes(self) -> None:
        """No pass can see through a request to its result's sizes."""
        while True:
            run_pipeline(self._module, f"builtin.module({_SIMPLIFY})")
            asked = [op for op in nested(self._module) if op.name == "tensor.dim"]
            asked = [op for op in asked if made_by(op.operands[0], PLACEHOLDER)]
            if not asked and not drop_clamps_at_zero(self._module):
                return
            for operation in asked:
                dim = made_by(operation.operands[1], "arith.constant").attributes["value"].value
                with self._builder.before(operation):
                    size = self._views.size(operation.operands[0], dim)
                    operation.result.replace_all_uses_with(
                        as_scalar(self._builder, size, INDEX).value
                    )
                operation.erase()

    def _tune(self, function: Operation) -> int | None:
        builder, block = self._builder, body(function)
        halt, report = add_status(builder, function)
        storage = Storage(self._views, block, self._glue)
        written = storage.decide()
        # An argument that is alive to the end is one that IREE will not write in.
        imports = [op.result for op in operations(block) if op.name == "hal.tensor.import"]
        untouched = [
            v for v in imports if v not in {*storage.overwritten, halt.value, report.value}
        ]
        final = join_at_exit(builder, function, [*written.values(), *untouched])
        for argument, contents in zip(written, final):
            self._insist_in_place(function, argument, contents)
        host = Host(self._views, self._catalog, halt, report, storage.overwritten, self._glue)
        serve_requests(host, block, self._options.deterministic)
        join_at_exit(builder, function, [host.halt.value, host.report.value])
        is_all_ours = not any(
            op.name.startswith(("linalg", "iree_", "scf")) for op in operations(block)
        )
        known = [count for count in host.work if count is not None]
        return max(known, default=0) if is_all_ours and len(known) == len(host.work) else None

    def _insist_in_place(self, function: Operation, argument: Value, contents: Value) -> None:
        """Were IREE to clone an owned argument, the write would be lost. This check folds away."""
        builder, view = self._builder, argument.type
        with builder.before(operations(body(function))[-1]):
            tensor = self._views.tensor(contents)
            encoding = builder.ir.TypeAttr.get(contents.type)
            operands = [contents, *dynamic_sizes(tensor.shape)]
            exported = builder.value("hal.tensor.export", operands, view, source_encoding=encoding)
            buffers = [
                builder.value("hal.buffer_view.buffer", [v], builder.type("!hal.buffer"))
                for v in (argument, exported)
            ]
            is_same = Scalar(
                builder, builder.value("util.cmp.eq", buffers, builder.type("i1")), BOOL
            )
            require(is_same, "internal error: a write in place went to a copy of the argument")


def _tensor_operands(operation: Operation) -> list[Value]:
    listed = [
        torch.items(v) if made_by(v, "torch.prim.ListConstruct") else [v]
        for v in operation.operands
    ]
    return [value for values in listed for value in values]
