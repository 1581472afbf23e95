"""Reads the shaders of a module that IREE has compiled for Metal as far as its `hal` phase."""

from collections.abc import Iterator
from dataclasses import dataclass

from iree.compiler import ir

from ..flatbuffer import root_table
from ..passes.ir.bindings import ops_named

FORMAT = "metal-msl-fb"


@dataclass(frozen=True)
class Shader:
    name: str  # The export's name, unique within its executable.
    executable: str
    entry_point: str  # The kernel function in `source`: `name`, respelled as an identifier.
    source: str  # Metal Shading Language.
    location: ir.Location
    threadgroup_size: tuple[int, int, int]
    binding_count: int
    constant_count: int


def read_shaders(module: ir.Operation) -> list[Shader]:
    """Return every kernel of the module, in the order of its executables."""
    return [shader for binary in metal_binaries(module) for shader in _read_binary(binary)]


def metal_binaries(module: ir.Operation) -> list[ir.Operation]:
    """Find the `hal.executable.binary` ops that hold Metal shaders."""
    binaries = ops_named(module, "hal.executable.binary")
    return [op for op in binaries if op.attributes["format"].value == FORMAT]


def _read_binary(binary: ir.Operation) -> Iterator[Shader]:
    root = root_table(binary)  # Fields are numbered as in IREE's schemas/metal_executable_def.fbs.
    libraries = root.tables(1)
    for pipeline in root.tables(0):
        library = libraries[pipeline.number(0)]
        if not library.field(0):
            raise ValueError(
                f"{pipeline.text(8)} holds no shader text: "
                "compile with --iree-metal-compile-to-metallib=false"
            )
        yield Shader(
            name=pipeline.text(8),
            executable=binary.parent.attributes["sym_name"].value,
            entry_point=pipeline.text(1),
            source=library.table(0).text(1),
            location=binary.parent.location,
            threadgroup_size=pipeline.triple(3),
            binding_count=pipeline.length(6),
            constant_count=pipeline.number(5),
        )
