"""Makes the arguments that a source is traced on."""

from collections.abc import Container
from contextlib import suppress
from typing import Any

import torch
from torch.export import Dim

from ...runtime.devices.base import DeviceTensor
from ...torch_compat import UserError, combine_args, pytree, tree_map_with_path


def stand_ins(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic_shapes: Any,
    strided: Container[int],
) -> Any:
    """Replace the examples by new CPU tensors. Only the leaves in `strided` keep their strides."""
    leaves, structure = pytree.tree_flatten((args, kwargs))
    leaves = [_stand_in(leaf, number in strided) for number, leaf in enumerate(leaves)]
    args, kwargs = pytree.tree_unflatten(leaves, structure)
    if dynamic_shapes and isinstance(dynamic_shapes, dict | tuple | list):
        named: Any = combine_args(module, args, kwargs)
        if not isinstance(dynamic_shapes, dict):
            named = type(dynamic_shapes)(named.values())
        with suppress(UserError):  # Export itself says what is wrong with `dynamic_shapes`.
            tree_map_with_path(_enlarge, named, dynamic_shapes, tree_name="inputs")
    return args, kwargs


def not_contiguous(args: tuple[Any, ...], kwargs: dict[str, Any]) -> set[int]:
    """Return the positions of the leaves that are not contiguous."""
    leaves = enumerate(pytree.tree_leaves((args, kwargs)))
    dense = [(n, x) for n, x in leaves if isinstance(x, torch.Tensor) and x.layout is torch.strided]
    return {number for number, x in dense if not x.is_contiguous()}


def _stand_in(value: Any, is_strided: bool) -> Any:
    if is_strided:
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
