"""A drawn program: its text, its buffer and the arguments of its calls."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..verdicts import file_of

CALLS = 3
# `b` is a buffer. `i` holds distinct indices, `j` repeated and negative ones, and `k` is 0-d.
PARAMETERS = "b, x, y, i, j, k"
Shape = tuple[int, ...]

# Each gives a tensor of the shape as a view of one that `make` supplies.
LAYOUTS: dict[str, Callable[[Callable[..., Tensor], Shape], Tensor]] = {
    "contiguous": lambda make, shape: make(*shape),
    "transposed": lambda make, shape: make(*shape[::-1]).permute(*reversed(range(len(shape)))),
    "stepped": lambda make, shape: make(*shape[:-1], 2 * shape[-1])[..., ::2],
    "padded": lambda make, shape: make(*shape[:-1], shape[-1] + 3)[..., 1:-2],
    "shifted": lambda make, shape: make(shape[0] + 1, *shape[1:])[1:],
}


@dataclass(frozen=True)
class Program:
    seed: int
    buffer_shape: Shape
    shapes: tuple[tuple[Shape, Shape], ...]  # Of `x` and `y`, in each call.
    layouts: tuple[str, str]
    statements: tuple[str, ...] = ()
    results: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"drawn_{self.seed}"

    @property
    def text(self) -> str:
        lines = [*self.statements, f"return [{', '.join(self.results)}]"]
        return "\n    ".join([f"def {self.name}({PARAMETERS}):", *lines])

    def __str__(self) -> str:
        return f"# b {self.buffer_shape}; x, y {self.layouts} {self.shapes}\n{self.text}"

    @functools.cached_property
    def function(self) -> Callable[..., list[Tensor]]:
        scope: dict[str, Any] = {"torch": torch, "F": torch.nn.functional}
        exec(compile(self.text, file_of(self.name), "exec"), scope)
        return scope[self.name]

    def module(self) -> torch.nn.Module:
        return _Module(self.function, _whole_numbers(self._generator(CALLS), *self.buffer_shape))

    def arguments(self, call: int) -> tuple[Tensor, ...]:
        generator = self._generator(call)
        make = functools.partial(_whole_numbers, generator)
        x, y = (LAYOUTS[way](make, shape) for way, shape in zip(self.layouts, self.shapes[call]))
        i = torch.randperm(3, generator=generator)[:2].clone()
        j, k = (torch.randint(-2, 2, shape, generator=generator) for shape in ([3], []))
        return x, y, i, j, k

    def dynamic_shapes(self) -> tuple[dict[int, Any] | None, ...]:
        def varying(shapes: tuple[Shape, ...]) -> dict[int, Any] | None:
            dims = [dim for dim, sizes in enumerate(zip(*shapes)) if len(set(sizes)) > 1]
            return dict.fromkeys(dims, torch.export.Dim.AUTO) or None

        return *map(varying, zip(*self.shapes)), None, None, None

    def _generator(self, call: int) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed * (CALLS + 1) + call)


class _Module(torch.nn.Module):
    def __init__(self, function: Callable[..., list[Tensor]], buffer: Tensor) -> None:
        super().__init__()
        self.function = function
        self.register_buffer("b", buffer)

    def forward(self, *arguments: Tensor) -> list[Tensor]:
        return self.function(self.b, *arguments)


def _whole_numbers(generator: torch.Generator, *shape: int) -> Tensor:
    """Their sums and products are exact in any order."""
    return torch.randint(-4, 5, shape, generator=generator).float()
