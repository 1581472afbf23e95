"""Works round faults in torch's tracing, by replacing a function of torch's for a while."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch

from ...torch_compat import FakeTensorMode, replaced

aten = torch.ops.aten

_UNIQUES = (aten._unique2.default, aten.unique_dim.default, aten.unique_consecutive.default)


@contextmanager
def tracing_as_newer_torch() -> Iterator[None]:
    """Correct the ops that torch traces wrongly before release 2.13."""
    with ExitStack() as stack:
        if torch.__version__ < "2.13":  # It compares as a version.
            stack.enter_context(_around_fake_ops(_with_eager_dtypes))
            stack.enter_context(replaced(torch, "_check_tensor_all_with", _check_all))
        yield


def views_may_copy() -> AbstractContextManager[None]:
    """Let functionalization take every `view` that eager accepts, by copying if it must.

    It replaces `x.t().masked_fill_(...)` by an op whose result has other strides than `x`, and then
    checks `x.view(-1)` against those. In a functional graph no op can tell a view from a copy.
    """
    return _around_fake_ops(_view_or_copy)


def _around_fake_ops(wrapper: Callable[..., Any]) -> AbstractContextManager[None]:
    """Send each op on fake tensors to `wrapper`, with a function that runs an op as before."""
    original = FakeTensorMode.dispatch

    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return wrapper(lambda f, *rest: original(mode, f, types, *rest), op, args, kwargs or {})

    return replaced(FakeTensorMode, "dispatch", dispatch)


def _view_or_copy(run: Callable[..., Any], op: Any, args: Any, kwargs: Any) -> Any:
    try:
        return run(op, args, kwargs)
    except (ValueError, RuntimeError):
        if op not in (aten.view.default, aten._unsafe_view.default):
            raise
    copy = run(aten.clone.default, args[:1], {"memory_format": torch.contiguous_format})
    return run(op, (copy, *args[1:]), {})


def _with_eager_dtypes(run: Callable[..., Any], op: Any, args: Any, kwargs: Any) -> Any:
    """Correct `bincount` and `unique`, whose fake results all have the first operand's dtype."""

    def cast(x: Any, dtype: torch.dtype) -> Any:
        return run(aten._to_copy.default, (x,), {"dtype": dtype})

    if op is aten._unique.default:  # It has no rule for its size, and would be run on zeros.
        return _with_eager_dtypes(run, aten._unique2.default, args, kwargs)[:2]
    result = run(op, args, kwargs)
    if op in _UNIQUES:
        return result[0], *(cast(x, torch.int64) for x in result[1:])
    if op is not aten.bincount.default:
        return result
    if len(args) < 2 or args[1] is None:
        return cast(result, torch.int64)
    return cast(result, torch.float32 if args[1].dtype is torch.float32 else torch.float64)


def _check_all(error_type: Any, condition: torch.Tensor, message: Any = None) -> None:
    """Check on the device, since a bool that is read from a tensor cannot be traced again."""
    aten._assert_async.msg(condition.all(), message() if message else "Expected cond to be True")
