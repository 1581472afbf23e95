"""Fused work from fields that the other suites lack."""

import torch
from torch import Tensor, rand, randint, randn

from .workloads import M, Workload


def pair_energies(positions: Tensor, neighbours: Tensor) -> Tensor:
    """Molecular dynamics: each atom's Lennard-Jones energy over its neighbour list."""
    squared = (positions[neighbours] - positions[:, None]).square().sum(-1) + 0.5
    sixth = squared**-3
    return torch.where(squared < 6.25, 4 * (sixth * sixth - sixth), 0.0).sum(1)


def skinning(vertices: Tensor, bones: Tensor, weights: Tensor, poses: Tensor) -> Tensor:
    """Animation: each vertex moves by a blend of four bones' matrices."""
    blend = (poses[bones] * weights[..., None, None]).sum(1)
    return (blend[..., :3] * vertices[:, None]).sum(-1) + blend[..., 3]


def wavetable(tables: Tensor, phases: Tensor, gains: Tensor) -> Tensor:
    """Audio: voices read their tables between two samples, and are mixed."""
    place = phases * tables.shape[1]
    low = place.floor()
    left, right = (tables.gather(1, (low.long() + step) % tables.shape[1]) for step in (0, 1))
    return ((left + (right - left) * (place - low)) * gains[:, None]).sum(0)


def q_errors(now: Tensor, later: Tensor, actions: Tensor, rewards: Tensor, done: Tensor) -> Tensor:
    """Reinforcement learning: the temporal-difference error."""
    target = rewards + 0.99 * later.amax(1).masked_fill(done, 0)
    return target - now.gather(1, actions[:, None])[:, 0]


def forest(samples: Tensor, features: Tensor, thresholds: Tensor, leaves: Tensor) -> Tensor:
    """Decision trees: every sample descends four levels of every tree, and the leaves are added."""
    trees = torch.arange(len(features), device=samples.device)
    node = torch.zeros(len(samples), len(features), dtype=torch.long, device=samples.device)
    for _ in range(4):
        node = 2 * node + 1 + (samples.gather(1, features[trees, node]) > thresholds[trees, node])
    return leaves[trees, node - 15].sum(1)


def motif_scores(reads: Tensor, weights: Tensor) -> Tensor:
    """Genomics: the best score of a position weight matrix in each read."""
    windows = reads.shape[1] - len(weights) + 1
    return sum(weights[at][reads[:, at : at + windows]] for at in range(len(weights))).amax(1)


def present_values(tenors: Tensor, rates: Tensor, times: Tensor, flows: Tensor) -> Tensor:
    """Finance: cash flows discounted on an interpolated yield curve."""
    above = torch.bucketize(times, tenors).clamp(1, len(tenors) - 1)
    part = (times - tenors[above - 1]) / (tenors[above] - tenors[above - 1])
    rate = rates[above - 1] + part * (rates[above] - rates[above - 1])
    return (flows * torch.exp(-rate * times)).sum(1)


def code_distances(tables: Tensor, codes: Tensor) -> Tensor:
    """Vector search: distances to product-quantized vectors, from a table for each part."""
    return tables[torch.arange(len(tables), device=codes.device), codes.long()].sum(1)


def ratings_after(ratings: Tensor, home: Tensor, away: Tensor, outcomes: Tensor) -> Tensor:
    """Sport: an Elo update from a batch of games."""
    change = 0.1 * (outcomes - torch.sigmoid(ratings[home] - ratings[away]))
    return ratings.index_add(0, home, change).index_add(0, away, -change)


_MAKERS = {
    pair_energies: lambda: (rand(M // 4, 3) * 4, randint(M // 4, (M // 4, 48))),
    skinning: lambda: (randn(M, 3), randint(128, (M, 4)), rand(M, 4), randn(128, 3, 4)),
    wavetable: lambda: (randn(64, 2048), rand(64, M // 4), rand(64)),
    q_errors: lambda: (randn(M, 18), randn(M, 18), randint(18, (M,)), randn(M), rand(M) < 0.1),
    forest: lambda: (randn(M // 16, 32), randint(32, (100, 15)), randn(100, 15), randn(100, 16)),
    motif_scores: lambda: (randint(4, (M // 16, 150)), randn(12, 4)),
    present_values: lambda: (
        torch.linspace(0, 30, 40),
        rand(40) / 20,
        rand(M // 4, 40) * 30,
        rand(M // 4, 40),
    ),
    code_distances: lambda: (rand(16, 256), randint(256, (4 * M, 16), dtype=torch.uint8)),
    ratings_after: lambda: (randn(M), randint(M, (4 * M,)), randint(M, (4 * M,)), rand(4 * M)),
}
FURTHER = {run.__name__: Workload(run, make, tolerance=1e-4) for run, make in _MAKERS.items()}
