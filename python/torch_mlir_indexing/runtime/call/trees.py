"""Nested arguments and results. A tree is None for a leaf, or [kind, context, children]."""

import collections
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from ...manifest import Tree
from ...torch_compat import pytree

# By name and fields. A loaded program makes a new class if this process lacks the original.
_named_tuples: dict[tuple[str, ...], Any] = {}


def from_spec(spec: Any) -> Tree:
    """Convert one of PyTorch's tree specs to a tree that JSON can hold."""
    if spec.is_leaf():
        return None
    children = [from_spec(spec.child(n)) for n in range(spec.num_children)]
    if spec.type is collections.namedtuple:
        key = (_name_of(spec.context), *spec.context._fields)
        _named_tuples[key] = spec.context
        return ["namedtuple", list(key), children]
    return [_name_of(spec.type), spec.context, children]


def leaf_names(tree: Tree, name: str) -> list[str]:
    if tree is None:
        return [name]
    kind, context, children = tree
    keys = context if kind == "dict" else range(len(children))
    return [
        leaf for key, sub in zip(keys, children) for leaf in leaf_names(sub, f"{name}[{key!r}]")
    ]


def flatten(tree: Tree, value: Any, name: str) -> list[Any]:
    if tree is None:
        return [value]
    kind, context, children = tree
    keys = context if kind == "dict" else range(len(children))
    if kind == "dict":
        if not isinstance(value, Mapping) or set(value) != set(context):
            raise TypeError(f"argument `{name}` must be a dict with the keys {context}")
        items = [value[key] for key in context]
    elif kind in ("tuple", "list", "namedtuple"):
        if not isinstance(value, tuple | list) or len(value) != len(children):
            raise TypeError(f"argument `{name}` must be a {kind} of length {len(children)}")
        items = list(value)
    else:
        registered = _registered(kind)
        if not isinstance(value, registered.type):
            raise TypeError(f"argument `{name}` must be a {kind}, not {type(value).__name__}")
        items = registered.flatten_fn(value)[0]
        if len(items) != len(children):
            raise TypeError(f"argument `{name}` must hold {len(children)} values")
    parts = zip(keys, children, items)
    return [leaf for key, sub, item in parts for leaf in flatten(sub, item, f"{name}[{key!r}]")]


def unflatten(tree: Tree, leaves: Iterator[Any]) -> Any:
    if tree is None:
        return next(leaves)
    kind, context, children = tree
    items = [unflatten(child, leaves) for child in children]
    if kind == "tuple":
        return tuple(items)
    if kind == "namedtuple":
        key = tuple(context)
        if key not in _named_tuples:
            _named_tuples[key] = collections.namedtuple(key[0].rpartition(".")[2], key[1:])
        return _named_tuples[key](*items)
    return _registered(kind).unflatten_fn(items, context)


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


@functools.cache
def _registered(name: str) -> Any:
    for kind, definition in reversed(pytree.SUPPORTED_NODES.items()):
        if _name_of(kind) == name:
            return definition
    raise TypeError(f"the program takes or returns a {name}: import that class first")
