"""Warns of Python state that a source changes, since only the trace runs its Python."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

import torch

_NUMBERS = (bool, int, float, complex, str, bytes)
_MODULE_OWN = frozenset(vars(torch.nn.Module())) - {"training"}
_DEPTH = 3  # Attributes of attributes, not counting submodules.
_ABSENT = object()


@contextmanager
def noting_changes(source: Any, changed: set[str]) -> Iterator[None]:
    """Add to `changed` each attribute, enclosed variable or global that the block changes."""
    before = _snapshot(source)
    yield
    after = _snapshot(source)
    differ = {
        name
        for name in before.keys() | after.keys()
        if not _is_same(before.get(name, _ABSENT), after.get(name, _ABSENT))
    }
    changed |= {name for name in differ if name.rpartition(".")[0] not in differ}


def warn_of(changed: set[str]) -> None:
    if changed:
        names = ", ".join(f"`{name}`" for name in sorted(changed))
        warnings.warn(
            f"the source changed {names} while it was traced. The program keeps the values from "
            "before, and its calls change no Python state: use a buffer, and write to it in place",
            stacklevel=5,
        )


def _snapshot(source: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    seen: set[int] = set()

    def visit(prefix: str, members: dict[str, Any], depth: int) -> None:
        for name, value in members.items():
            found[prefix + name] = _contents(value)
            deeper = depth + (not isinstance(value, torch.nn.Module))
            if deeper <= _DEPTH and id(value) not in seen:
                seen.add(id(value))
                visit(f"{prefix}{name}.", _members(value), deeper)

    visit("", _variables(source) | _members(getattr(source, "__self__", source)), 0)
    return found


def _variables(function: Any) -> dict[str, Any]:
    code = getattr(function, "__code__", None)
    if code is None:
        return {}
    scope = function.__globals__
    found = {name: scope[name] for name in code.co_names if name in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # It has no value yet.
            found[name] = cell.cell_contents
    return found


def _members(value: Any) -> dict[str, Any]:
    if isinstance(value, torch.fx.GraphModule | torch.fx.Graph):
        return {}
    if isinstance(value, torch.nn.Module):
        own = {name: member for name, member in vars(value).items() if name not in _MODULE_OWN}
        return own | dict(value.named_children())
    is_library = type(value).__module__.partition(".")[0] in ("torch", "logging", "builtins")
    is_plain = not is_library and not isinstance(value, type | ModuleType | torch.Tensor)
    return dict(getattr(value, "__dict__", {})) if is_plain else {}


def _contents(value: Any) -> Any:
    if isinstance(value, dict):
        return (*value, *value.values())
    return tuple(value) if isinstance(value, list | set) else value


def _is_same(one: Any, other: Any) -> bool:
    if type(one) is type(other) is tuple:
        return len(one) == len(other) and all(map(_is_same, one, other))
    return one is other or (type(one) is type(other) and type(one) in _NUMBERS and one == other)
