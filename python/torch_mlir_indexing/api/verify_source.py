"""`tmi.verify` makes a sequence of calls, compiled and eager side by side."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from ..errors import Mismatch
from ..frontend.translating import is_builder
from ..program import Program
from ..torch_compat import pytree
from .compile_source import compile


def verify(
    source: Any,
    calls: Sequence[Sequence[Any]],
    target: str | None = None,
    dynamic_shapes: Any = None,
    bounds: str = "error",
    deterministic: bool = False,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    tune: bool = True,
    flags: Sequence[str] = (),
) -> Program:
    """Raise `Mismatch` for the first result, argument or buffer that differs from eager.

    Each call is a tuple of arguments; for an `FxProgramsBuilder`, the program's name comes first.
    The source and the arguments are left as they were. Gives the program, in its initial state.
    """
    if not calls or not all(isinstance(call, tuple | list) for call in calls):
        raise TypeError("calls must be a list of tuples of arguments, with at least one")
    functions, owner = _eager(source)
    options = (target, dynamic_shapes, bounds, deterministic)
    program = compile(source, calls[0], *options, tune=tune, flags=flags)
    for number, call in enumerate(calls):
        name, args = (call[0], call[1:]) if is_builder(source) else ("main", call)
        ours, theirs = _copied(args), _copied(args)
        result, error = _attempt(program[name], ours)
        expected, eager_error = _attempt(functions[name], theirs)
        if (error is None) != (eager_error is None):
            failed, passed = ("the program", "eager") if error else ("eager", "the program")
            cause = error or eager_error
            message = f"call {number}: {failed} raised {cause!r}, and {passed} did not"
            raise Mismatch(message) from cause
        if error:  # Eager may have stopped half way through a write: nothing is left to compare.
            raise error
        pairs = {"result": (result, expected)}
        pairs |= {f"argument {n}": pair for n, pair in enumerate(zip(ours, theirs))}
        held = dict(owner.named_buffers()) if isinstance(owner, torch.nn.Module) else {}
        state = program.state()
        pairs |= {f"buffer `{key}`": (state[key], held[key]) for key in held if key in state}
        for what, pair in pairs.items():
            _compare(f"call {number}: {what}", *pair, rtol, atol)
    program.reset()
    return program


def _eager(source: Any) -> tuple[dict[str, Callable[..., Any]], Any]:
    """Return the source's functions on a copy of its state, and what holds the copy."""
    if is_builder(source):
        modules = copy.deepcopy({name: e.target.module() for name, e in source.programs.items()})
        return modules, next(
            (each.root for each in modules.values() if hasattr(each, "root")), None
        )
    if not isinstance(source, ExportedProgram) and not callable(source):
        raise TypeError("verify needs a source that PyTorch can run, and MLIR is not one")
    function = copy.deepcopy(source.module() if isinstance(source, ExportedProgram) else source)
    return {"main": function}, getattr(function, "__self__", function)


def _copied(args: Sequence[Any]) -> Any:
    """Copy the arguments, with their strides and with shared memory still shared."""
    return copy.deepcopy(pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, tuple(args)))


def _attempt(function: Callable[..., Any], args: Sequence[Any]) -> tuple[Any, Exception | None]:
    try:
        with torch.no_grad():
            return function(*args), None
    except (IndexError, RuntimeError) as error:
        if type(error) not in (IndexError, RuntimeError):
            raise  # Such as a missing device, which is no difference from eager.
        return None, error


def _compare(what: str, ours: Any, theirs: Any, rtol: float | None, atol: float | None) -> None:
    (leaves, structure), (expected, its_structure) = map(
        pytree.tree_flatten_with_path, (ours, theirs)
    )
    if structure != its_structure:
        raise Mismatch(f"{what} has the structure {structure}, and eager's has {its_structure}")
    if (rtol is None) != (atol is None):
        rtol, atol = rtol or 0.0, atol or 0.0
    for (path, leaf), (_, wanted) in zip(leaves, expected):
        place = f"{what}{pytree.keystr(path)} differs from eager"
        if isinstance(wanted, torch.Tensor | float):
            try:
                torch.testing.assert_close(
                    leaf, wanted, rtol=rtol, atol=atol, equal_nan=True, check_device=False
                )
            except AssertionError as error:
                raise Mismatch(f"{place}: {error}".replace("\n\n", "\n")) from None
        elif leaf != wanted:
            raise Mismatch(f"{place}: {leaf!r}, not {wanted!r}")
