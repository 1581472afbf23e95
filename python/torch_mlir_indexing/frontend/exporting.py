"""Traces a function or a module with `torch.export`."""

import inspect
import io
import logging
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx.proxy import TracerBase

from ..errors import CompileError
from ..fx_nodes import placeholders
from ..runtime.devices.base import DeviceTensor
from ..torch_compat import UserError, combine_args, pytree, replaced, tree_map_with_path
from .graphs.aliasing import Aliases
from .graphs.stride_dependence import dependence_of
from .trace.python_state import noting_changes
from .trace.subscripts import Subscripts
from .trace.to_cpu import CpuCopies, OnCpu, home_of

OWNER = "root"  # The attribute under which a wrapper holds the user's module, as in turbine.

_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__))
)
_NOT_OF_INTEREST = (*_LIBRARIES, inspect.getfile(contextmanager), "<")
_ADVICE = 'torch.compile(model, backend="torch_mlir_indexing") leaves such code to PyTorch'
tracing_lock = threading.RLock()  # PyTorch's tracing state is global.


class _Wrapper(torch.nn.Module):
    def __init__(self, source: Callable[..., Any], changed: set[str], on_cpu: OnCpu) -> None:
        super().__init__()
        owner = getattr(source, "__self__", source)
        if isinstance(owner, torch.nn.Module):
            self.add_module(OWNER, owner)

        def forward(*args: Any, **kwargs: Any) -> Any:
            # The modes are entered in here, so that they see each call before export's own do.
            with noting_changes(source, changed), Subscripts(), on_cpu:
                return source(*args, **kwargs)

        # Export matches `dynamic_shapes` to the signature.
        function = source.forward if isinstance(source, torch.nn.Module) else source
        with suppress(ValueError):  # A built-in function has none.
            forward.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        self.forward = forward


def export(
    source: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    dynamic_shapes: Any,
    changed: set[str] | None = None,
) -> ExportedProgram:
    """Trace on contiguous tensors, and again if the examples' own strides turn out to matter.

    The names of the Python attributes that the source changes are added to `changed`.
    """
    copies = CpuCopies()
    on_cpu = OnCpu(copies, home_of((args, kwargs)))
    module = _Wrapper(source, set() if changed is None else changed, on_cpu)
    leaves, structure = pytree.tree_flatten((tuple(args), kwargs))
    tensors = {n: leaf for n, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)}
    strided = {n for n, x in tensors.items() if x.layout is torch.strided and not x.is_contiguous()}

    def trace(keeping_strides: set[int]) -> ExportedProgram:
        new = [_stand_in(leaf, number in keeping_strides) for number, leaf in enumerate(leaves)]
        examples = pytree.tree_unflatten(new, structure)
        if dynamic_shapes and isinstance(dynamic_shapes, dict | tuple | list):
            named = combine_args(module, *examples)
            if not isinstance(dynamic_shapes, dict):
                named = type(dynamic_shapes)(named.values())
            with suppress(UserError):  # Export itself says what is wrong with `dynamic_shapes`.
                tree_map_with_path(_enlarge, named, dynamic_shapes, tree_name="inputs")
        with _recording_user_frames(), torch.no_grad(), copies.swapped_into(module):
            return torch.export.export(
                module, *examples, dynamic_shapes=dynamic_shapes, strict=False
            )

    try:
        traced = trace(set())
    except (RuntimeError, ValueError):
        if not strided:
            raise
        return trace(strided)  # `x.t().view(-1)` needs a transposed `x`.
    matter = dependence_of(traced.graph, Aliases(traced.graph)).strides if strided else set()
    inputs = list(placeholders(traced, InputKind.USER_INPUT))
    needed = {number for number in strided if inputs[number] in matter}
    return trace(needed) if needed else traced


def _stand_in(value: Any, keeps_strides: bool) -> Any:
    """Return the CPU tensor that is traced in place of an example."""
    if keeps_strides:
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="cpu")
    if isinstance(value, torch.Tensor | DeviceTensor):
        return torch.empty(value.shape, dtype=value.dtype, device="cpu")
    return value


def _enlarge(_: Any, tensor: Any, dims: Any) -> None:
    """Grow each dynamic dimension to at least 2, since export would fix a size of 0 or 1."""
    if not isinstance(tensor, torch.Tensor) or not isinstance(dims, dict | tuple | list):
        return
    shape = list(tensor.shape)
    for place, dim in dims.items() if isinstance(dims, dict) else enumerate(dims):
        is_derived = hasattr(dim, "root")
        is_dynamic = isinstance(dim, Dim) or getattr(dim, "type", None) is Dim.DYNAMIC.type
        if is_dynamic and place in range(-len(shape), len(shape)):
            shape[place] = max(shape[place], dim.fn(2) if is_derived else 2)
    if shape != list(tensor.shape):
        tensor.resize_(shape)


@contextmanager
def quietly() -> Iterator[None]:
    """Hide PyTorch's logs and own warnings, and the whole graph that it prints after a failure."""
    printed, level = io.StringIO(), logging.root.manager.disable
    logging.disable(level if "TORCH_LOGS" in os.environ else logging.ERROR)
    try:
        with warnings.catch_warnings(), redirect_stderr(printed):
            warnings.simplefilter("ignore", FutureWarning)
            yield
    finally:
        logging.disable(level)
    print(printed.getvalue(), end="", file=sys.stderr)  # The trace worked, so the user printed it.


@contextmanager
def as_compile_error() -> Iterator[None]:
    """Turn any error into a `CompileError` at the innermost line that is the user's."""
    try:
        yield
    except CompileError:
        raise
    except Exception as error:
        frames = _users_frames(traceback.extract_tb(error.__traceback__))
        line = f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else ""
        raise CompileError(f"{line}{type(error).__name__}: {_shortened(error)}") from error


def _shortened(error: Exception) -> str:
    """Shorten one of PyTorch's own errors, which go on for pages. The user's stay whole."""
    if not type(error).__module__.startswith("torch."):
        return str(error)
    lines = str(error).strip().partition("\n\n")[0].splitlines()[:3]
    return "\n".join([*(line[:300] for line in lines), _ADVICE])


def _users_frames(frames: Sequence[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    return [frame for frame in frames if not frame.filename.startswith(_NOT_OF_INTEREST)]


@contextmanager
def _recording_user_frames() -> Iterator[None]:
    """Keep all of the user's frames. Export keeps only those of functions named `forward`."""

    def keep(_: Any, frames: traceback.StackSummary) -> traceback.StackSummary:
        ours = [n for n, frame in enumerate(frames) if frame.filename == __file__]
        start = ours[0] if ours else len(frames)
        return traceback.StackSummary.from_list(_users_frames(frames[start:]))

    with replaced(TracerBase, "_filter_traceback_frames", keep):
        yield
