"""Builtin tensors with their sizes, and the ops that only rearrange them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .bindings import Attribute, Value
from .builder import Builder
from .dtypes import BY_BUILTIN, INDEX, DType
from .scalar import Scalar, Size, as_scalar, constant, product

Shape = tuple[Size, ...]


def dynamic_sizes(shape: Sequence[Size]) -> list[Value]:
    return [size.value for size in shape if isinstance(size, Scalar)]


def dtype_of(value: Value) -> DType:
    return BY_BUILTIN[str(value.type.element_type)]


@dataclass(frozen=True, eq=False)
class Tensor:
    builder: Builder
    value: Value
    dtype: DType
    shape: Shape

    @classmethod
    def of(cls, builder: Builder, value: Value, dtype: DType | None = None) -> Tensor:
        def size(dim: int, static: int) -> Size:
            if static != builder.dynamic:
                return static
            operands = [value, constant(builder, dim, INDEX).value]
            return Scalar(
                builder, builder.value("tensor.dim", operands, builder.type("index")), INDEX
            )

        shape = tuple(size(dim, static) for dim, static in enumerate(value.type.shape))
        return cls(builder, value, dtype or dtype_of(value), shape)

    @classmethod
    def empty(cls, builder: Builder, shape: Sequence[Size], dtype: DType) -> Tensor:
        result = builder.tensor_type(shape, dtype)
        value = builder.value("tensor.empty", dynamic_sizes(shape), result)
        return cls(builder, value, dtype, tuple(shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_empty(self) -> bool:
        """Known now to have no elements."""
        return 0 in self.shape

    def count(self) -> Size:
        return product(self.shape)

    def holding(self, value: Value) -> Tensor:
        return Tensor(self.builder, value, self.dtype, self.shape)

    def element(self, coordinates: Sequence[Size] = ()) -> Scalar:
        builder = self.builder
        operands = [self.value, *(as_scalar(builder, c, INDEX).value for c in coordinates)]
        value = builder.value("tensor.extract", operands, builder.scalar_type(self.dtype))
        return Scalar(builder, value, self.dtype)

    def with_shape(self, shape: Sequence[Size]) -> Tensor:
        """The same tensor, under other names for the same sizes."""
        result = self.builder.tensor_type(shape, self.dtype)
        value = self.value
        if result != value.type:
            value = self.builder.value("tensor.cast", [value], result)
        return Tensor(self.builder, value, self.dtype, tuple(shape))

    def merge(self, ranks: Sequence[int]) -> Tensor:
        """Merge each run of `ranks[n]` dimensions into dimension n of the result."""
        groups = _runs(ranks)
        if len(ranks) == self.rank:
            return self
        shape = tuple(product([self.shape[dim] for dim in group]) for group in groups)
        if self.is_empty:
            return Tensor.empty(self.builder, shape, self.dtype)
        value = self.builder.value(
            "tensor.collapse_shape",
            [self.value],
            self.builder.tensor_type(shape, self.dtype),
            reassociation=self._reassociation(groups),
        )
        return Tensor(self.builder, value, self.dtype, shape)

    def split(self, parts: Sequence[Sequence[Size]]) -> Tensor:
        """Split dimension n into dimensions of the sizes `parts[n]`."""
        shape = tuple(size for part in parts for size in part)
        if len(shape) == self.rank:
            return self.with_shape(shape)
        if 0 in shape:
            return Tensor.empty(self.builder, shape, self.dtype)
        whole = self.with_shape([product(list(part)) for part in parts]) if self.rank else self
        value = self.builder.value(
            "tensor.expand_shape",
            [whole.value, *dynamic_sizes(shape)],
            self.builder.tensor_type(shape, self.dtype),
            reassociation=self._reassociation(_runs([len(p) for p in parts]) if self.rank else []),
            static_output_shape=self.builder.integers(self.builder.static_sizes(shape)),
        )
        return Tensor(self.builder, value, self.dtype, shape)

    def at_least_1d(self) -> Tensor:
        return self if self.rank else self.split([[1]])

    def flatten(self) -> Tensor:
        return self.merge([self.rank]) if self.rank else self.at_least_1d()

    def reshape(self, shape: Sequence[Size]) -> Tensor:
        if len(shape) == self.rank and all(a == b for a, b in zip(shape, self.shape)):
            return self
        flat = self.flatten()
        return flat.split([shape]) if shape else flat.with_shape([1]).merge([])

    def corner(self, shape: Sequence[Size]) -> Tensor:
        """The part that starts at the origin and has this shape."""
        operation = self.builder.segmented(
            "tensor.extract_slice",
            [[self.value], [], dynamic_sizes(shape), []],
            [self.builder.tensor_type(shape, self.dtype)],
            self._corner_attributes(shape),
        )
        return Tensor(self.builder, operation.result, self.dtype, tuple(shape))

    def column(self, number: int) -> Tensor:
        """The part that has this coordinate in the last dimension."""
        shape = self.shape[:-1]
        offsets = self.builder.integers([*[0] * len(shape), number])
        operation = self.builder.segmented(
            "tensor.extract_slice",
            [[self.value], [], dynamic_sizes(shape), []],
            [self.builder.tensor_type(shape, self.dtype)],
            self._corner_attributes([*shape, 1]) | {"static_offsets": offsets},
        )
        return Tensor(self.builder, operation.result, self.dtype, shape)

    def with_corner(self, part: Tensor) -> Tensor:
        operation = self.builder.segmented(
            "tensor.insert_slice",
            [[part.value], [self.value], [], dynamic_sizes(part.shape), []],
            [self.value.type],
            self._corner_attributes(part.shape),
        )
        return self.holding(operation.result)

    def _corner_attributes(self, shape: Sequence[Size]) -> dict[str, Attribute]:
        return {
            "static_offsets": self.builder.integers([0] * self.rank),
            "static_sizes": self.builder.integers(self.builder.static_sizes(shape)),
            "static_strides": self.builder.integers([1] * self.rank),
        }

    def _reassociation(self, groups: Sequence[range]) -> Attribute:
        builder = self.builder
        return builder.array([builder.array([builder.integer(d) for d in g]) for g in groups])


def _runs(lengths: Sequence[int]) -> list[range]:
    return [range(sum(lengths[:n]), sum(lengths[: n + 1])) for n in range(len(lengths))]
