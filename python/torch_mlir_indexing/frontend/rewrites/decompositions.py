"""The table of ops to decompose before the import. The stock importers can use it too."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from sys import modules
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import has_side_effect
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from ... import torch_compat
from ...fx_nodes import define_op
from ...passes.patterns.registry import PATTERNS, load_installed
from ..trace.to_cpu import integer_histogram
from .as_strided import read_strided, write_strided

aten = torch.ops.aten
Table = dict[Any, Callable[..., Any]]

# PyTorch's own decompositions of ops that torch-mlir has no lowering of.
_BORROWED = (
    *(aten.addmv, aten.dist, aten.narrow_copy, aten.permute_copy, aten.view_copy),
    *(aten.unbind_copy, aten._batch_norm_with_update_functional),
    *(aten.cauchy, aten.geometric, aten.log_normal),
)
# These give their input or a copy of it. PyTorch must choose, or a later write would be lost.
_VIEW_OR_COPY = (aten.reshape, aten.type_as, aten.to)


def decomposition_table() -> Table:
    """Return a table for `torch_mlir.fx` or turbine that leaves the ops with patterns whole.

    PyTorch's own would turn `index_add` into an `index_put`, which accepts index -1, and
    `select_scatter` into a pass over the whole tensor.
    """
    load_installed()
    ops = filter(None, map(_op_named, PATTERNS))
    kept = {op: _keep_whole for op in ops if op.overloadpacket not in _VIEW_OR_COPY}
    return _stock_table() | kept | _REPLACEMENTS


@contextmanager
def exporting() -> Iterator[None]:
    """Inside this, turbine exports with our table, and a custom op that writes can be imported."""
    with ExitStack() as stack:
        stack.enter_context(importable_custom_ops())
        if aot := modules.get("iree.turbine.aot"):
            stack.enter_context(aot.extend_aot_decompositions()).update(decomposition_table())
        yield


def importable_custom_ops() -> Any:
    """Export a custom op that writes in the older of two forms, the one that the importers know."""
    return torch_compat.export_config.patch(enable_auto_functionalized_v2_for_export=False)


@functools.cache
def _stock_table() -> Table:
    # An op that PyTorch defines through others is broken up, as it is in eager.
    composite = {
        op: torch_compat.composite_decomposition(op) for op in torch_compat.composite_ops()
    }
    return {**composite, **get_decomposition_table(), **torch_compat.get_decompositions(_BORROWED)}


def _op_named(name: str) -> Any:
    """Return the op that has this name in MLIR, unless PyTorch lacks it or it is in place."""
    op: Any = torch.ops
    for word in [*name.split(".")[1:], "default"][:3]:
        op = getattr(op, word, None)
    is_op = isinstance(op, torch_compat.OpOverload) and name.startswith("torch.")
    return op if is_op and not op._schema.is_mutable else None


def _keep_whole(*args: Any, **kwargs: Any) -> Any:
    return NotImplemented


# The importers drop `_assert_async.msg`, so it reaches its pattern under another name.
_ASSERT = define_op(
    "assert_async(Tensor holds, str text) -> ()", aten._assert_async, lambda *_: None
)


def _copy(x: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    """torch 2.13 replaces a copy into a buffer by its source, whatever its shape and dtype."""
    if not isinstance(source, Tensor):
        return torch.full_like(x, source)
    return source.to(x.dtype).expand(x.shape).clone()


def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    """The torch dialect's verifier refuses a 0-d tensor."""
    return NotImplemented if x.ndim else tuple(x.reshape(1).kthvalue(k))


def _subtract(x: Any, y: Any, *, alpha: Any = 1) -> Any:
    """`size - tensor` has the size first, where the torch dialect takes only a tensor."""
    return y * -alpha + x if isinstance(x, torch.SymInt) else NotImplemented


def _unique_consecutive(
    x: Tensor, inverse: bool = False, counts: bool = False, dim: Any = None
) -> Any:
    """torch 2.13 traces a wrong shape for the dimension -1."""
    if dim != -1 or not x.ndim:
        return NotImplemented
    return aten.unique_consecutive.default(x, inverse, counts, x.ndim - 1)


# A function may give `NotImplemented`, to leave a call whole.
_REPLACEMENTS: Table = {
    aten._assert_async.msg: has_side_effect(_ASSERT),
    # `torch._check_tensor_all` traces to this op, which torch-mlir lacks.
    aten._is_all_true.default: lambda x: x.all(),
    aten.as_strided.default: read_strided,
    aten.as_strided_copy.default: read_strided,
    aten.as_strided_scatter.default: write_strided,
    aten.copy.default: _copy,
    # torch-mlir takes only some strides, and a functional graph needs none.
    aten.empty_strided.default: lambda size, _, **rest: aten.empty.memory_format(size, **rest),
    aten.histc.default: integer_histogram,
    aten.kthvalue.default: _kthvalue,
    aten.sub.Tensor: _subtract,
    aten.unique_consecutive.default: _unique_consecutive,
}
