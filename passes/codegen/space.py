"""Describes the positions that a kernel visits, and evaluates expressions at them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce

from ..analysis import expression as ex
from ..analysis.expression import Address, Expression, Load
from ..analysis.poly import ONE, Poly, Sizes, polys, volume
from ..analysis.views import tensor_of
from ..dialect.access import Check
from ..dialect.order import bisect, bisect_unrolled, goes_after
from ..ir import Scalar, Size
from ..ir.control import choose, when
from ..ir.dtypes import C64, I64, U64
from ..ir.scalar import as_scalar, constant
from .kernel import Host, Kernel
from .memory import Pack

_GPU_VECTOR_BYTES, _CPU_VECTOR_BYTES = 16, 32
_MOST_UNROLLED_EDGES = 4096


class Space:
    """An iteration space over some dimensions of a shape. Contiguous neighbours are merged."""

    def __init__(
        self, shape: Sizes, roots: Sequence[Expression], dims: Collection[int] | None = None
    ) -> None:
        self.roots, self.nodes, self.loads = roots, list(ex.nodes(*roots)), ex.loads(*roots)
        self.indices = [node for node in self.nodes if isinstance(node, ex.Coordinate)]
        every = [node.address for node in self.nodes if isinstance(node, ex.Position)]
        # Each merged run goes by its innermost dimension; the others stay at zero.
        self.runs: list[tuple[int, Poly]] = []
        for dim, size in enumerate(shape):
            if size != 1 and (dims is None or dim in dims):
                outer = self.runs[-1][0] if self.runs else None
                if outer is not None and all(a.step(outer) == a.step(dim) * size for a in every):
                    size = self.runs.pop()[1] * size
                self.runs.append((dim, size))
        self.inner, self.width = self.runs[-1] if self.runs else (-1, ONE)
        self.count = volume(size for _, size in self.runs)

    @property
    def extents(self) -> list[Poly]:
        """The counts that positions and addresses run up to."""
        tensors = dict.fromkeys(load.value for load in self.loads)
        return [self.count, *(volume(polys(tensor_of(tensor).shape)) for tensor in tensors)]

    def lanes(self, host: Host, destination: Load | None = None, most: int = 64) -> int:
        """Return how many adjacent positions one thread can take at once."""
        scalar = [n for n in self.nodes if isinstance(n, ex.Coordinate | ex.Checked | ex.Bisection)]
        if self.inner < 0 or self.inner in ex.varies_along(*scalar):
            return 1
        widest = self.widest(destination)
        if not host.machine.is_gpu:
            is_contiguous = destination is None or self.is_contiguous(destination)
            simple = all(n.vectorizes for n in self.nodes if isinstance(n, ex.Apply))
            if not is_contiguous or not simple or any(n.dtype == C64 for n in self.nodes):
                return 1
            lanes = min(_CPU_VECTOR_BYTES // min(widest, 4), most)
            while lanes > (self.width.static or lanes):
                lanes //= 2
            return lanes
        lanes = min(_GPU_VECTOR_BYTES // widest, most)
        while lanes > 1 and not (
            self.width.is_multiple_of(lanes)
            and (destination is None or self.is_vector(destination, lanes))
        ):
            lanes //= 2
        return lanes

    def widest(self, destination: Load | None = None) -> int:
        """Return the bytes of the widest element that is read or written in order."""
        streamed = [n for n in self.loads if n is destination or self.is_contiguous(n)]
        return max((load.dtype.bytes for load in streamed), default=4)

    def is_contiguous(self, load: Load) -> bool:
        return load.address.step(self.inner) == 1

    def is_vector(self, load: Load, lanes: int) -> bool:
        """Return whether each `lanes` positions of a row are adjacent in memory, and aligned."""
        address = load.address
        others = [step for by, step in (*address.steps, *address.lookups) if by != self.inner]
        is_aligned = all(step.is_multiple_of(lanes) for step in (address.offset, *others))
        return load.is_aligned and is_aligned and self.is_contiguous(load)

    def vector_tensors(self, lanes: int) -> set[object]:
        """Return the tensors that are only accessed as vectors. A GPU's buffer has one type."""
        scattered = {load.value for load in self.loads if not self.is_vector(load, lanes)}
        return {load.value for load in self.loads} - scattered

    def coordinates(self, kernel: Kernel, flat: Scalar, *, rows: bool = False) -> dict[int, Size]:
        """Return the coordinates of the `flat`-th position, or with `rows` of that row."""
        runs, found = self.runs[:-1] if rows else self.runs, {}
        for dim, size in reversed(runs[1:]):
            flat, found[dim] = divmod(flat, kernel.size(size))
        return {**found, runs[0][0]: flat} if runs else {}

    @property
    def row_count(self) -> Poly:
        return volume(size for _, size in self.runs[:-1])

    def row(self, kernel: Kernel, number: Scalar) -> Reader:
        return Reader(kernel, self, self.coordinates(kernel, number, rows=True))

    def reader(self, kernel: Kernel, flat: Scalar, lanes: int = 1) -> Reader:
        return Reader(kernel, self, self.coordinates(kernel, flat), lanes)


class Reader:
    """Evaluates expressions at one position, and at the `lanes - 1` that follow it."""

    def __init__(
        self, kernel: Kernel, space: Space, at: Mapping[int, Size], lanes: int = 1
    ) -> None:
        self.kernel, self.space, self.at, self.lanes = kernel, space, at, lanes
        self.known: dict[Expression, Pack] = {}  # A kernel may add what it computes itself.
        self._validity: dict[ex.Coordinate, Scalar] = {}
        self._failures: list[tuple[Scalar, Check, Scalar]] = []  # Flag, check and value.

    def moved(self, at: Mapping[int, Size], lanes: int, space: Space | None = None) -> Reader:
        """Return a reader moved along dimensions that nothing evaluated so far depends on."""
        reader = Reader(self.kernel, space or self.space, {**self.at, **at}, lanes)
        reader.known, reader._validity = dict(self.known), dict(self._validity)
        return reader

    def hoist(self, dims: set[int]) -> None:
        """Evaluate the indices that stay the same along these dimensions, and check them."""
        for index in self.space.indices:
            if not dims & ex.varies_along(index):
                self(index)
        self.report()

    def report(self) -> None:
        """Report failed checks. This comes after the loads, so that no branch separates them."""
        flags = [has_failed for has_failed, _, _ in self._failures]
        with when(len(flags) < 2 or reduce(Scalar.__or__, flags)):
            for has_failed, check, value in self._failures:
                with when(has_failed):
                    self.kernel.fail(check, value)
        self._failures.clear()

    def is_vector(self, load: Load) -> bool:
        if self.lanes == 1 or not self.kernel.machine.is_gpu:
            return self.space.is_contiguous(load)
        return load.value in self.space.vector_tensors(self.lanes)

    def address(self, address: Address) -> Scalar:
        size = self.kernel.size
        total = size(address.offset)
        for dim, step in address.steps:
            total = self.at.get(dim, 0) * size(step) + total
        for coordinate, step in address.lookups:
            total = self(coordinate)[0] * size(step) + total
        return as_scalar(total, self.kernel.word)

    def __call__(self, node: Expression) -> Pack:
        if node not in self.known:
            self.known[node] = self._evaluate(node)
        return self.known[node]

    def _evaluate(self, node: Expression) -> Pack:
        match node:
            case ex.Number(dtype, int() | float() as number):
                return Pack([constant(number, dtype)])
            case ex.Number(dtype, value):
                return Pack([self.kernel.scalar(value, dtype)])
            case Load():
                return self._load(node)
            case ex.Position(dtype, address):
                return self._each_lane(address, lambda place: place.to(dtype))
            case ex.Apply(_, function, inputs):
                return Pack.map(function, *map(self, inputs))
            case ex.Coordinate(_, index, size, rule):
                limit = self.kernel.wide_size(size)
                at, self._validity[node] = rule.coordinate(self(index)[0], limit, self.kernel.word)
                return Pack([at])
            case ex.Valid(_, coordinates):
                for coordinate in coordinates:
                    self(coordinate)
                return Pack([reduce(Scalar.__and__, [self._validity[c] for c in coordinates])])
            case ex.After(_, checks, inner):
                for check in checks:
                    self(check)
                return self(inner)
            case ex.Bisection():
                return Pack([self._bisect(node).to(I64)])
            case ex.Guarded():
                return self._guarded(node)
            case ex.Checked(_, inner, check):
                value = self(inner)[0].to(I64)
                start, stop = self.kernel.wide_size(check.low), self.kernel.wide_size(check.high)
                is_outside = (value - start).seen_as(U64) >= (stop - start).seen_as(U64)
                self._failures.append((is_outside, check, value))
                return self(inner)
        raise AssertionError(f"unknown expression {node}")

    def _load(self, load: Load) -> Pack:
        if self.lanes > 1 and self.is_vector(load):
            buffer = self.kernel.read(load, self.lanes)
            return buffer.load(self.address(load.address), self.lanes)
        return self._each_lane(load.address, self.kernel.read(load).__getitem__)

    def _each_lane(self, address: Address, element: Callable[[Scalar], Scalar]) -> Pack:
        first, step = self.address(address), address.step(self.space.inner)
        if self.lanes == 1 or step == 0:
            return Pack([element(first)])
        scalars = [element(first + self.kernel.size(step * lane)) for lane in range(self.lanes)]
        return Pack(scalars if self.kernel.machine.is_gpu else [Pack.vector(scalars)])

    def _bisect(self, node: ex.Bisection) -> Scalar:
        value, length = self(node.value)[0], self.kernel.number(node.length)

        def is_before(place: Scalar) -> Scalar:
            edge = self.moved({ex.SEARCHED: place}, 1)(node.edge)[0]
            by_bits = not self.kernel.machine.compares_exactly
            return goes_after(value, edge, right=node.right, by_bits=by_bits)

        if 0 < (node.length.static or 0) <= _MOST_UNROLLED_EDGES:
            return bisect_unrolled(self.kernel.number(0), node.length.static or 0, is_before)
        return choose(length > 0, lambda: [bisect(length, is_before)], [length])[0]

    def _guarded(self, node: ex.Guarded) -> Pack:
        zero = constant(0, node.dtype)
        lanes = self.lanes if self.space.inner in ex.varies_along(node.inner) else 1
        zeros = [zero] * lanes if self.kernel.machine.is_gpu else [zero.splat(lanes)]
        valid = self(node.valid)[0]

        def inner() -> list[Scalar]:
            pack = self.moved({}, self.lanes)(node.inner)
            return [pack[lane % len(pack)] for lane in range(len(zeros))]

        return Pack(choose(valid, inner, zeros))
