"""Recognizes the views and the elementwise work among the linalg and tensor ops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from ..dialect import ops
from ..ir import Block, Operation, Scalar, Size, Tensor, Value, builder
from ..ir.bindings import Attribute, body, made_by, operations, producer, reachable, through, users
from ..ir.dtypes import BY_BUILTIN, INDEX
from ..ir.scalar import as_scalar
from ..ir.tensor import Shape, dim_of, dtype_of, dynamic_sizes
from .expression import Address, row_major
from .poly import Poly, Sizes, polys, volume

_CASTS = ("tensor.cast", "flow.tensor.tie_shape")
_REGROUPINGS = ("tensor.expand_shape", "tensor.collapse_shape")
RESHAPES = (*_CASTS, *_REGROUPINGS, "tensor.reshape", "flow.tensor.reshape")
_ARITHMETIC = ("arith.", "math.", "complex.", "linalg.index", "linalg.yield")


def without_reshapes(value: Value) -> Value:
    return through(value, *RESHAPES)


@dataclass(frozen=True)
class Elementwise:
    """A `linalg.generic` that computes each element from one element of each input."""

    operation: Operation
    # For each input that the body uses, its place, and for each of its dimensions the result's
    # dimension that it follows, or a fixed coordinate as an address.
    inputs: dict[int, list[int | Address]]
    loops: list[int]  # The result's dimension for each loop.

    @classmethod
    def of(cls, operation: Operation | None) -> Elementwise | None:
        if operation is None or operation.name != "linalg.generic" or len(operation.results) != 1:
            return None
        *arguments, output = body(operation).arguments
        maps = [_read_map(m) for m in operation.attributes["indexing_maps"]]
        written, every = maps[-1], range(len(operation.attributes["iterator_types"]))
        if (
            any(None in dims for dims in maps)
            or (len(written), set(written)) != (len(every), set(every))
            or any(output.uses)
            or not all(hasattr(operand.type, "shape") for operand in operation.operands)
            or not all(map(_is_arithmetic, operations(body(operation))))
        ):
            return None
        loops = [written.index(loop) for loop in every]
        inputs = {
            place: [loops[dim] if isinstance(dim, int) else dim for dim in maps[place]]
            for place, argument in enumerate(arguments)
            if any(argument.uses)
        }
        return cls(operation, inputs, loops)

    @property
    def is_view(self) -> bool:
        first, *others = operations(body(self.operation))
        return not others and first.operands[0] in list(body(self.operation).arguments)

    def input_places(self, place: Place) -> list[Place]:
        """Return where the op reads each input, for this place in its result."""
        found = []
        for number, dims in self.inputs.items():
            operand = self.operation.operands[number]
            shape = polys(
                place.shape[dim] if isinstance(dim, int) else size_of(operand, own)
                for own, dim in enumerate(dims)
            )
            at = [place.at[dim] if isinstance(dim, int) else dim for dim in dims]
            found.append(Place(operand, shape, at))
        return found

    def reads_elementwise(self, value: Value) -> bool:
        """Return whether each element of the result needs only the same element of `value`."""
        shape = self.operation.result.type.shape
        return all(
            value.type.shape == shape
            and all(dim == own or shape[own] == 1 for own, dim in enumerate(dims))
            for place, dims in self.inputs.items()
            if self.operation.operands[place] == value
        )


def _read_map(affine_map: Attribute) -> list[Any]:
    """Return a loop's number, a fixed coordinate, or else None, for each result of the map."""
    return [
        Address(Poly.of(result.value))
        if hasattr(result, "value")
        else getattr(result, "position", None)
        for result in affine_map.value.results
    ]


def _is_arithmetic(operation: Operation) -> bool:
    values = [*operation.operands, *operation.results]
    return operation.name.startswith(_ARITHMETIC) and all(str(v.type) in BY_BUILTIN for v in values)


def readers(value: Value) -> list[Operation]:
    """Return the ops that need the elements of `value`."""

    def reads(operation: Operation) -> bool:
        if generic := Elementwise.of(operation):
            return any(operation.operands[place] == value for place in generic.inputs)
        return bool(operation.name != "tensor.dim")

    return [operation for operation in dict.fromkeys(users(value)) if reads(operation)]


def address_in(write: ops.Write, at: Sequence[Address]) -> Address:
    """Convert coordinates in the written view to an address in the write's target."""
    if write.view is None or write.view.strides is None:
        return row_major(at, polys(write.shape))
    steps = zip(at, polys(write.view.strides), strict=True)
    return sum((along * step for along, step in steps), Address(Poly.of(write.view.offset)))


def viewed(value: Value) -> Value | None:
    """Return the tensor that `value` is a view of, one step back."""
    if view := made_by(value, *RESHAPES, "tensor.extract_slice", "linalg.transpose"):
        return view.operands[0]
    generic = Elementwise.of(producer(value))
    return generic.operation.operands[min(generic.inputs)] if generic and generic.is_view else None


def views_of(value: Value) -> list[Value]:
    """Return the tensors that are views of `value`, one step on."""
    results = [reader.result for reader in readers(value) if len(reader.results) == 1]
    return [view for view in results if (source := viewed(view)) is not None and source == value]


def consumers(*roots: Value) -> list[tuple[Operation, Value]]:
    """Return each op that reads these tensors through any views, with the view that it reads."""
    every = dict.fromkeys(reachable(roots, views_of))
    pairs = [(reader, view) for view in every for reader in readers(view)]
    return [(reader, view) for reader, view in pairs if every.keys().isdisjoint(reader.results)]


def base_of(value: Value) -> Value:
    while (earlier := viewed(value)) is not None:
        value = earlier
    return value


def permutation(operation: Operation | None) -> list[int] | None:
    """Map each dimension of a transpose's input to its result's. Return None for another op."""
    if operation is not None and operation.name == "linalg.transpose":
        order = list(operation.attributes["permutation"])
        return [order.index(dim) for dim in range(len(order))]
    generic = Elementwise.of(operation)
    if generic and generic.is_view and list(generic.inputs) == [0]:
        dims = [dim for dim in generic.inputs[0] if isinstance(dim, int)]
        if len(dims) == len(generic.inputs[0]) and sorted(dims) == sorted(generic.loops):
            return dims
    return None


@dataclass(frozen=True)
class Slice:
    """The part that a `tensor.extract_slice` or `tensor.insert_slice` names."""

    offsets: Sizes
    sizes: Sizes
    steps: Sizes
    kept: tuple[int, ...]  # The dimensions that the part has; the others are of size 1.

    @classmethod
    def of(cls, operation: Operation) -> Slice:
        inserts = operation.name == "tensor.insert_slice"
        dynamic = iter(list(operation.operands)[1 + inserts :])
        part = (operation.operands[0] if inserts else operation.result).type
        static = [[*operation.attributes[f"static_{n}"]] for n in ("offsets", "sizes", "strides")]
        offsets, sizes, steps = (
            polys([next(dynamic) if n == part.get_dynamic_size() else n for n in numbers])
            for numbers in static
        )
        kept = next(
            dims
            for dims in combinations(range(len(sizes)), part.rank)
            if [static[1][dim] for dim in dims] == part.shape
            and all(size == 1 for dim, size in enumerate(sizes) if dim not in dims)
        )
        return cls(offsets, sizes, steps, kept)

    def covers_the_same(self, other: Slice) -> bool:
        # A dynamic size is the part's own, which is the same where the rest is.
        sizes = all(a == b or a.static is b.static is None for a, b in zip(self.sizes, other.sizes))
        return sizes and (self.offsets, self.steps) == (other.offsets, other.steps)

    def coordinates(self, at: Sequence[Address]) -> list[Address]:
        inside = dict(zip(self.kept, at, strict=True))
        return [
            Address(offset) + inside.get(dim, Address()) * step
            for dim, (offset, step) in enumerate(zip(self.offsets, self.steps))
        ]


@dataclass(frozen=True)
class Place:
    """A tensor, with the coordinates in it that each position of a kernel reads or writes."""

    value: Value
    shape: Sizes
    at: Sequence[Address]

    @property
    def address(self) -> Address:
        return row_major(self.at, self.shape)


def overwritten_in(block: Block) -> set[Value]:
    """Return the tensors that this block writes in place. Buffers must have been placed."""
    return {op.operands[0] for op in operations(block) if ops.is_a(op, ops.Write)}


def size_of(value: Value, dim: int) -> int | Scalar:
    """Return a size of `value`, avoiding a `tensor.dim` that keeps a fused tensor alive."""
    static = value.type.shape[dim]
    if static != builder.DYNAMIC:
        return int(static)
    operation = producer(value)
    if op := ops.read(operation, ops.Op):
        number: int = value.result_number
        return op.results()[number].shape[dim]
    if made_by(value, "linalg.generic", "linalg.fill", "linalg.transpose"):
        outputs = list(operation.operands)[-len(operation.results) :]
        return size_of(outputs[value.result_number], dim)
    if made_by(value, *_CASTS):
        return size_of(operation.operands[0], dim)
    if made_by(value, "tensor.empty"):
        place = value.type.shape[:dim].count(static)
        return Scalar(operation.operands[place], INDEX)
    if made_by(value, "flow.dispatch"):  # Its last operands are its results' dynamic sizes.
        later = [n for r in operation.results[value.result_number :] for n in r.type.shape]
        return Scalar(list(operation.operands)[-later[dim:].count(static)], INDEX)
    return dim_of(value, dim)


def tensor_of(value: Value) -> Tensor:
    sizes = [size_of(value, dim) for dim in range(value.type.rank)]
    return Tensor(value, dtype_of(value), sizes_as_typed(value, sizes))


def substitute(value: Value, op: ops.Op, shape: Shape | None = None) -> Operation:
    """Insert an op, and replace `value` with its result, reshaped to `shape`."""
    (result,) = ops.place(op)
    stand_in = result.value
    if shape is not None or stand_in.type != value.type:
        stand_in = reshaped_like(result, value, result.shape if shape is None else shape)
    value.replace_all_uses_with(stand_in)
    return producer(result.value)


def reshaped_like(tensor: Tensor, like: Value, shape: Shape) -> Value:
    """Reshape a tensor to the type of `like`, whose sizes are `shape`."""
    sizes = dynamic_sizes(tensor.shape), dynamic_sizes(sizes_as_typed(like, shape))
    operands = [[tensor.value], *sizes]
    return builder.op("flow.tensor.reshape", operands, [like.type]).result


def sizes_as_typed(value: Value, shape: Sequence[Size]) -> Shape:
    """Make each size static or dynamic, as it is in the type of `value`."""
    pairs = zip(shape, value.type.shape, strict=True)
    return tuple(as_scalar(size, INDEX) if n < 0 else n for size, n in pairs)


def erase_unread(operation: Operation) -> None:
    """Erase an op that nothing reads. What still asks for its sizes gets an empty tensor."""
    for result in operation.results:
        if any(result.uses):
            with builder.before(operation):
                like = operation.operands[1] if operation.name == "tensor.insert_slice" else result
                is_free = operation.name in RESHAPES
                stand_in = operation.clone().result if is_free else tensor_of(like).blank().value
                result.replace_all_uses_with(stand_in)
    operation.erase()


def step_back(place: Place) -> Place | None:
    """Follow a view back to its source. Return None if strides cannot describe it."""
    operation = producer(place.value)
    if operation is None or not operation.operands:
        return None
    source = operation.operands[0]
    if operation.name in _CASTS:
        static = zip(source.type.shape, place.shape)
        return Place(source, tuple(s if n < 0 else Poly.of(n) for n, s in static), place.at)
    if operation.name == "tensor.extract_slice":
        shape = polys(tensor_of(source).shape)
        return Place(source, shape, Slice.of(operation).coordinates(place.at))
    if (generic := Elementwise.of(operation)) and generic.is_view:
        return generic.input_places(place)[0]
    if order := permutation(operation):
        return Place(source, tuple(place.shape[d] for d in order), [place.at[d] for d in order])
    if operation.name == "tensor.expand_shape":
        groups = [[dim.value for dim in g] for g in operation.attributes["reassociation"]]
        shapes = [[place.shape[dim] for dim in group] for group in groups]
        at = [row_major([place.at[d] for d in g], sizes) for g, sizes in zip(groups, shapes)]
        return Place(source, tuple(map(volume, shapes)), at)
    if operation.name not in RESHAPES:
        return None
    new, old = ([size for size in v.type.shape if size != 1] for v in (place.value, source))
    if new != old or (sum(size < 0 for size in old) > 1 and operation.name not in _REGROUPINGS):
        return None  # More than sizes of 1 come or go, or only a call will tell.
    kept = (dim for dim, size in enumerate(place.value.type.shape) if size != 1)
    dims = [None if size == 1 else next(kept) for size in source.type.shape]
    shape = polys(1 if dim is None else place.shape[dim] for dim in dims)
    return Place(source, shape, [Address() if dim is None else place.at[dim] for dim in dims])
