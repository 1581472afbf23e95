"""Rewrites subscripts that eager accepts, and that export refuses or leaves unchecked.

They are positions that a tensor holds (see positions.py), and masks beside other indices.
A few methods are rewritten here too, since export would lose what they do.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.overrides import TorchFunctionMode

from ...fx_nodes import define_op
from ...torch_compat import detect_fake_mode
from .positions import Positions, is_read_from_a_tensor

aten = torch.ops.aten

_SELECTS = (Tensor.select, torch.select, aten.select.int)
_NARROWS = (Tensor.narrow, torch.narrow, aten.narrow.default)
_CONSECUTIVE = (Tensor.unique_consecutive, torch.unique_consecutive)


class Subscripts(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._positions = Positions()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (Tensor.__getitem__, Tensor.__setitem__):
            return self._subscript(func, args)
        if func is Tensor.contiguous:  # It must be in the graph even where it does nothing.
            # Without the alias, the tracer would take later uses of the operand for the result's.
            return aten.contiguous.default(aten.alias.default(args[0]), **kwargs)
        if func is Tensor.fill_diagonal_:
            return _fill_diagonal(*args, **kwargs)
        if func in _CONSECUTIVE and kwargs.get("dim") == -1 and args[0].ndim:
            kwargs = kwargs | {"dim": args[0].ndim - 1}  # Or torch 2.13 traces a wrong shape.
        if func in _SELECTS or func in _NARROWS:
            names = ("input", "dim", "index" if func in _SELECTS else "start", "length")
            given = dict(zip(names, args)) | kwargs
            if (view := self._view(*map(given.get, names))) is not None:
                return view
        result = func(*args, **kwargs)
        if func is Tensor.item:
            self._positions.remember(result, args[0])
        return result

    def _view(self, x: Any, dim: Any, position: Any, length: Any) -> Any:
        """Trace `select`, or with a length `narrow`. Give None unless a tensor holds the start."""
        is_held = _is_position(position) or is_read_from_a_tensor(position)
        if not is_held or not isinstance(dim, int) or not -x.ndim <= dim < x.ndim:
            return None
        start, dim = self._positions.as_tensor(position, x.device), dim % x.ndim
        if length is None:
            return self._positions.select(x, dim, start)
        if not _fits(length, x.shape[dim]):
            return None
        return self._positions.narrow(x, dim, start, length, as_slice=False)

    def _windows(self, x: Tensor, items: list[Any], value: Any) -> Tensor:
        """Trace `x[s : s + n] = value` as a `narrow`, if `value` has `n` rows to fix the length."""
        if not isinstance(value, Tensor) or any(
            _is_advanced(item) and not _is_position(item) for item in items
        ):
            return x
        dims = _first_dims(x, items)
        for place, (item, dim) in enumerate(zip(items, dims)):
            if not isinstance(item, slice) or not is_read_from_a_tensor(item.start):
                continue
            if item.step not in (None, 1) or not isinstance(item.stop, torch.SymInt):
                continue
            later = items[place + 1 :]
            dropped = sum(_is_position(i) or isinstance(i, int | torch.SymInt) for i in later)
            from_end = x.ndim - dim - dropped + sum(i is None for i in later)
            rows = value.shape[-from_end] if from_end <= value.ndim else 1
            is_whole = statically_known_true(item.stop - item.start == rows)
            if is_whole and statically_known_true(rows > 1) and _fits(rows, x.shape[dim]):
                start = self._positions.as_tensor(item.start, x.device)
                x = self._positions.narrow(x, dim, start, rows, as_slice=True)
                items[place] = slice(None)
        return x

    def _subscript(self, func: Callable[..., Any], args: Sequence[Any]) -> Any:
        x, subscript, *value = args
        items = list(subscript) if isinstance(subscript, tuple) else [subscript]
        if sum(map(_dims_taken, items)) > x.ndim:
            return func(*args)
        as_tensor = self._positions.as_tensor
        items = [as_tensor(i, x.device) if is_read_from_a_tensor(i) else i for i in items]
        whole, x = x, self._windows(x, items, value[0]) if value else x
        # Eager still takes uint8 for a mask; the tracer does not.
        items = [item.bool() if is_mask(item) else item for item in items]
        tensors = [item for item in items if isinstance(item, Tensor)]
        if not tensors:
            return func(*args) if x is whole else func(x, tuple(items), *value)
        if value and all(_is_position(item) for item in items if _is_advanced(item)):
            return _write_at_positions(x, items, value[0])
        for place, dim in reversed(list(enumerate(_first_dims(x, items)))):
            item = items[place]
            if _is_position(item):
                x = self._positions.select(x, dim, items.pop(place))
            elif is_mask(item) and not item.ndim:
                x, items[place] = x.unsqueeze(dim), item.view(1)
        tensors = [item for item in items if isinstance(item, Tensor)]
        is_mixed = any(map(is_mask, tensors)) and sum(map(_is_advanced, items)) > 1
        if is_mixed and not value and not any(isinstance(item, bool) for item in items):
            return MIXED_INDEX(*_view_and_indices(x, items))
        # A write has no size that depends on a mask, but tracing it makes a symbol for one.
        mode = detect_fake_mode(tensors) if value and any(map(is_mask, tensors)) else None
        environment = mode and mode.shape_env
        with environment.ignore_fresh_unbacked_symbols() if environment else nullcontext():
            return func(x, tuple(items), *value)


def _fits(length: Any, size: Any) -> bool:
    is_known = isinstance(length, int | torch.SymInt) and not is_read_from_a_tensor(length)
    return is_known and not statically_known_true((length <= 0) | (length > size))


def _write_at_positions(x: Tensor, items: list[Any], value: Any) -> None:
    """Write with `index_put_` and no view, since 0-d indices add no dimension to the result."""
    if not isinstance(value, Tensor):
        value = torch.scalar_tensor(value, dtype=x.dtype, device=x.device)
    items = [item.long() if _is_position(item) else item for item in items]
    aten.index_put_.default(*_view_and_indices(x, items), value.to(x.dtype))


def _view_and_indices(x: Tensor, items: list[Any]) -> tuple[Tensor, list[Tensor | None]]:
    """Apply the ints and slices, as eager does first. Return that view, and the indices into it."""
    basic: list[Any] = []
    indices: list[Tensor | None] = []
    for item in items:
        basic += [slice(None)] * _dims_taken(item) if _is_advanced(item) else [item]
        if item is Ellipsis:
            indices += [None] * (x.ndim - sum(map(_dims_taken, items)))
        elif isinstance(item, Tensor):
            indices.append(item)
        elif _is_advanced(item):
            indices.append(torch.tensor(item, dtype=None if len(item) else torch.int64))
        elif not isinstance(item, int | torch.SymInt):
            indices.append(None)
    while indices[-1] is None:
        indices.pop()
    return x[tuple(basic)], indices


def _first_dims(x: Tensor, items: list[Any]) -> list[int]:
    dims, dim = [], 0
    for item in items:
        dims.append(dim)
        dim += x.ndim - sum(map(_dims_taken, items)) if item is Ellipsis else _dims_taken(item)
    return dims


def _dims_taken(item: Any) -> int:
    if item is None or item is Ellipsis or isinstance(item, bool):
        return 0
    if isinstance(item, list) and item:  # Nested lists of bools are a mask.
        rank = 0
        while isinstance(item, list) and item:
            item, rank = item[0], rank + 1
        return rank if isinstance(item, bool) else 1
    return int(item.ndim) if is_mask(item) else 1


def _is_position(item: Any) -> bool:
    is_scalar = isinstance(item, Tensor) and not item.ndim
    return is_scalar and not (is_mask(item) or item.is_floating_point() or item.is_complex())


def _is_advanced(item: Any) -> bool:
    is_basic = item is None or item is Ellipsis or isinstance(item, slice | int | torch.SymInt)
    return isinstance(item, bool) or not is_basic


def _fill_diagonal(x: Tensor, fill_value: Any, wrap: bool = False) -> Tensor:
    """Write by index. PyTorch's own uses `as_strided`, which would fix the strides of `x`."""
    if x.ndim < 2 or (x.ndim > 2 and any(size != x.shape[0] for size in x.shape)):
        raise RuntimeError(f"fill_diagonal_: a tensor of shape {list(x.shape)} has no diagonal")
    rows = torch.arange(x.shape[0] if wrap else torch.sym_min(*x.shape[:2]), device=x.device)  # type: ignore[no-untyped-call]
    columns = rows
    if wrap and x.ndim == 2:  # Each diagonal is followed by a row that is left alone.
        width = x.shape[1]
        steps = torch.arange(x.shape[0] - x.shape[0] // (width + 1), device=x.device)
        rows, columns = steps + steps // width, steps % width
    return x.index_put_((rows, *[columns] * (x.ndim - 1)), x.new_full([], fill_value))


def is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype in (torch.bool, torch.uint8)


def _mixed_shape(x: Tensor, indices: list[Tensor | None]) -> Any:
    # A mask is a list of coordinates, so it broadcasts against the others' last dimension.
    plain = [index for index in indices if index is not None and not is_mask(index)]
    fixed = [i.shape[-1] for i in plain if isinstance(i.shape[-1], int) and i.shape[-1] != 1]
    length = fixed[0] if fixed else torch.library.get_ctx().new_dynamic_size()
    stand_ins: list[Tensor | None] = []
    for index in indices:
        if index is None:
            stand_ins.append(None)
        elif is_mask(index):
            stand_ins += [index.new_empty([length], dtype=torch.int64)] * index.ndim
        else:
            stand_ins.append(index.new_empty([*index.shape[:-1], length]))
    return x.new_empty(aten.index.Tensor(x, stand_ins).shape)


# A read through a mask that stands beside other indices, such as `x[mask, index]`. PyTorch's shape
# rule cannot broadcast a count that depends on the data. It becomes `aten.index` before the import.
MIXED_INDEX = define_op(
    "index(Tensor self, Tensor?[] indices) -> Tensor", aten.index.Tensor, _mixed_shape
)
