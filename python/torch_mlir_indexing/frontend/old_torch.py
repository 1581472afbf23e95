"""Corrects how torch traces a few ops before release 2.13."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ..torch_compat import FakeTensorMode, replaced

aten = torch.ops.aten

_UNIQUES = (aten._unique2.default, aten.unique_dim.default, aten.unique_consecutive.default)


@contextmanager
def tracing_as_newer_torch() -> Iterator[None]:
    with ExitStack() as stack:
        if torch.__version__ < "2.13":  # It compares as a version.
            dispatch = _with_eager_dtypes(FakeTensorMode.dispatch)
            stack.enter_context(replaced(FakeTensorMode, "dispatch", dispatch))
            stack.enter_context(replaced(torch, "_check_tensor_all_with", _check_all))
        yield


def _with_eager_dtypes(original: Any) -> Any:
    """The fake `bincount` and `unique` give every result the dtype of the first operand."""

    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def cast(x: Any, dtype: torch.dtype) -> Any:
            return original(mode, aten._to_copy.default, types, (x,), {"dtype": dtype})

        result = original(mode, op, types, args, kwargs or {})
        if op in _UNIQUES:
            return result[0], *(cast(x, torch.int64) for x in result[1:])
        if op is not aten.bincount.default:
            return result
        if len(args) < 2 or args[1] is None:
            return cast(result, torch.int64)
        return cast(result, torch.float32 if args[1].dtype is torch.float32 else torch.float64)

    return dispatch


def _check_all(error_type: Any, condition: torch.Tensor, message: Any = None) -> None:
    """Check on the device, since a bool that is read from a tensor cannot be traced again."""
    aten._assert_async.msg(condition.all(), message() if message else "Expected cond to be True")
