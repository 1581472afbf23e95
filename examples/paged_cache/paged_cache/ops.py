"""The op as PyTorch runs it."""

import torch
from torch import Tensor


@torch.library.custom_op("paged_cache::write", mutates_args=("key_cache", "value_cache"))
def write(
    keys: Tensor, values: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor
) -> None:
    """Write each token's keys and values to its slot. A token whose slot is -1 is padding.

    A cache is [pages, slots in a page, heads, width], and the keys are [tokens, heads, width].
    """
    kept = slots >= 0
    pages, places = slots[kept] // key_cache.shape[1], slots[kept] % key_cache.shape[1]
    key_cache[pages, places] = keys[kept]
    value_cache[pages, places] = values[kept]
