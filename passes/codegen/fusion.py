"""Turns the ops that make a kernel's operand into an expression that the kernel evaluates.

A producer is fused if only this kernel needs it, or if it is cheap to recompute.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..analysis import expression as ex
from ..analysis import views
from ..analysis.expression import Address, Expression, Load
from ..analysis.poly import Poly, Sizes, clamp, polys, volume
from ..dialect.access import NEAREST, Access, Check
from ..dialect.combine import accumulator_of
from ..dialect.ops import Compute, Gather, Lazy, Origin, Reduce, Search, is_a, read, read_producer
from ..ir import Operation, Scalar, Size, Tensor, Value, builder
from ..ir.bindings import attributes, body, made_by, operations, producer, reachable, through
from ..ir.dtypes import BOOL, BY_BUILTIN, C64, F64, I64, INDEX
from ..ir.tensor import dtype_of, is_splat
from ..options import Bounds
from ..plan import Along, Axis, Direct, Fit
from .kernel import Host

# Metal has 16 bindings. A kernel that only makes a tensor needs one for it, and two for the status.
_MAX_TENSORS, _MAX_TENSORS_BESIDE_SCRATCH = 13, 8
_MAX_OPS, _MAX_DEPTH = 512, 48
_CHEAP_LOADS, _CHEAP_COST, _CHEAP_DEPTH = 3, 48, 8
_MAX_LISTED = 16  # Elements of a constant that goes into a kernel's code.
_MAX_UNROLLED = 8  # Elements of a row that one thread combines with no loop.
_MAX_PARTS, _MAX_CONCATENATED = 4, 1 << 16
_MATH_COST = 8  # Instructions for an op of the math dialect.


def can_fuse(generic: views.Elementwise) -> bool:
    """Return whether we can fuse this op. Work in f64 on other types is left for IREE to narrow."""
    operation = generic.operation
    inner = [str(result.type) for op in operations(body(operation)) for result in op.results]
    outer = [str(value.type.element_type) for value in operation.operands]
    return ("f64" not in inner or "f64" in outer) and all(map(_can_pass, _Body(generic).captured))


def is_small_concatenation(counts: Sequence[int]) -> bool:
    """Return whether parts with these numbers of elements are joined in the kernel that reads."""
    return len(counts) <= _MAX_PARTS and sum(counts) <= _MAX_CONCATENATED


def _can_pass(scalar: Value) -> bool:
    """Return whether a scalar of the host's can be passed to a kernel."""
    is_constant = made_by(scalar, "arith.constant") is not None
    return is_constant or BY_BUILTIN[str(scalar.type)] not in (C64, F64)


@dataclass(unsafe_hash=True)
class _Body:
    """Replays a generic's body, on its inputs' elements, loop counters and captured scalars."""

    _yield: Operation  # Bodies are equal if they end in the same op.

    def __init__(self, generic: views.Elementwise) -> None:
        block = body(generic.operation)
        *steps, self._yield = operations(block)
        counters = [op for op in steps if op.name == "linalg.index"]
        self._steps = [op for op in steps if op.name != "linalg.index"]
        self.loops: list[int] = [op.attributes["dim"].value for op in counters]
        inside = {*block.arguments, *(result for op in steps for result in op.results)}
        used = [value for op in (*steps, self._yield) for value in op.operands]
        self.captured: list[Value] = list(dict.fromkeys(v for v in used if v not in inside))
        self._parameters = [block.arguments[place] for place in generic.inputs]
        self._parameters += [op.result for op in counters] + self.captured
        self.vectorizes = not any("complex" in str(value.type) for value in (*inside, *used))
        self.cost = sum(_MATH_COST if op.name.startswith("math.") else 1 for op in self._steps)

    def __call__(self, *scalars: Scalar) -> Scalar:
        known = dict(zip(self._parameters, scalars))
        for step in self._steps:
            operands = [known[value] for value in step.operands]
            dtypes = [BY_BUILTIN[str(result.type)] for result in step.results]
            lanes = max((operand.lanes for operand in operands), default=1)
            if step.name == "arith.select" and (dtypes[0].is_float or dtypes[0] == C64):
                # Fast math may assume that no float is infinite, even one that is only chosen.
                results = [operands[0].blend(*operands[1:])]
            elif step.name == "arith.extui" and operands[0].dtype == BOOL:
                results = [operands[0].counted(dtypes[0])]
            else:
                values = [operand.splat(lanes).value for operand in operands]
                types = [builder.scalar_type(dtype, lanes) for dtype in dtypes]
                copy = builder.op(step.name, values, types, attributes(step))
                results = [Scalar(v, d, lanes) for v, d in zip(copy.results, dtypes)]
            known.update(zip(step.results, results))
        return known[self._yield.operands[0]]


class Fuser:
    """Makes the expressions of one kernel.

    `shape` is given for a kernel that fills a new tensor of that shape. Such a kernel also fuses
    searches, reductions and bounds checks.
    """

    def __init__(self, host: Host, shape: Sizes | None = None) -> None:
        self._host = host
        self.shape = shape  # A reduction's rows are added as further dimensions.
        self.rows: list[int] = []  # The dimensions that the reductions run along.
        self.may_reduce = shape is not None
        self._limit = _MAX_TENSORS_BESIDE_SCRATCH if shape is None else _MAX_TENSORS
        self._spare_ops = _MAX_OPS
        self._bound: set[Value] = set()  # The tensors that finished expressions load.
        self._known: dict[object, Expression] = {}
        self._loaded: dict[Expression, frozenset[Value]] = {}
        self._feeds: dict[Value, bool] = {}
        self._origins: dict[Expression, Origin] = {}  # Of the nodes that stand for `tmi` ops.
        self._terms = 1  # The product of the rows that are being unrolled.
        # By a gather and the unrolled terms that it takes to see all of its indices: the
        # checks of each term so far.
        self._checks: dict[tuple[Operation, int], dict[object, list[Expression]]] = {}

    def express(self, tensor: Tensor, at: Sequence[Address], depth: int = 0) -> Expression:
        """Express an element. At depth 0 it is the kernel's operand, and its tensors are bound."""
        expression = self._operand(tensor, at, depth)
        if not depth:
            if len(self._bound | self._tensors(expression)) > self._limit:
                place = views.Place(tensor.value, polys(tensor.shape), at)
                expression = _as_dtype(self._load(place), tensor)
            self._bound |= self._tensors(expression)
        return expression

    @property
    def is_full(self) -> bool:
        """Whether the expressions so far load as many tensors as a kernel may."""
        return len(self._bound) >= self._limit

    def origin_of(self, root: Expression) -> Origin | None:
        """Return the origin of the first `tmi` op that this expression does the work of, if any."""
        return next((self._origins[n] for n in ex.nodes(root) if n in self._origins), None)

    def checked_by(self, root: Expression) -> list[Operation]:
        """Return the gathers all of whose indices this expression checks."""
        sure = {*reachable([root], lambda n: [n.valid] if type(n) is ex.Guarded else n.children())}
        return [
            gather
            for (gather, needed), terms in self._checks.items()
            if sum(map(sure.issuperset, terms.values())) == needed
        ]

    def locate(
        self,
        access: Access,
        shape: Sequence[Size],
        at: Sequence[Address],
        checks: Sequence[Check | None] = (),
        depth: int = 0,
    ) -> tuple[list[Address], list[ex.Coordinate]]:
        """Return where an access points in a tensor of `shape`, and make the given checks."""
        located, coordinates = _follow(access.plan.axes, shape, at), []
        for number, (dim, axes, index) in enumerate(access.lookups):
            found = self.express(index.tensor, _follow(axes, index.tensor.shape, at), depth)
            check, size = checks[number] if checks else None, Poly.of(shape[dim])
            key = found, size, index.rule, check and check.fault
            found = ex.Checked(found.dtype, found, check) if check else found
            coordinate = self._known.setdefault(key, ex.Coordinate(INDEX, found, size, index.rule))
            assert isinstance(coordinate, ex.Coordinate)
            coordinates.append(coordinate)
            located[dim] = Address.at(coordinate)
        return located, coordinates

    def lazy(
        self, operation: Operation, op: Lazy, at: Sequence[Address], depth: int = 0
    ) -> Expression | None:
        """Express an element of the op's result. At depth 0 the kernel is the op's own."""
        match op:
            case Gather():
                return self._gather(operation, op, at, depth)
            case Search() if not depth or self._count(at) == self._count() == _count(op):
                return self._search(op, at, depth)
            case Reduce():
                return self._reduce(op, at, depth)
            case Compute():
                return self._operand(op.values, at, depth, is_exclusive=True)
        return None

    def _gather(
        self, operation: Operation, op: Gather, at: Sequence[Address], depth: int
    ) -> Expression:
        source, access = op.source, op.access
        fixed = {dim: at[dim] for dim in sorted(access.plan.index_dims) if _is_fixed(at[dim])}
        terms = volume(Poly.of(access.plan.shape[dim]) for dim in fixed).static or 0
        is_checking = not depth or (0 < terms <= self._terms and self._can_check(operation, op, at))
        wanted = op.checks() if is_checking else ()
        located, coordinates = self.locate(access, source.shape, at, wanted, depth)
        element = self.express(source, located, depth)
        # A dynamic dimension may be empty, and then there is no safe element to read instead.
        unsafe = [
            coordinate
            for coordinate, (dim, _, index) in zip(coordinates, access.lookups)
            if index.rule.may_miss(source.shape[dim])
            or (index.rule.bounds is Bounds.ERROR and coordinate.size.static is None)
        ]
        if unsafe:
            element = ex.Guarded(element.dtype, ex.Valid(BOOL, tuple(unsafe)), element)
        checks: list[Expression] = [c.index for c in coordinates if isinstance(c.index, ex.Checked)]
        if is_checking:
            self._checks.setdefault((operation, terms), {})[*fixed.items()] = checks
        return ex.After(element.dtype, tuple(checks), element)

    def _can_check(self, operation: Operation, op: Gather, at: Sequence[Address]) -> bool:
        """Return whether this kernel sees every index, with no write between it and the gather.

        Dimensions with a fixed coordinate do not count: `checked_by` sees to those.
        """

        def sees_all(axes: Sequence[Direct], shape: Sequence[Size]) -> bool:
            there = _follow(axes, shape, at)
            moving = [size for size, address in zip(shape, there) if not _is_fixed(address)]
            return self._count(there) == volume(polys(moving))

        if self.shape is None or not self._host.follows_last_write(operation):
            return False
        return volume(self.shape).is_zero_with(_count(op)) and all(
            sees_all(axes, index.tensor.shape) for _, axes, index in op.access.lookups
        )

    def _count(self, at: Sequence[Address] | None = None) -> Poly | None:
        """Count the kernel's positions, or the distinct elements that they reach at `at`."""
        if self.shape is None or any(address.lookups for address in at or ()):
            return None
        return volume(self.shape if at is None else [self.shape[dim] for dim in ex.dims_of(at)])

    def _search(self, op: Search, at: Sequence[Address], depth: int) -> Expression:
        along = [*at[: op.edges.rank - 1], Address.along(ex.SEARCHED)]
        edge = self._operand(op.edges, along, depth, is_exclusive=False)
        value = self._operand(op.values, at, depth)
        return ex.Bisection(I64, value, edge, Poly.of(op.edges.shape[-1]), op.right)

    def _reduce(self, op: Reduce, at: Sequence[Address], depth: int) -> Expression | None:
        dtype, sizes = op.values.dtype, polys(op.values.shape)
        along = [dim for dim in op.reduced if sizes[dim] != 1]

        def term(row: Sequence[Address]) -> Expression:
            kept, placed = iter(at), dict.fromkeys(op.reduced, Address()) | dict(zip(along, row))
            there = [placed[dim] if dim in placed else next(kept) for dim in range(len(sizes))]
            return self._operand(op.values, there, depth)

        def total(*terms: Scalar) -> Scalar:
            wide = [x.to(accumulator_of(dtype)) for x in terms]
            return functools.reduce(op.combine.apply, wide, op.combine.start(dtype)).to(dtype)

        if op.parts is None and 0 < (length := Poly.of(op.length).static or 0) <= _MAX_UNROLLED:
            every = itertools.product(*(range(sizes[dim].static or 0) for dim in along))
            self._terms *= length
            terms = tuple(term([Address(Poly.of(n)) for n in row]) for row in every)
            self._terms //= length
            return ex.Apply(dtype, total, terms, cost=len(terms))
        may_reduce = self.may_reduce and op.parts is None and self._count(at) == _count(op)
        if (depth and not may_reduce) or not self._take_rows(at, [sizes[dim] for dim in along]):
            return None
        assert self.shape is not None
        row = [Address.along(dim) for dim in self.rows]
        everywhere = sorted({*ex.dims_of(at), *self.rows})
        address = ex.row_major(
            [*map(Address.along, everywhere)], [self.shape[d] for d in everywhere]
        )
        return ex.Reduction(dtype, address, term(row), op.combine)

    def _take_rows(self, at: Sequence[Address], sizes: list[Poly]) -> bool:
        """Claim the dimensions that `at` does not vary along as rows. Return whether they fit."""
        assert self.shape is not None
        rest = [dim for dim, n in enumerate(self.shape) if n != 1 and dim not in ex.dims_of(at)]
        if not rest and not self.rows:
            rest = [*range(len(self.shape), len(self.shape) + len(sizes))]
            self.shape += tuple(sizes)
        if self.rows not in ([], rest) or [self.shape[dim] for dim in rest] != sizes:
            return False
        self.rows = rest
        return True

    def _operand(
        self, tensor: Tensor, at: Sequence[Address], depth: int, is_exclusive: bool = True
    ) -> Expression:
        place = views.Place(tensor.value, polys(tensor.shape), at)
        return _as_dtype(self._express(place, is_exclusive, depth + 1), tensor)

    def _express(self, place: views.Place, is_exclusive: bool, depth: int) -> Expression:
        key = place.value, *place.at
        if key not in self._known:
            is_exclusive = is_exclusive and (
                len(views.readers(place.value)) <= 1 or self._only_feeds_kernel(place.value)
            )
            self._known[key] = self._fused(place, is_exclusive, depth) or self._load(place)
        return self._known[key]

    def _fused(self, place: views.Place, is_exclusive: bool, depth: int) -> Expression | None:
        value, operation = place.value, producer(place.value)
        if (number := _uniform(views.without_reshapes(value))) is not None:
            return number
        if earlier := views.step_back(place):
            return self._express(earlier, is_exclusive, depth)
        if depth > _MAX_DEPTH or self._spare_ops <= 0:
            return None
        if (generic := views.Elementwise.of(operation)) and can_fuse(generic):
            self._spare_ops -= is_exclusive
            deeper = depth + 1 if is_exclusive else max(depth + 1, _MAX_DEPTH - _CHEAP_DEPTH)
            found = self.elementwise(generic, place, is_exclusive, deeper)
            is_worth_it = is_exclusive or (_is_cheap(found) and not _stores_a_step(found, value))
            return found if is_worth_it else None
        if is_exclusive and made_by(value, "tensor.concat"):
            return self._concatenation(operation, place, depth + 1)
        op = read_producer(value, Lazy) if is_exclusive else None
        fused = self.lazy(operation, op, place.at, depth) if op and not op.pinned else None
        if op is None or fused is None or len(self._tensors(fused)) > self._limit:
            return None
        self._origins[fused] = op.origin
        return fused

    def _concatenation(
        self, operation: Operation, place: views.Place, depth: int
    ) -> Expression | None:
        """Read every part at its nearest element, and choose one. That only pays for small ones."""
        dim, shapes = operation.attributes["dim"].value, [x.type.shape for x in operation.operands]
        is_static = all(size > 0 for shape in shapes for size in shape)
        if not is_static or not is_small_concatenation([*map(math.prod, shapes)]):
            return None
        start, found = 0, None
        for part, shape in zip(operation.operands, shapes):
            position = ex.Position(I64, place.at[dim])
            within = ex.Apply(I64, lambda x, start=start: x - start, (position,), False)
            at = [*place.at]
            at[dim] = Address.at(ex.Coordinate(INDEX, within, Poly.of(shape[dim]), NEAREST))
            own = self._express(views.Place(part, polys(shape), at), True, depth)
            inputs = (within, own, found or own)
            found = ex.Apply(own.dtype, lambda n, new, old: (n >= 0).blend(new, old), inputs, False)
            start += shape[dim]
        return found if found and len(self._tensors(found)) <= self._limit else None

    def elementwise(
        self,
        generic: views.Elementwise,
        place: views.Place,
        is_exclusive: bool = True,
        depth: int = 1,
    ) -> Expression:
        """Fuse an elementwise op. If it would bind too many tensors, load its largest inputs."""
        places = generic.input_places(place)
        inputs = [self._express(each, is_exclusive, depth) for each in places]
        for number in sorted(range(len(inputs)), key=lambda n: -len(self._tensors(inputs[n]))):
            if len(frozenset().union(*map(self._tensors, inputs))) > self._limit:
                inputs[number] = self._load(places[number])
        function, dtype = _Body(generic), dtype_of(place.value)
        inputs += [ex.Position(INDEX, place.at[generic.loops[loop]]) for loop in function.loops]
        inputs += [ex.Number(BY_BUILTIN[str(value.type)], value) for value in function.captured]
        inputs.append(ex.Number(INDEX, 0))  # An `Apply` needs an input, and the op may have none.
        return ex.Apply(dtype, function, tuple(inputs), function.vectorizes, function.cost)

    def _tensors(self, node: Expression) -> frozenset[Value]:
        if node not in self._loaded:
            own = [node.value] if isinstance(node, Load) else []
            self._loaded[node] = frozenset(own).union(*map(self._tensors, node.children()))
        return self._loaded[node]

    def _load(self, place: views.Place) -> Expression:
        tensor, dtype = views.without_reshapes(place.value), dtype_of(place.value)
        return _listed(tensor, place) or Load(dtype, place.address, tensor, _is_aligned(tensor))

    def _only_feeds_kernel(self, value: Value, depth: int = 0) -> bool:
        """Return whether every use of `value` is fused into this kernel, element for element."""

        def passes_on(reader: Operation) -> bool:
            if reader in self._host.lowered:
                return True
            op = read(reader, Lazy)
            is_table = isinstance(op, Gather | Search) and reader.operands[0] == value
            is_elementwise = reader.name in views.RESHAPES or views.Elementwise.of(reader) or op
            is_fused = bool(is_elementwise) and not is_table and not (op and op.pinned)
            return is_fused and self._only_feeds_kernel(reader.result, depth + 1)

        if value not in self._feeds:
            self._feeds[value] = depth <= _MAX_DEPTH and all(map(passes_on, views.readers(value)))
        return self._feeds[value]


def _follow(axes: Sequence[Axis], shape: Sequence[Size], at: Sequence[Address]) -> list[Address]:
    """Return the coordinates that the direct axes give, and zero for the looked-up ones."""
    found = []
    for axis, size in zip(axes, shape, strict=True):
        moves = clamp(size - 1, 0, 1) if isinstance(axis, Along) and axis.fit is Fit.STRETCH else 1
        found.append(at[axis.dim] * Poly.of(moves) if isinstance(axis, Along) else Address())
    return found


def _count(op: Lazy) -> Poly:
    return volume(polys(op.results()[0].shape))


def _is_fixed(address: Address) -> bool:
    return not ex.dims_of([address]) and not address.lookups and address.offset.static is not None


def _is_cheap(root: Expression) -> bool:
    every = list(ex.nodes(root))
    is_plain = not any(isinstance(node, ex.Reduction | ex.Bisection) for node in every)
    is_short = len(ex.loads(root)) <= _CHEAP_LOADS and ex.cost_of(root) <= _CHEAP_COST + len(every)
    return is_plain and is_short


def _stores_a_step(root: Expression, value: Value) -> bool:
    """Whether a tensor as large as `value` would be stored only to work `value` out again."""
    alike = [load.value for load in ex.loads(root) if load.value.type.shape == value.type.shape]
    steps = [producer(x) for x in alike if len(views.readers(x)) == 1]
    return any(is_a(step, Gather) or views.Elementwise.of(step) for step in steps)


def _as_dtype(expression: Expression, tensor: Tensor) -> Expression:
    """Give an expression its tensor's signedness, which a `tmi` op has and the IR lacks."""
    if expression.dtype == tensor.dtype:
        return expression
    if isinstance(expression, Load):
        return replace(expression, dtype=tensor.dtype)
    return ex.Apply(tensor.dtype, lambda x: x.seen_as(tensor.dtype), (expression,))


def _uniform(value: Value) -> ex.Number | None:
    dtype = dtype_of(value)
    if made_by(value, "tensor.empty"):
        return ex.Number(dtype, 0)
    fill = made_by(value, "linalg.fill", "tensor.splat", "tensor.from_elements")
    generic = views.Elementwise.of(producer(value))
    if generic and not generic.inputs and len(steps := operations(body(generic.operation))) == 1:
        fill = steps[0]  # It only yields a number from outside.
    if fill and (fill.name != "tensor.from_elements" or len(fill.operands) == 1):
        scalar = fill.operands[0]
        is_passed = str(scalar.type) == dtype.builtin and _can_pass(scalar)
        return ex.Number(dtype, scalar) if is_passed else None
    if is_splat(value) and dtype != C64:
        return ex.Number(dtype, producer(value).attributes["value"].get_splat_value().value)
    return None


def _listed(tensor: Value, place: views.Place) -> Expression | None:
    """Inline a short constant, as in `x[[0, 2]]`, since a constant buffer cannot be replayed."""
    literal, dtype = made_by(tensor, "arith.constant"), dtype_of(tensor)
    if not literal or not hasattr(literal.attributes["value"], "is_splat") or dtype == C64:
        return None
    shape = tuple(tensor.type.shape)
    if not 0 < math.prod(shape) <= _MAX_LISTED:
        return None

    def element(address: Scalar) -> Scalar:
        copy = builder.op(literal.name, [], [tensor.type], attributes(literal)).result
        table = Tensor(copy, dtype, shape)
        found, *others = map(table.element, itertools.product(*map(range, shape)))
        for number, other in enumerate(others, 1):
            found = address.eq(number).blend(other, found)
        return found

    return ex.Apply(dtype, element, (ex.Position(INDEX, place.address),), False)


def _is_aligned(tensor: Value) -> bool:
    """Return whether the buffer is aligned. IREE may turn a slice into an offset binding."""
    while True:
        tensor = through(tensor, *views.RESHAPES, "linalg.transpose")
        generic = views.Elementwise.of(producer(tensor))
        if not generic or len(generic.inputs) != 1:
            return not made_by(tensor, "tensor.extract_slice")
        tensor = generic.operation.operands[min(generic.inputs)]
