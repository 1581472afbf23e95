"""Parses the input, as text or bytecode of either wheel."""

from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from iree.compiler import ir

from ..files import BYTECODE_MAGIC
from ..passes.dialect.ops import OPS
from ..passes.errors import Declined
from ..passes.ir.bindings import Operation, bytecode_of, nested, new_context
from .diagnostics import as_compile_error


def read_module(data: bytes, name: str) -> Operation:
    context = ir.Context()
    context.allow_unregistered_dialects = True
    name = name.encode(errors="replace").decode()  # The bindings take only valid UTF-8.
    with as_compile_error(f"{name}: " if data.startswith(BYTECODE_MAGIC) else ""):
        try:
            module = parse(data, name, context)
        except ir.MLIRError:
            if (generic := _through_torch_mlir(data, name)) is None:
                raise
            module = parse(generic, name, context)
    for operation in nested(module):
        if not context.is_registered_operation(operation.name) and operation.name not in OPS:
            raise Declined(f"`{operation.name}` is not a known op", operation.location)
    return module


def parse(data: bytes, name: str, context: Any, bindings: Any = ir) -> Operation:
    if data.startswith(BYTECODE_MAGIC):
        # Bytecode is read in place, and needs the alignment that a file gives it.
        with NamedTemporaryFile() as file:
            Path(file.name).write_bytes(data)
            return bindings.Module.parseFile(file.name, context=context).operation
    text = data.decode(errors="replace")
    try:
        operation = bindings.Operation.parse(text, source_name=name, context=context).operation
        if operation.name == "builtin.module":
            return operation
    except bindings.MLIRError as error:
        if not any("top-level operation" in d.message for d in error.error_diagnostics):
            raise
    # This wraps bare functions in a module, but cannot name the file.
    module = bindings.Module.parse(text, context=context).operation
    for inner in (module, *nested(module)):
        if (old := inner.location).__class__ is bindings.FileLineColLoc and old.filename == "-":
            inner.location = bindings.Location.file(name, old.start_line, old.start_col, context)
    return module


def _through_torch_mlir(data: bytes, name: str) -> bytes | None:
    """Convert text to bytecode, in which the two wheels spell `tm_tensor` ops alike."""
    if b"tm_tensor" not in data:
        return None
    from torch_mlir import ir as other

    try:
        return bytecode_of(parse(data, name, new_context(other), other))
    except other.MLIRError:
        return None
