"""Builtin tensors with their sizes, and the ops that only rearrange them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ..plan import show
from . import builder
from .bindings import Attribute, Value, made_by
from .dtypes import BY_BUILTIN, F32, I64, INDEX, DType, category, promoted
from .scalar import Operand, Scalar, Size, index_value, product

Shape = tuple[Size, ...]


def dynamic_sizes(shape: Sequence[Size]) -> list[Value]:
    return [size.value for size in shape if isinstance(size, Scalar)]


def dtype_of(value: Value) -> DType:
    return BY_BUILTIN[str(value.type.element_type)]


def is_splat(tensor: Value) -> bool:
    """Return whether this is a constant whose elements are all the same."""
    literal = made_by(tensor, "arith.constant")
    return literal is not None and getattr(literal.attributes["value"], "is_splat", False)


def dim_of(tensor: Value, dim: int) -> Scalar:
    return Scalar.of("tensor.dim", [tensor, index_value(dim)], INDEX)


@dataclass(frozen=True, eq=False)
class Tensor:
    value: Value
    dtype: DType
    shape: Shape

    @classmethod
    def of(cls, value: Value, dtype: DType | None = None) -> Tensor:
        shape = [dim_of(value, d) if n < 0 else n for d, n in enumerate(value.type.shape)]
        return cls(value, dtype or dtype_of(value), tuple(shape))

    def __str__(self) -> str:
        return f"{self.dtype.name} {show(self.shape)}"

    @classmethod
    def empty(cls, shape: Sequence[Size], dtype: DType) -> Tensor:
        result = builder.tensor_type(shape, dtype)
        value = builder.value("tensor.empty", dynamic_sizes(shape), result)
        return cls(value, dtype, tuple(shape))

    def blank(self) -> Tensor:
        """Return a new tensor of this shape and dtype, with no contents."""
        return Tensor.empty(self.shape, self.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_empty(self) -> bool:
        """Whether the tensor is known at compile time to have no elements."""
        return 0 in self.shape

    def count(self) -> Size:
        return product(self.shape)

    def with_value(self, value: Value) -> Tensor:
        return Tensor(value, self.dtype, self.shape)

    def element(self, coordinates: Sequence[Size] = ()) -> Scalar:
        return Scalar.of("tensor.extract", [self.value, *map(index_value, coordinates)], self.dtype)

    def _apply(self, name: str, shape: Sequence[Size], *sizes: Value, **named: Attribute) -> Tensor:
        """Apply an op of the tensor dialect that gives these elements under another shape."""
        result = builder.tensor_type(shape, self.dtype)
        value = builder.value(f"tensor.{name}", [self.value, *sizes], result, **named)
        return replace(self, value=value, shape=tuple(shape))

    def with_shape(self, shape: Sequence[Size]) -> Tensor:
        """Cast the tensor to a shape whose sizes are equal at run time."""
        is_same = builder.static_sizes(shape) == self.value.type.shape
        return replace(self, shape=tuple(shape)) if is_same else self._apply("cast", shape)

    def merge(self, ranks: Sequence[int]) -> Tensor:
        """Merge each run of `ranks[n]` dimensions into dimension n of the result."""
        groups = _runs(ranks)
        if len(ranks) == self.rank:
            return self
        shape = tuple(product([self.shape[dim] for dim in group]) for group in groups)
        if self.is_empty:
            return Tensor.empty(shape, self.dtype)
        return self._apply("collapse_shape", shape, reassociation=groups)

    def split(self, parts: Sequence[Sequence[Size]]) -> Tensor:
        """Split dimension n into dimensions of the sizes `parts[n]`."""
        shape = tuple(size for part in parts for size in part)
        if len(shape) == self.rank:
            return self.with_shape(shape)
        if 0 in shape:
            return Tensor.empty(shape, self.dtype)
        whole = self.with_shape([product(part) for part in parts]) if self.rank else self
        groups = _runs([len(part) for part in parts]) if self.rank else []
        named = {"reassociation": groups, "static_output_shape": builder.integers(shape)}
        return whole._apply("expand_shape", shape, *dynamic_sizes(shape), **named)

    def at_least_1d(self) -> Tensor:
        return self if self.rank else self.split([[1]])

    def flatten(self) -> Tensor:
        return self.merge([self.rank]) if self.rank else self.at_least_1d()

    def reshape(self, shape: Sequence[Size]) -> Tensor:
        if len(shape) == self.rank and all(a == b for a, b in zip(shape, self.shape)):
            return self
        own, new = ([d for d, size in enumerate(s) if size != 1] for s in (self.shape, shape))
        squeezed = [shape[dim] for dim in new]
        if squeezed and squeezed == [self.shape[dim] for dim in own]:
            # Only sizes of 1 come and go, each with the size before it. Kernels can fuse this.
            merged = self.merge([b - a for a, b in pairwise([0, *own[1:], self.rank])])
            parts = [shape[a:b] for a, b in pairwise([0, *new[1:], len(shape)])]
            return merged.with_shape(squeezed).split(parts)
        flat = self.flatten()
        return flat.split([shape]) if shape else flat.with_shape([1]).merge([])

    def corner(self, shape: Shape) -> Tensor:
        """Return the part that starts at the origin and has this shape."""
        return self._slice([self], 0, 0, shape, shape)

    def narrow(self, dim: int, start: Size, length: Size) -> Tensor:
        """Slice as `torch.narrow` does. The range must be inside the tensor."""
        shape = (*self.shape[:dim], length, *self.shape[dim + 1 :])
        if 0 in shape:
            return Tensor.empty(shape, self.dtype)
        return self._slice([self], dim, start, shape, shape)

    def column(self, number: int) -> Tensor:
        """Return the part that has this coordinate in the last dimension."""
        shape = self.shape[:-1]
        return self._slice([self], len(shape), number, [*shape, 1], shape)

    def with_part(self, part: Tensor, dim: int = 0, start: Size = 0) -> Tensor:
        """Insert `part` at `start` along `dim`, and at 0 along the other dimensions."""
        return self._slice([part, self], dim, start, part.shape, self.shape)

    def _slice(
        self, tensors: list[Tensor], dim: int, start: Size, sizes: Sequence[Size], shape: Shape
    ) -> Tensor:
        """Extract a slice from one tensor, or insert the first of two. The result has `shape`."""
        offsets = [start if own == dim else 0 for own in range(self.rank)]
        lists = {"offsets": offsets, "sizes": sizes, "strides": [1] * self.rank}
        name = "tensor.extract_slice" if len(tensors) == 1 else "tensor.insert_slice"
        operands = [*([tensor.value] for tensor in tensors), *map(dynamic_sizes, lists.values())]
        static = {f"static_{key}": builder.integers(numbers) for key, numbers in lists.items()}
        result = builder.op(name, operands, [builder.tensor_type(shape, self.dtype)], static)
        return replace(self, value=result.result, shape=shape)


TensorLike = Tensor | Operand  # A tensor, or a number that stands for one.


def _runs(lengths: Sequence[int]) -> list[list[int]]:
    return [[*range(sum(lengths[:n]), sum(lengths[: n + 1]))] for n in range(len(lengths))]


def common_dtype(*operands: TensorLike) -> DType:
    """Promote as PyTorch does: a 0-d tensor or a number counts only if its category is higher."""

    def ranked(x: TensorLike) -> tuple[int, DType]:
        if isinstance(x, Tensor):
            return min(x.rank, 1), x.dtype
        return -1, F32 if (x.dtype.is_float if isinstance(x, Scalar) else type(x) is float) else I64

    (rank, dtype), (other_rank, other) = sorted(map(ranked, operands), key=lambda kind: -kind[0])
    is_promoted = rank == other_rank or category(other) > category(dtype)
    return promoted(dtype, other) if is_promoted else dtype
