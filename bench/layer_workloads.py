"""Whole layers, where indexing stands between matrix products."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

WIDTH, HEADS, CONTEXT, BATCH = 2048, 16, 2048, 4
NODES, EDGES, FEATURES = 200_000, 2_000_000, 128


@dataclass(frozen=True)
class Layer:
    run: Callable[..., Tensor]
    make: Callable[[], tuple[Tensor, ...]]
    tolerance: float  # Of the error's norm, over the norm of eager's answer.
    trains: bool = False  # A call also takes the gradient of every float argument.

    def arguments(self, device: str) -> list[Tensor]:
        torch.manual_seed(0)
        moved = [tensor.to(device) for tensor in self.make()]
        return [x.requires_grad_(self.trains and x.is_floating_point()) for x in moved]


def decoder_layer(x: Tensor, positions: Tensor, *state: Tensor) -> Tensor:
    keys, values, qkv, out, up, down = state
    batch, length, _ = x.shape
    q, k, v = F.linear(x, qkv).view(batch, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
    keys[:, :, positions], values[:, :, positions] = k, v
    visible = torch.arange(CONTEXT, device=x.device) <= positions[:, None]
    mixed = F.scaled_dot_product_attention(q, keys, values, visible)
    x = x + F.linear(mixed.transpose(1, 2).flatten(2), out)
    return x + F.linear(F.silu(F.linear(x, up)), down)


def decoder_arguments(length: int) -> tuple[Tensor, ...]:
    caches = [torch.randn(BATCH, HEADS, CONTEXT, WIDTH // HEADS).half() for _ in range(2)]
    shapes = (3 * WIDTH, WIDTH), (WIDTH, WIDTH), (4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH)
    weights = [(torch.randn(shape) * shape[-1] ** -0.5).half() for shape in shapes]
    return torch.randn(BATCH, length, WIDTH).half(), torch.arange(length) + 100, *caches, *weights


def graph_layer(x: Tensor, source: Tensor, target: Tensor, own: Tensor, others: Tensor) -> Tensor:
    total = torch.zeros_like(x).index_add(0, target, x[source])
    return (x @ own + total @ others).relu()


def graph_arguments() -> tuple[Tensor, ...]:
    edges = [torch.randint(NODES, (EDGES,)) for _ in range(2)]
    weights = [torch.randn(FEATURES, FEATURES) / 11 for _ in range(2)]
    return torch.randn(NODES, FEATURES), *edges, *weights


LAYERS = {
    "decode_layer": Layer(decoder_layer, partial(decoder_arguments, 1), 5e-3),
    "prefill_layer": Layer(decoder_layer, partial(decoder_arguments, 512), 5e-3),
    "graph_layer": Layer(graph_layer, graph_arguments, 1e-5),
    # A sum that rounds to the other side of zero switches a whole unit's gradient.
    "graph_training": Layer(graph_layer, graph_arguments, 5e-3, trains=True),
}
