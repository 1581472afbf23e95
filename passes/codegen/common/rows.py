"""Views a tensor as rows along one dimension, for the kernels that sort, scan and search."""

from collections.abc import Callable
from dataclasses import dataclass

from ...analysis.expression import here
from ...analysis.poly import polys, volume
from ...ir import Scalar, Size, Tensor
from ...ir.control import Scalars
from ...ir.scalar import product
from ..fusion import Fuser
from ..kernel import Host, Kernel
from ..space import Reader, Space


class Rows:
    def __init__(self, host: Host, tensor: Tensor, dim: int) -> None:
        shape = polys(tensor.shape)
        self.dim, self.dtype, self.length = dim, tensor.dtype, tensor.shape[dim]
        self.element = Fuser(host).express(tensor, here(shape))
        self.across = Space(shape, [self.element], set(range(tensor.rank)) - {dim})
        self.along = Space(shape, [self.element], {dim})
        self.count = self.across.count.on_host()
        self.stride = product(tensor.shape[dim + 1 :])  # Between a row's elements, in a result.
        self.extents = [volume(shape), *self.along.extents]

    def row(self, kernel: Kernel, number: Scalar) -> Callable[..., Scalar]:
        """Return a function that reads the row at a column. On the CPU it can read a vector."""
        at = self.across.coordinates(kernel, number)

        def read(column: Scalar, lanes: int = 1) -> Scalar:
            there = {**at, self.dim: column.to(kernel.word)}
            return Reader(kernel, self.along, there, lanes)(self.element)[0]

        return read

    def read(self, kernel: Kernel, number: Scalar, columns: Scalars) -> Scalars:
        return [*map(self.row(kernel, number), columns)]


def address_of(kernel: Kernel, row: Scalar, column: Scalar, length: Size, stride: Size) -> Scalar:
    """Return an element's address in a result whose rows have this length and stride."""
    outer, inner = divmod(row, kernel.size(stride)) if stride != 1 else (row, 0)
    return (outer * kernel.size(length) + column.to(kernel.word)) * kernel.size(stride) + inner


@dataclass(frozen=True)
class Sorted:
    """The outputs for the first `keep` of each row. An output that nothing reads is None."""

    elements: Tensor | None
    positions: Tensor | None
    keep: Size
    stride: Size = 1

    def store(
        self, kernel: Kernel, row: Scalar, slot: Scalar, element: Callable[[], Scalar], at: Scalar
    ) -> None:
        """Store an element, and the position `at` that it had, in a slot of a row."""
        address = address_of(kernel, row, slot, self.keep, self.stride)
        if self.elements:
            kernel.write(self.elements)[address] = element()
        if self.positions:
            kernel.write(self.positions)[address] = at
