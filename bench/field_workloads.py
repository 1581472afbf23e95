"""Indexing as it stands in real models: several ops together, spelled as people spell them.

Some arguments are not contiguous, on purpose. Floors are left out, as they depend on the caches.
"""

from dataclasses import replace

import torch
from torch import Tensor, arange, bfloat16, rand, randint, randn, randperm
from torch.nn import functional

from .workloads import M, Workload

NODES, EDGES, CELLS, WORDS = 200_000, 4_000_000, 432 * 496, 50257


def skewed(size: int, count: int) -> Tensor:
    return (rand(count) ** 3 * size).long().clamp(max=size - 1)


def graph_sum(x: Tensor, source: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return torch.zeros_like(x).index_add(0, target, x[source] * weight[:, None])


def graph_mean(messages: Tensor, target: Tensor) -> Tensor:
    out = messages.new_zeros(NODES, messages.shape[1])
    index = target[:, None].expand_as(messages)
    return out.scatter_reduce(0, index, messages, "mean", include_self=False)


def edge_softmax(score: Tensor, target: Tensor) -> Tensor:
    index = target[:, None].expand_as(score)
    empty = score.new_zeros(NODES, score.shape[1])
    top = empty.scatter_reduce(0, index, score, "amax", include_self=False)
    weight = (score - top[target]).exp()
    return weight / empty.scatter_add(0, index, weight)[target]


def embedding_bag(table: Tensor, ids: Tensor, offsets: Tensor) -> Tensor:
    return functional.embedding_bag(ids, table, offsets, mode="sum")


def paged_write(keys: Tensor, values: Tensor, slots: Tensor, k: Tensor, v: Tensor) -> None:
    keys[slots // 16, slots % 16] = k
    values[slots // 16, slots % 16] = v


def _paged_arguments() -> tuple[Tensor, ...]:
    keys, values = (randn(4096, 16, 8, 128, dtype=bfloat16) for _ in range(2))
    fused = randn(8192, 48, 128, dtype=bfloat16)  # Q, K and V come out of one projection.
    return keys, values, randperm(65536)[:8192].clone(), fused[:, 32:40], fused[:, 40:]


def decode_layers(position: Tensor, new: Tensor, *caches: Tensor) -> None:
    for layer, cache in enumerate(caches):
        cache[:, :, position] = new[layer]


def _decode_arguments() -> tuple[Tensor, ...]:
    caches = (randn(4, 8, 1024, 128, dtype=bfloat16) for _ in range(32))
    return torch.tensor([700]), randn(32, 4, 8, 1, 128, dtype=bfloat16), *caches


def beam_reorder(cache: Tensor, beams: Tensor) -> None:
    cache.copy_(cache.index_select(0, beams))


def expert_dispatch(x: Tensor, chosen: Tensor) -> tuple[Tensor, ...]:
    order = chosen.flatten().argsort(stable=True)
    return x[order // chosen.shape[1]], order


def expert_combine(y: Tensor, token: Tensor, gate: Tensor) -> Tensor:
    return y.new_zeros(4096, y.shape[1]).index_add(0, token, y * gate[:, None])


def _combine_arguments() -> tuple[Tensor, ...]:
    y, gate = randint(-2, 3, (32768, 2048)).to(bfloat16), randint(4, (32768,)).to(bfloat16) / 4
    return y, randperm(32768) % 4096, gate


def top_k_filter(logits: Tensor) -> Tensor:
    return logits.masked_fill(logits < logits.topk(50).values[:, -1:], float("-inf"))


def top_p_filter(probabilities: Tensor) -> Tensor:
    ranked, order = probabilities.sort(descending=True, stable=True)
    dropped = ranked.cumsum(-1) - ranked > 0.9
    return probabilities.masked_fill(dropped.scatter(1, order, dropped), 0)


def _ranks(rows: int, size: int) -> Tensor:
    """Return multiples of a power of two, whose sum is the same in any order."""
    return rand(rows, size).argsort(-1).div(size / 8).floor() / 2.0**17


def detections(boxes: Tensor, scores: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    keep = scores > 0.9
    return boxes[keep], scores[keep], labels[keep]


def voxel_max(features: Tensor, cell: Tensor) -> Tensor:
    return features.new_zeros(CELLS, features.shape[1]).index_reduce(0, cell, features, "amax")


def unpad(x: Tensor, attention_mask: Tensor) -> Tensor:
    return x[attention_mask]


def confusion_matrix(truth: Tensor, guess: Tensor) -> Tensor:
    return torch.bincount(truth * 21 + guess, minlength=441)


def token_embedding(words: Tensor, places: Tensor, ids: Tensor) -> Tensor:
    return words[ids] + places[arange(ids.shape[1], device=ids.device)]


FIELD = {
    "graph_sum": Workload(
        graph_sum,
        lambda: (randn(NODES, 64), randint(NODES, (EDGES,)), skewed(NODES, EDGES), rand(EDGES)),
        tolerance=5e-3,
    ),
    "graph_mean": Workload(
        graph_mean, lambda: (randn(EDGES // 2, 64), skewed(NODES, EDGES // 2)), tolerance=1e-5
    ),
    "edge_softmax": Workload(
        edge_softmax, lambda: (randn(EDGES, 8), skewed(NODES, EDGES)), tolerance=1e-4
    ),
    "embedding_bag": Workload(
        embedding_bag,
        lambda: (randn(1_000_000, 64), skewed(1_000_000, 655_360), arange(16384) * 40),
        tolerance=2e-5,
    ),
    "paged_write": Workload(paged_write, _paged_arguments),
    "decode_layers": Workload(decode_layers, _decode_arguments),
    "beam_reorder": Workload(
        beam_reorder, lambda: (randn(16, 8, 1024, 128, dtype=bfloat16), randint(16, (16,)))
    ),
    "expert_dispatch": Workload(
        expert_dispatch, lambda: (randn(4096, 2048, dtype=bfloat16), randint(64, (4096, 8)))
    ),
    "expert_combine": Workload(expert_combine, _combine_arguments),
    "top_k_filter": Workload(top_k_filter, lambda: (randn(32, WORDS),)),
    "top_p_filter": Workload(top_p_filter, lambda: (_ranks(32, WORDS),)),
    "detections": Workload(
        detections, lambda: (randn(1_000_000, 4), rand(1_000_000), randint(80, (1_000_000,)))
    ),
    "voxel_max": Workload(voxel_max, lambda: (randn(500_000, 64), skewed(CELLS, 500_000))),
    "unpad": Workload(
        unpad, lambda: (randn(64, 512, 1024, dtype=bfloat16), arange(512) < randint(512, (64, 1)))
    ),
    "confusion_matrix": Workload(confusion_matrix, lambda: (skewed(21, 8 * M), skewed(21, 8 * M))),
    "token_embedding": Workload(
        token_embedding,
        lambda: (randn(WORDS, 768), randn(1024, 768), skewed(WORDS, 32768).view(32, 1024)),
    ),
}

# The dimensions of each argument that vary from call to call in such a model.
_FIRST = (0,)
_DYNAMIC: dict[str, tuple[tuple[int, ...], ...]] = {
    "graph_sum": (_FIRST,) * 4,
    "graph_mean": (_FIRST,) * 2,
    "edge_softmax": (_FIRST,) * 2,
    "embedding_bag": ((), _FIRST, _FIRST),
    "paged_write": ((), (), _FIRST, _FIRST, _FIRST),
    "decode_layers": ((), (1,), *[_FIRST] * 32),
    "beam_reorder": ((0, 2), _FIRST),
    "expert_dispatch": (_FIRST,) * 2,
    "expert_combine": (_FIRST,) * 3,
    "top_k_filter": (_FIRST,),
    "top_p_filter": (_FIRST,),
    "detections": (_FIRST,) * 3,
    "voxel_max": (_FIRST,) * 2,
    "unpad": ((0, 1),) * 2,
    "confusion_matrix": (_FIRST,) * 2,
    "token_embedding": ((), (), (0, 1)),
}
DYNAMIC_FIELD = {f"dynamic_{n}": replace(one, dynamic=_DYNAMIC[n]) for n, one in FIELD.items()}
