"""Runs the whole front end, from a Python source to its IR, signatures and state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch.export import ExportedProgram

from ..manifest import Signature
from ..torch_compat import pytree
from ..versions import warn_if_untested
from .exporting import OWNER, as_compile_error, export, quietly, tracing_lock
from .functionalizing import functional
from .importing import Importer
from .signature import shapes
from .signature.boundary import boundary_of
from .signature.state import State
from .signature.view_bases import take_bases
from .trace.python_state import warn_of
from .trace.to_cpu import CpuCopies, cpu_by_default, program_on_cpu
from .trace.torch_faults import tracing_as_newer_torch


@dataclass
class Translation:
    ir: bytes
    functions: dict[str, Signature]
    state: State
    sizes_are_narrow: bool


def translate(
    source: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    dynamic_shapes: Any,
    with_bases: bool = False,
) -> Translation:
    """`with_bases` adds a second form of each function that has a strided or unaligned example."""
    warn_if_untested("torch", "torch-mlir", "iree-base-compiler", "iree-base-runtime")
    importer, state, functions, is_narrow = Importer(), State(), {}, True
    is_wrapped = not isinstance(source, ExportedProgram)
    changed: set[str] = set()
    copies = CpuCopies()
    with tracing_lock, as_compile_error(), quietly(), cpu_by_default(), tracing_as_newer_torch():
        if (programs := exported_programs(source)) is None:
            programs = {"main": export(source, args, kwargs, dynamic_shapes, changed)}
        for name, exported in programs.items():
            traced = program_on_cpu(exported, copies)
            program, held = functional(traced)
            boundary = boundary_of(traced, program, name, held, state, f"{OWNER}." * is_wrapped)
            importer.add(program.graph_module, boundary)
            functions[name] = boundary.signature
            examples = pytree.tree_leaves(
                (args, kwargs) if args or kwargs else exported.example_inputs
            )
            if with_bases and (on_bases := take_bases(program.graph, boundary, examples)):
                importer.add(program.graph_module, on_bases)
            is_narrow = is_narrow and shapes.is_narrow(program.graph)
    state.check_apart()
    warn_of(changed)
    return Translation(importer.bytecode(), functions, state, is_narrow)


def is_builder(source: Any) -> bool:
    """Whether it is turbine's `FxPrograms`, which is not imported unless the user has done so."""
    return any(kind.__name__ == "FxPrograms" for kind in type(source).__mro__)


def exported_programs(source: Any) -> dict[str, ExportedProgram] | None:
    """Return the programs of a source that is exported already, by name."""
    if is_builder(source):
        return {name: entry.target for name, entry in source.programs.items()}
    if isinstance(source, ExportedProgram):
        return {"main": source}
    return source if isinstance(source, dict) else None
