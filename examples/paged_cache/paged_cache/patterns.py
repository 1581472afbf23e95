"""The op's pattern."""

from torch_mlir_indexing.patterns import BOOL, Emitter, Tensor, Written, masked_index_put, pattern


@pattern("paged_cache::write")
def write(
    emit: Emitter,
    keys: Tensor,
    values: Tensor,
    key_cache: Written,
    value_cache: Written,
    slots: Tensor,
) -> list[Tensor]:
    """Gives the new contents of both caches."""
    page_size = key_cache.shape[1]
    kept = emit.elementwise(lambda slot: slot >= 0, slots, dtype=BOOL)
    pages = emit.elementwise(lambda slot: slot // page_size, slots)
    places = emit.elementwise(lambda slot: slot % page_size, slots)
    return [
        masked_index_put(emit, key_cache, kept, [pages, places], keys),
        masked_index_put(emit, value_cache, kept, [pages, places], values),
    ]
