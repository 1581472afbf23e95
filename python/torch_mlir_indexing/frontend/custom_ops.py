"""Ops that exist only between the trace and the import."""

from collections.abc import Callable
from typing import Any

import torch

_NAMESPACE = "torch_mlir_indexing"
_library: Any = torch.library.Library(_NAMESPACE, "FRAGMENT")  # type: ignore[no-untyped-call]


def define(schema: str, eager: Callable[..., Any], shape_rule: Callable[..., Any]) -> Any:
    """The tracer runs `eager` where all operands are constants."""
    name = _library.define(schema)
    _library.impl(name, eager, "CompositeExplicitAutograd")
    op = getattr(getattr(torch.ops, _NAMESPACE), name).default
    torch.library.register_fake(op, shape_rule, lib=_library)
    return op
