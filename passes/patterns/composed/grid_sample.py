"""The pattern for `grid_sample`: each result is a weighted sum of the pixels round a point."""

import functools
import itertools
from dataclasses import dataclass
from enum import IntEnum

from ..public import F32, F64, I64, Declined, Emitter, Scalar, Size, Tensor, index, pattern

_CUBIC = -0.75  # The parameter of PyTorch's bicubic kernel.


class Mode(IntEnum):
    LINEAR = 0
    NEAREST = 1
    CUBIC = 2


class Padding(IntEnum):
    ZEROS = 0
    BORDER = 1
    REFLECTION = 2


_OFFSETS = {Mode.LINEAR: (0, 1), Mode.NEAREST: (0,), Mode.CUBIC: (-1, 0, 1, 2)}


@dataclass(frozen=True)
class Axis:
    """One dimension of the image. A tap is the pixel at an offset from the point's floor."""

    size: Size
    mode: Mode
    padding: Padding
    aligns_corners: bool

    def pixel(self, point: Scalar, offset: int) -> Scalar:
        """Return the tap's coordinate, which is -1 outside the image."""
        at = self._coordinate(point).math("roundeven" if self.mode is Mode.NEAREST else "floor")
        at = self._padded(at + offset) if self.mode is Mode.CUBIC else at + offset
        return ((at >= 0) & (at < self.size) & ~at.is_nan()).select(at, -1).to(I64)

    def weight(self, point: Scalar, offset: int) -> Scalar:
        at = self._coordinate(point)
        gap = abs(at - at.math("floor") - offset)
        if self.mode is not Mode.CUBIC:
            return 1 - gap if self.mode is Mode.LINEAR else gap.like(1)
        if offset in (0, 1):
            return (gap * (_CUBIC + 2) - (_CUBIC + 3)) * gap * gap + 1
        return ((gap * _CUBIC - 5 * _CUBIC) * gap + 8 * _CUBIC) * gap - 4 * _CUBIC

    def _coordinate(self, point: Scalar) -> Scalar:
        """Convert a point, which runs from -1 to 1 across the image, to pixels."""
        half = (point + 1) * 0.5
        at = half * (self.size - 1) if self.aligns_corners else half * self.size - 0.5
        return at if self.mode is Mode.CUBIC else self._padded(at)

    def _padded(self, at: Scalar) -> Scalar:
        if self.padding is Padding.REFLECTION:
            edge, span = (0.0, self.size - 1) if self.aligns_corners else (-0.5, self.size)
            period = (at.like(2) * span).max(1)
            rest = abs(at - edge) - (abs(at - edge) / period).math("floor") * period
            at = rest.min(period - rest) + edge
        return at if self.padding is Padding.ZEROS else at.max(0).min(self.size - 1)


@pattern("aten::grid_sampler", "aten::grid_sampler_2d", "aten::grid_sampler_3d", optional=True)
def grid_sample(
    emit: Emitter, image: Tensor, grid: Tensor, mode: int, padding: int, aligns_corners: bool
) -> Tensor:
    (batch, *shape, rank), wide = grid.shape, F64 if image.dtype == F64 else F32
    if rank != image.rank - 2 or not image.dtype.is_float:
        raise Declined("the grid must have a coordinate for each dimension of an image of floats")
    taps = []
    for number, size in enumerate(image.shape[2:], 1):  # The grid has x first, and the image last.
        points = grid.narrow(grid.rank - 1, len(shape) - number, 1).reshape([batch, 1, *shape])
        points = emit.elementwise(lambda point: point, points, dtype=wide)
        axis = Axis(size, Mode(mode), Padding(padding), aligns_corners)
        taps.append([_tap(emit, axis, points, offset) for offset in _OFFSETS[axis.mode]])
    ones = [1] * len(shape)
    leading = [emit.positions([batch, 1, *ones]), emit.positions([1, image.shape[1], *ones], 1)]

    def add(total: Scalar, value: Scalar, *pixels_and_weights: Scalar) -> Scalar:
        term = value.to(wide)
        for pixel in pixels_and_weights[::2]:
            term = (pixel >= 0).select(term, 0)
        return total + functools.reduce(Scalar.__mul__, pixels_and_weights[1::2], term)

    total = emit.full([], 0, wide)
    for corner in itertools.product(*taps):
        # An index of -1 reads the last pixel, which `add` leaves out.
        values = index(emit, image, [*leading, *(pixel for pixel, _ in corner)])
        total = emit.elementwise(add, total, values, *itertools.chain(*corner))
    return emit.elementwise(lambda x: x, total, dtype=image.dtype)


def _tap(emit: Emitter, axis: Axis, points: Tensor, offset: int) -> tuple[Tensor, Tensor]:
    pixels = emit.elementwise(lambda point: axis.pixel(point, offset), points, dtype=I64)
    return pixels, emit.elementwise(lambda point: axis.weight(point, offset), points)
