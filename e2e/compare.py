"""Says how results differ from eager's."""

from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def difference(found: Any, expected: Any, what: str, tolerance: float = 0.0) -> str | None:
    """The first difference between two structures of tensors, on any device."""
    ours, theirs = pytree.tree_leaves(found), pytree.tree_leaves(expected)
    if len(ours) != len(theirs):
        return f"{len(ours)} {what}s, expected {len(theirs)}"
    for place, (one, other) in enumerate(zip(ours, theirs)):
        if hasattr(other, "cpu") and hasattr(one, "cpu"):
            problem = _between(one.cpu(), other.cpu(), tolerance)
        else:
            problem = None if one == other else f"is {one!r}, expected {other!r}"
        if problem:
            return f"{what} {place} {problem}"
    return None


def _between(found: Tensor, expected: Tensor, tolerance: float) -> str | None:
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return (
            f"is {found.dtype} {list(found.shape)},"
            f" expected {expected.dtype} {list(expected.shape)}"
        )
    if found.is_complex():
        found, expected = torch.view_as_real(found), torch.view_as_real(expected)
    bits = _BITS[found.element_size()] if found.is_floating_point() else found.dtype
    if torch.equal(found.view(bits), expected.view(bits)):
        return None
    wrong = found.view(bits) != expected.view(bits)
    if found.is_floating_point():
        wrong &= ~(found.isnan() & expected.isnan())
        if tolerance:
            wrong &= ~torch.isclose(found, expected, rtol=tolerance, atol=tolerance)
    if not wrong.any():
        return None
    first = tuple(wrong.nonzero()[0].tolist())
    return (
        f"differs in {int(wrong.count_nonzero())} of {wrong.numel()} elements;"
        f" at {list(first)} it is {found[first].item()}, expected {expected[first].item()}"
    )
