"""Fused work from eight more fields. No kernel has been tuned on these."""

import torch
from torch import Tensor, rand, randint, randn

from .workloads import M, Workload


def element_forces(displacements: Tensor, elements: Tensor, gradients: Tensor) -> Tensor:
    """Finite elements: each tetrahedron's strain pushes back on its four nodes."""
    strain = (displacements[elements] * gradients).sum(1, keepdim=True)
    forces = (strain * gradients).flatten()
    return torch.zeros_like(displacements).index_add(0, elements.flatten(), forces)


def back_projection(sinogram: Tensor, angles: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Tomography: each pixel adds up the detector cell that it falls on, at every angle.

    `angles` has the cosines and sines, with 8 bits after the point.
    """
    cells = (x[:, None] * angles[:, 0] + y[:, None] * angles[:, 1] >> 8) + sinogram.shape[1] // 2
    return sinogram[torch.arange(len(angles), device=x.device), cells].sum(1)


def colour_grading(image: Tensor, cube: Tensor, strength: Tensor) -> Tensor:
    """Video: a colour cube gives each pixel a new colour, which is blended with the old one."""
    red, green, blue = (image.long() >> 3).unbind(-1)
    return image + (cube[red, green, blue] - image) * strength[..., None]


def path_scores(emissions: Tensor, transitions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
    """Tagging: a conditional random field's score for each sentence's tags."""
    emitted = emissions.gather(2, tags[..., None])[:, 1:, 0]
    return ((emitted + transitions[tags[:, :-1], tags[:, 1:]]) * mask[:, 1:]).sum(1)


def revenues(prices: Tensor, regions: Tensor, item: Tensor, shop: Tensor, count: Tensor) -> Tensor:
    """Databases: two joins, a filter, and a sum for each group."""
    sales = torch.where(count < 40, prices[item] * count, 0)
    return prices.new_zeros(500).index_add(0, regions[shop], sales)


def infection_risks(states: Tensor, contacts: Tensor, hours: Tensor, rates: Tensor) -> Tensor:
    """Epidemiology: each person's chance of catching it, from the states of their contacts."""
    return 1 - (-(rates[states[contacts].long()] * hours).sum(1)).exp()


def automaton(cells: Tensor, rule: Tensor) -> Tensor:
    """Cellular automata: a table gives each cell's next state from its four neighbours."""
    around = cells[:-2, 1:-1] + 4 * cells[2:, 1:-1] + 16 * cells[1:-1, :-2] + 64 * cells[1:-1, 2:]
    return rule[around.long()]


def forecast_errors(sales: Tensor, levels: Tensor, seasons: Tensor, kinds: Tensor) -> Tensor:
    """Forecasting: each series' mean error against its level times its kind's weekly pattern."""
    weekdays = torch.arange(sales.shape[1], device=sales.device) % 7
    return (sales - levels[:, None] * seasons[kinds[:, None], weekdays]).abs().mean(1)


_MAKERS = {
    element_forces: lambda: (randn(M // 2), randint(M // 2, (2 * M, 4)), rand(2 * M, 4)),
    back_projection: lambda: (
        randn(180, 1024),
        randint(-256, 256, (180, 2), dtype=torch.int32),
        *(randint(-128, 128, (M // 8,), dtype=torch.int32) for _ in "xy"),
    ),
    colour_grading: lambda: (
        randint(256, (2160, 3840, 3), dtype=torch.uint8),
        rand(32, 32, 32, 3) * 255,
        rand(2160, 3840),
    ),
    path_scores: lambda: (
        randn(8192, 256, 17),
        randn(17, 17),
        randint(17, (8192, 256)),
        rand(8192, 256) < 0.9,
    ),
    revenues: lambda: (
        randint(9, (200_000,)).float(),
        randint(500, (20_000,)),
        randint(200_000, (8 * M,)),
        randint(20_000, (8 * M,)),
        randint(50, (8 * M,), dtype=torch.int32),
    ),
    infection_risks: lambda: (randint(5, (M,)).byte(), randint(M, (M, 12)), rand(M, 12), rand(5)),
    automaton: lambda: (randint(4, (4098, 4098), dtype=torch.uint8), randint(4, (256,)).byte()),
    forecast_errors: lambda: (
        rand(M // 16, 365),
        rand(M // 16),
        rand(50, 7),
        randint(50, (M // 16,)),
    ),
}
UNTUNED = {run.__name__: Workload(run, make, tolerance=1e-4) for run, make in _MAKERS.items()}
