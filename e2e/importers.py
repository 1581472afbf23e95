"""MLIR from the stock importers. They get nothing of ours but the public decomposition table."""

import copy
import io
import logging
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from typing import Any

import torch

import torch_mlir_indexing as tmi

IMPORTERS = ("turbine", "fx")


class NotImportable(Exception):
    """PyTorch's export or the importer fails, before any pass of ours runs."""


@dataclass
class Builder:
    """Turbine decomposes a program as it joins a builder, so the builder is made at the import."""

    make: Callable[[], Any]


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any) -> Any:
        result = self.function(*args)
        return () if result is None else result


@dataclass
class Imported:
    module: Any
    results: Any  # How the flat results nest, as a pytree's spec; None for a builder's functions.


def imported(
    source: Any, args: Sequence[Any], dynamic_shapes: Any, importers: Sequence[str] = IMPORTERS
) -> Imported:
    """By the first of the importers that can. `source` is a module, a function or a `Builder`."""
    from iree.turbine import aot
    from torch_mlir import fx

    if not isinstance(source, torch.nn.Module | Builder):
        source, dynamic_shapes = _Function(source), dynamic_shapes and (dynamic_shapes,)
    reasons = []
    for importer in importers:
        logging.disable(logging.CRITICAL)
        try:
            with tmi.exporting(), torch.no_grad(), redirect_stderr(io.StringIO()):
                if isinstance(source, Builder):
                    return Imported(aot.export(source.make()).mlir_module, None)
                given = copy.deepcopy(tuple(args))  # With their strides.
                if importer == "turbine":
                    builder = aot.FxProgramsBuilder(source)
                    builder.export_program(
                        lambda root, *given: root(*given),
                        args=given,
                        dynamic_shapes=dynamic_shapes and (dynamic_shapes,),
                        name="main",
                        strict=False,
                    )
                    program = builder.programs["main"].target
                    module = aot.export(_with_buffers(source, builder)).mlir_module
                else:
                    program = torch.export.export(source, given, dynamic_shapes=dynamic_shapes)
                    table = tmi.decomposition_table()
                    module = fx.export_and_import(
                        program, decomposition_table=table, experimental_support_mutation=True
                    )
            module.operation.verify()
            return Imported(module, program.call_spec.out_spec)
        except Exception as error:
            reasons.append(f"{importer}: {type(error).__name__}: {str(error)[:150]}")
        finally:
            logging.disable(logging.NOTSET)
    raise NotImportable(" ".join("; ".join(reasons).split()))


def _with_buffers(source: torch.nn.Module, builder: Any) -> Any:
    """Turbine lets a function write a buffer only if the buffer is a mutable global."""
    from iree.turbine import aot

    if not any(True for _ in source.buffers()):
        return builder

    class Compiled(aot.CompiledModule):
        buffers = aot.export_buffers(source, mutable=True)
        main = builder.programs["main"]

    return Compiled
