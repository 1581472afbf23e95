"""torch 2.13: functionalization refuses a `view` that eager accepts.

It replaces `x.t().masked_fill_(...)` by an op whose result has other strides than `x`, and then
checks `x.view(-1)` against those. In a functional graph no op can tell a view from a copy.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..torch_compat import FakeTensorMode, replaced

aten = torch.ops.aten


@contextmanager
def views_may_copy() -> Iterator[None]:
    original = FakeTensorMode.dispatch

    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return original(mode, op, types, args, kwargs or {})
        except (ValueError, RuntimeError):
            if op not in (aten.view.default, aten._unsafe_view.default):
                raise
        options = {"memory_format": torch.contiguous_format}
        copy = original(mode, aten.clone.default, types, args[:1], options)
        return original(mode, op, types, (copy, *args[1:]), {})

    with replaced(FakeTensorMode, "dispatch", dispatch):
        yield
