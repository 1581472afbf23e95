"""Traces a read through a mask that stands beside other indices, such as `x[mask, index]`.

PyTorch's shape rule cannot broadcast a count that depends on the data. This op is `aten.index`
with a rule that can, and becomes `aten.index` again before the import.
"""

from typing import Any

import torch
from torch import Tensor

from ...fx_nodes import define_op


def is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype in (torch.bool, torch.uint8)


def _shape_rule(x: Tensor, indices: list[Tensor | None]) -> Any:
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
    return x.new_empty(torch.ops.aten.index.Tensor(x, stand_ins).shape)


MIXED_INDEX = define_op(
    "index(Tensor self, Tensor?[] indices) -> Tensor", torch.ops.aten.index.Tensor, _shape_rule
)
