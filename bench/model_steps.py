"""Whole models at a real size, made on the default device.

Each maker returns the function to compile, and `call`. `call(compiled)` makes one step, and returns
the tensors to compare. `scale` divides the batch or the graph, so that a CPU can run them too.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils import _pytree as pytree

Step = tuple[Callable[..., Any], Callable[[Any], list[Tensor]]]


def inference(model: nn.Module, *args: Tensor) -> Step:
    model.eval()

    def call(compiled: Any) -> list[Tensor]:
        with torch.no_grad():
            return [pytree.tree_leaves(compiled(*args))[0]]

    return model, call


def training(model: nn.Module, loss: Callable[[], Tensor]) -> Step:
    weights = [p for p in model.parameters() if p.requires_grad]

    def call(compiled: Any) -> list[Tensor]:
        value = compiled()
        return [value, torch.autograd.grad(value, weights, allow_unused=True)[0]]

    return loss, call


def graph(scale: int) -> tuple[Tensor, Tensor, Tensor]:
    nodes, edges = 170_000 // scale, 2_300_000 // scale
    target = (torch.rand(edges) ** 2 * nodes).long().clamp(max=nodes - 1)
    return (
        torch.randn(nodes, 128),
        torch.stack([torch.randint(nodes, (edges,)), target]),
        torch.randint(40, (nodes,)),
    )


def gcn_training(scale: int) -> Step:
    from torch_geometric.nn import GCN

    x, edges, labels = graph(scale)
    model = GCN(128, 128, 3, 40)
    return training(model, lambda: F.cross_entropy(model(x, edges), labels))


def sage_inference(scale: int) -> Step:
    from torch_geometric.nn import GraphSAGE

    return inference(GraphSAGE(128, 128, 3, 40, aggr="max"), *graph(scale)[:2])


class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(100_000, 64, mode="sum") for _ in range(26))
        self.top = nn.Sequential(nn.Linear(325, 512), nn.ReLU(), nn.Linear(512, 1))
        self.register_buffer("pairs", torch.tril_indices(26, 26, -1))

    def forward(self, ids: Tensor, offsets: Tensor) -> Tensor:
        bags = torch.stack([table(ids[n], offsets) for n, table in enumerate(self.tables)], 1)
        return self.top((bags @ bags.mT)[:, self.pairs[0], self.pairs[1]])


def recommender(scale: int) -> Step:
    batch = 8192 // scale
    return inference(
        Recommender(), torch.randint(100_000, (26, batch * 8)), torch.arange(batch) * 8
    )


def llama(hidden: int, layers: int) -> nn.Module:
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=32000,
        hidden_size=hidden,
        intermediate_size=hidden * 2,
        num_hidden_layers=layers,
        num_attention_heads=hidden // 64,
        num_key_value_heads=hidden // 256,
    )
    model = transformers.LlamaForCausalLM(config)
    return model.bfloat16() if torch.get_default_device().type == "cuda" else model


def llama_generate(scale: int) -> Step:
    import transformers

    model, prompt = llama(1024, 6).eval(), torch.randint(32000, (1, 16))
    cache = transformers.StaticCache(model.config, max_cache_len=256)
    with torch.no_grad():
        model(prompt, past_key_values=cache)

    def step(token: Tensor) -> Tensor:
        return model(token, past_key_values=cache).logits

    def call(compiled: Any) -> list[Tensor]:
        with torch.no_grad():
            torch._foreach_zero_(counters)
            return [compiled(token)]

    counters, token = [layer.cumulative_length for layer in cache.layers], prompt[:, :1].clone()
    return step, call


def llama_training(scale: int) -> Step:
    model, ids = (
        llama(1024, 4),
        torch.randint(32000, (max(8 // scale, 1), 1024 if scale == 1 else 128)),
    )
    return training(model, lambda: model(ids, labels=ids, use_cache=False).loss)


def swin(scale: int) -> Step:
    import transformers

    model = transformers.SwinModel(transformers.SwinConfig(depths=[2, 2, 2, 2]))
    return inference(model, torch.randn(32 // scale, 3, 224, 224))


class Radiance(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.Parameter(torch.randn(8, 1 << 18, 2) * 0.1)
        self.head = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 3))
        self.register_buffer(
            "corners", torch.tensor([[c & 1, c >> 1 & 1, c >> 2] for c in range(8)])
        )

    def forward(self, points: Tensor) -> Tensor:
        levels = []
        for level, table in enumerate(self.tables):
            scaled = points[:, None] * (16 << level)
            cell = scaled.long() + self.corners
            slot = (cell[..., 0] ^ cell[..., 1] * 2654435761 ^ cell[..., 2] * 805459861) % len(
                table
            )
            levels.append((table[slot] * (1 - (scaled - cell).abs()).prod(-1, keepdim=True)).sum(1))
        return self.head(torch.cat(levels, 1))


def radiance_training(scale: int) -> Step:
    model, points = Radiance(), torch.rand((1 << 18) // scale, 3)
    return training(model, lambda: F.mse_loss(model(points), points))


MODELS = {
    "gcn_training": gcn_training,
    "sage_inference": sage_inference,
    "recommender": recommender,
    "radiance_training": radiance_training,
    "llama_generate": llama_generate,
    "llama_training": llama_training,
    "swin": swin,
}
INDEX_HEAVILY = ("gcn_training", "sage_inference", "recommender", "radiance_training")
