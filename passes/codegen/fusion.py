"""Turns the ops that make a kernel's operand into an expression that the kernel evaluates."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from ..analysis.expression import (
    Address,
    After,
    Apply,
    Checked,
    Coordinate,
    Expression,
    Guarded,
    Load,
    Number,
    Position,
    Valid,
)
from ..analysis.poly import Poly, Sizes, clamp, polys
from ..analysis.views import Elementwise, Place, Views, readers, viewed, without_reshapes
from ..dialect.access import Access, Check
from ..dialect.ops import Compute, Gather, Lazy, behind
from ..ir.bindings import Value, attributes, body, made_by, operations, producer
from ..ir.dtypes import BY_BUILTIN, C64, F64, INDEX, DType
from ..ir.scalar import Scalar, Size
from ..ir.tensor import Tensor, dtype_of
from ..options import Bounds
from ..plan import Along, Axis, Direct, Fit, Lookup
from .bodies import Body

# With the target, the status and scratch, a kernel stays within Metal's 16 bindings.
_MAX_FUSED_INPUTS = 6
_MAX_FUSED_OPS = 48
_MAX_LISTED = 16  # Elements of a constant that goes into a kernel's code.


def can_fuse(generic: Elementwise) -> bool:
    """Not work in f64 on other types: IREE narrows that for targets that lack f64."""
    operation = generic.operation
    inner = [str(result.type) for op in operations(body(operation)) for result in op.results]
    outer = [str(value.type.element_type) for value in operation.operands]
    return ("f64" not in inner or "f64" in outer) and all(map(_can_pass, Body(generic).captured))


def _is_index_arithmetic(generic: Elementwise) -> bool:
    """Such work is done again by each kernel that needs it, which is cheaper than storing it."""
    operands = generic.operation.operands
    return len(generic.inputs) <= 2 and all(dtype_of(value).is_integer for value in operands)


def _can_pass(scalar: Value) -> bool:
    """Whether a kernel can be given this scalar of the host's."""
    is_constant = made_by(scalar, "arith.constant") is not None
    return is_constant or BY_BUILTIN[str(scalar.type)] not in (C64, F64)


class Fuser:
    """Makes the expressions of one kernel."""

    def __init__(self, views: Views) -> None:
        self._views = views
        self._spare_inputs = _MAX_FUSED_INPUTS
        self._spare_ops = _MAX_FUSED_OPS

    def express(self, tensor: Tensor, at: Sequence[Address]) -> Expression:
        expression = self._express(Place(tensor.value, polys(tensor.shape), at), True)
        if expression.dtype == tensor.dtype:
            return expression
        if isinstance(expression, Load):
            return replace(expression, dtype=tensor.dtype)
        return Apply(tensor.dtype, lambda x: x.seen_as(tensor.dtype), (expression,))

    def follow(
        self, axes: Sequence[Axis], shape: Sequence[Size], at: Sequence[Address]
    ) -> list[Address]:
        """The coordinates that direct axes give; zero for the others."""

        def coordinate(axis: Axis | Direct, size: Size) -> Address:
            if not isinstance(axis, Along):
                return Address()
            moves = clamp(size - 1, 0, 1) if axis.fit is Fit.STRETCH else 1
            return at[axis.dim] * Poly.of(moves)

        return [coordinate(axis, size) for axis, size in zip(axes, shape, strict=True)]

    def locate(
        self,
        access: Access,
        shape: Sequence[Size],
        at: Sequence[Address],
        checks: Sequence[Check | None] = (),
    ) -> tuple[list[Address], list[Coordinate]]:
        """Where an access points in a tensor of `shape`. The given checks are made on the way."""
        located, coordinates = self.follow(access.plan.axes, shape, at), []
        for number, ((dim, lookup), index) in enumerate(zip(access.plan.lookups, access.indices)):
            assert isinstance(lookup, Lookup)
            read = self.express(index.tensor, self.follow(lookup.axes, index.tensor.shape, at))
            if checks and (check := checks[number]):
                read = checked(read, check)
            coordinates.append(Coordinate(INDEX, read, Poly.of(shape[dim]), index.rule))
            located[dim] = Address.at(coordinates[-1])
        return located, coordinates

    def gather(self, op: Gather, at: Sequence[Address], *, checking: bool) -> Expression:
        source, access = op.source, op.access
        located, coordinates = self.locate(
            access, source.shape, at, op.checks() if checking else ()
        )
        element = self.express(source, located)
        # A dynamic dimension may be empty, and then there is no safe element to read instead.
        unsafe = [
            coordinate
            for coordinate, index, (dim, _) in zip(coordinates, access.indices, access.plan.lookups)
            if index.rule.may_miss(source.shape[dim])
            or (index.rule.bounds is Bounds.ERROR and coordinate.size.static is None)
        ]
        if unsafe:
            element = Guarded(element.dtype, Valid.of(unsafe), element)
        checks = tuple(c.index for c in coordinates if isinstance(c.index, Checked))
        return After(element.dtype, checks, element) if checks else element

    def _express(self, place: Place, is_exclusive: bool) -> Expression:
        value, dtype = place.value, dtype_of(place.value)
        is_exclusive = is_exclusive and len(readers(value)) <= 1
        if (number := self._uniform(without_reshapes(value), dtype)) is not None:
            return number
        if earlier := self._views.step_back(place):
            return self._express(earlier, is_exclusive)
        generic = Elementwise.of(producer(value))
        is_worth_it = generic is not None and (is_exclusive or _is_index_arithmetic(generic))
        if generic and (generic.is_view or (is_worth_it and self._takes(generic))):
            return self._elementwise(generic, place, is_exclusive)
        lazy = behind(self._views.builder, value, Lazy) if is_exclusive else None
        if isinstance(lazy, Compute) and not lazy.pinned:
            return self._express(Place(lazy.values.value, place.shape, place.at), True)
        if isinstance(lazy, Gather) and not lazy.pinned and self._spend(len(lazy.access.indices)):
            return self.gather(lazy, place.at, checking=False)
        tensor = without_reshapes(value)
        return _listed(tensor, place) or Load(dtype, place.address, tensor, _is_aligned(tensor))

    def _uniform(self, value: Value, dtype: DType) -> Number | None:
        if made_by(value, "tensor.empty"):
            return Number(dtype, 0)
        fill = made_by(value, "linalg.fill", "tensor.splat", "tensor.from_elements")
        if fill and (fill.name != "tensor.from_elements" or len(fill.operands) == 1):
            scalar = fill.operands[0]
            return (
                Number(dtype, scalar)
                if str(scalar.type) == dtype.builtin and _can_pass(scalar)
                else None
            )
        literal = made_by(value, "arith.constant")
        if literal and getattr(literal.attributes["value"], "is_splat", False) and dtype != C64:
            return Number(dtype, literal.attributes["value"].get_splat_value().value)
        return None

    def _takes(self, generic: Elementwise) -> bool:
        self._spare_ops -= 1
        return self._spare_ops >= 0 and can_fuse(generic) and self._spend(len(generic.inputs) - 1)

    def _spend(self, inputs: int) -> bool:
        if inputs > self._spare_inputs:
            return False
        self._spare_inputs -= max(inputs, 0)
        return True

    def _elementwise(self, generic: Elementwise, place: Place, is_exclusive: bool) -> Expression:
        inputs: list[Expression] = []
        for number, dims in generic.inputs.items():
            operand = generic.operation.operands[number]
            at = [place.at[dim] if isinstance(dim, int) else dim for dim in dims]
            shape: Sizes = tuple(
                place.shape[dim]
                if isinstance(dim, int)
                else Poly.of(self._views.size(operand, own))
                for own, dim in enumerate(dims)
            )
            inputs.append(self._express(Place(operand, shape, at), is_exclusive))
        if generic.is_view:
            return inputs[0]
        function = Body(generic)
        inputs += [Position(INDEX, place.at[generic.loops[loop]]) for loop in function.loops]
        inputs += [Number(BY_BUILTIN[str(value.type)], value) for value in function.captured]
        return Apply(
            dtype_of(place.value), function, (*inputs, Number(INDEX, 0)), function.vectorizes
        )


def _listed(tensor: Value, place: Place) -> Expression | None:
    """A short constant, as in `x[[0, 2]]`. A program with constant buffers cannot be replayed."""
    literal, dtype = made_by(tensor, "arith.constant"), dtype_of(tensor)
    if not literal or not hasattr(literal.attributes["value"], "is_splat") or dtype == C64:
        return None
    shape = tuple(tensor.type.shape)
    if not 0 < math.prod(shape) <= _MAX_LISTED:
        return None

    def element(address: Scalar) -> Scalar:
        copy = address.builder.op(literal.name, [], [tensor.type], attributes(literal)).result
        table = Tensor(address.builder, copy, dtype, shape)
        found, *others = map(table.element, itertools.product(*map(range, shape)))
        for number, other in enumerate(others, 1):
            found = address.eq(number).blend(other, found)
        return found

    return Apply(dtype, element, (Position(INDEX, place.address),), False)


def checked(inner: Expression, check: Check) -> Checked:
    low, high, limit = polys([check.low, check.high, check.limit])
    return Checked(inner.dtype, inner, low, high, limit, check.fault)


def _is_aligned(tensor: Value) -> bool:
    """IREE may turn what is left of a slice into an offset in its source's buffer."""
    while not made_by(tensor, "tensor.extract_slice"):
        generic = Elementwise.of(producer(tensor))
        earlier = viewed(tensor)
        if earlier is None and generic and len(generic.inputs) == 1:
            earlier = generic.operation.operands[min(generic.inputs)]
        if earlier is None:
            return True
        tensor = earlier
    return False
