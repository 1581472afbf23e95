"""Indexing with work round it: several reads that meet in arithmetic, or in a reduction."""

import torch
from torch import Tensor, rand, randint, randn

from .workloads import Workload


def skewed(size: int, count: int) -> Tensor:
    return (rand(count) ** 2 * size).long().clamp(max=size - 1)


def hash_grid(table: Tensor, points: Tensor) -> Tensor:
    scaled = points * 512
    low = scaled.floor()
    part, cell, total = scaled - low, low.long(), 0
    for corner in range(8):
        step = [corner >> axis & 1 for axis in range(3)]
        x, y, z = (cell[:, axis] + step[axis] for axis in range(3))
        weight = 1
        for axis in range(3):
            weight = weight * (part[:, axis] if step[axis] else 1 - part[:, axis])
        total = total + table[(x ^ y * 2654435761 ^ z * 805459861) % len(table)] * weight[:, None]
    return total


def label_scores(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.gather(-1, labels[..., None])[..., 0] - logits.logsumexp(-1)


def cluster_step(points: Tensor, distances: Tensor) -> Tensor:
    nearest = distances.argmin(1)
    sums = points.new_zeros(256, points.shape[1]).index_add(0, nearest, points)
    return sums / torch.bincount(nearest, minlength=256).clamp(min=1)[:, None]


def edge_scores(x: Tensor, source: Tensor, target: Tensor) -> Tensor:
    return (x[source] * x[target]).sum(-1)


def mask_patches(x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    order = noise.argsort(dim=1, stable=True)
    kept = x.gather(1, order[:, :49, None].repeat(1, 1, x.shape[2]))
    return kept, order.argsort(dim=1)


def sample_rays(cdf: Tensor, edges: Tensor, u: Tensor) -> Tensor:
    above = torch.searchsorted(cdf, u, right=True).clamp(1, cdf.shape[1] - 1)
    low, high = cdf.gather(1, above - 1), cdf.gather(1, above)
    left, right = edges.gather(1, above - 1), edges.gather(1, above)
    return left + (u - low) / (high - low) * (right - left)


def splat(image: Tensor, y: Tensor, x: Tensor, colour: Tensor) -> None:
    for dy in (0, 1):
        for dx in (0, 1):
            image.index_put_((y + dy, x + dx), colour / 4, accumulate=True)


def rising(rows: int, size: int) -> Tensor:
    steps = (rand(rows, size) + 0.5).cumsum(1)
    return steps / steps[:, -1:]


FUSED = {
    "hash_grid": Workload(hash_grid, lambda: (randn(1 << 19, 2), rand(1 << 21, 3)), tolerance=1e-5),
    "label_scores": Workload(
        label_scores, lambda: (randn(4, 256, 50257), randint(50257, (4, 256))), tolerance=1e-5
    ),
    "cluster_step": Workload(
        cluster_step, lambda: (randn(1 << 18, 64), rand(1 << 18, 256)), tolerance=1e-5
    ),
    "edge_scores": Workload(
        edge_scores,
        lambda: (randn(200_000, 128), randint(200_000, (1 << 20,)), skewed(200_000, 1 << 20)),
        tolerance=1e-4,
    ),
    "mask_patches": Workload(mask_patches, lambda: (randn(256, 196, 768), rand(256, 196))),
    "sample_rays": Workload(
        sample_rays,
        lambda: (rising(65536, 64), rising(65536, 64), rand(65536, 128)),
        tolerance=1e-5,
    ),
    "splat": Workload(
        splat,
        lambda: (
            torch.zeros(1080, 1920, 3),
            randint(1079, (1 << 21,)),
            randint(1919, (1 << 21,)),
            rand(1 << 21, 3),
        ),
        tolerance=1e-5,
    ),
}
