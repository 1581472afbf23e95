"""The kernel that stores an expression: every copy, gather, fill and plain scatter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...analysis.expression import (
    Address,
    Apply,
    Bisection,
    Coordinate,
    Expression,
    Load,
    cost_of,
    nodes,
    varies_along,
)
from ...analysis.poly import Sizes, ceil_div, polys, volume
from ...ir.control import for_range, when
from ...ir.scalar import Scalar
from ...ir.tensor import Tensor
from ..kernel import Host, Kernel
from ..machine import CACHE_LINE, GROUP_SIZE
from ..memory import ALIGNMENT
from ..space import Reader, Space
from .loops import UNROLL, along_row, cpu_tasks, for_each, groups_for, row_at, row_count, share

_CPU_BLOCK = 1 << 14  # Long rows are cut into blocks of this many elements.
_CPU_ROWS = 4  # Rows that are moved together if they have the same indices.
_MOVE_COST = 32  # Instructions that take as long as moving one element.
_PAST_CACHE = 16 << 20  # Bytes written. With as many read, they overflow a CPU's usual cache.


@dataclass(frozen=True)
class Destination:
    tensor: Tensor  # With no value if the kernel is to make it.
    address: Address
    is_aligned: bool = True

    def as_load(self) -> Load:
        return Load(self.tensor.dtype, self.address, self.tensor.value, self.is_aligned)


@dataclass(frozen=True)
class Store:
    values: Expression
    destination: Destination
    condition: Expression | None = None


def move(
    host: Host,
    name: str,
    shape: Sizes,
    values: Expression,
    destination: Destination,
    condition: Expression | None = None,
) -> Tensor:
    """Store `values` at each position of `shape` where the condition holds."""
    return move_all(host, name, shape, [Store(values, destination, condition)])[0]


def move_all(host: Host, name: str, shape: Sizes, stores: Sequence[Store]) -> list[Tensor]:
    """Make several stores of one dtype in one kernel."""
    job = _Move(host, shape, stores)
    kernel = job.on_gpu(name) if host.machine.is_gpu else job.on_cpu(name)
    return [kernel.result(store.destination.tensor) for store in stores]


def weight_of(space: Space) -> int:
    """Return how many elements could be moved in the time that one position takes."""
    return 1 + cost_of(*space.roots) // _MOVE_COST


class _Move:
    """Plans the vectors of the stores, and builds their kernel for a GPU or for the CPU."""

    def __init__(self, host: Host, shape: Sizes, stores: Sequence[Store]) -> None:
        self._olds = olds = [store.destination.as_load() for store in stores]
        space = Space(shape, [*olds, *(e for s in stores for e in (s.values, s.condition) if e)])
        lanes = min(space.lanes(host, old) for old in olds)
        if host.machine.is_gpu and not {old.tensor for old in olds} <= space.vector_tensors(lanes):
            lanes = 1

        def blended(store: Store, old: Load) -> Store:
            if store.condition and lanes > 1 and space.inner in varies_along(store.condition):
                inputs = store.condition, store.values, old
                return Store(Apply(store.values.dtype, Scalar.blend, inputs), store.destination)
            return store

        self._host, self._space, self._lanes = host, space, lanes
        self._stores, self._in_place = [*map(blended, stores, olds)], olds[0].tensor is not None
        sizes = [volume(polys(store.destination.tensor.shape)) for store in stores]
        self._extents = [*space.extents(host), *sizes]

    def _prepare(self, reader: Reader, past_cache: bool) -> Callable[[Scalar | bool], None]:
        """Emit the loads now, and return a function that emits the stores."""
        packs = [reader(store.values) for store in self._stores]
        wanted = [reader(store.condition)[0] if store.condition else True for store in self._stores]
        addresses = [reader.address(old.address) for old in self._olds]

        def commit(allowed: Scalar | bool) -> None:
            reader.report()
            for store, pack, is_wanted, address in zip(self._stores, packs, wanted, addresses):
                with when(is_wanted & allowed):
                    buffer = reader.kernel.write(store.destination.tensor, self._lanes)
                    buffer.store(address, pack, reader.lanes, past_cache=past_cache)

        return commit

    def on_gpu(self, name: str) -> Kernel:
        host, space, lanes, old = self._host, self._space, self._lanes, self._olds[0]
        vectors = host.size(space.count) // lanes
        is_few = isinstance(vectors, int) and vectors <= host.machine.tuning.spare_threads
        # One vector to a thread fills the bus; scattered stores do best close together in time.
        is_wide = lanes * old.dtype.bytes * len(self._stores) >= 16
        is_scattered = old.address.step(space.inner) != 1
        # A search is a chain of loads, so a thread needs several to keep the bus busy.
        searches = any(isinstance(node, Bisection) for node in nodes(*space.roots))
        is_busy = cost_of(*space.roots) > 2 * _MOVE_COST and not searches
        unroll = 1 if is_few or is_wide or is_scattered or is_busy else UNROLL
        with host.kernel(name, ceil_div(vectors, GROUP_SIZE * unroll), *self._extents) as kernel:
            for _ in kernel.each_width():
                count = kernel.size(space.count) // lanes
                first = kernel.group * (GROUP_SIZE * unroll) + kernel.thread
                with when(first < count):
                    is_running: Scalar | bool = kernel.is_running() if self._in_place else True
                    places = [first + step * GROUP_SIZE for step in range(unroll)]
                    inside: list[Scalar | bool] = [True, *(place < count for place in places[1:])]
                    # A place past the end repeats the first, so that loads need no branch.
                    places[1:] = [(place < count).select(place, first) for place in places[1:]]
                    readers = (space.reader(kernel, place * lanes, lanes) for place in places)
                    for commit, is_inside in zip(
                        [self._prepare(r, False) for r in readers], inside
                    ):
                        commit(is_running & is_inside)
        return kernel

    def on_cpu(self, name: str) -> Kernel:
        host, space = self._host, self._space
        varying = varies_along(*(n for n in nodes(*space.roots) if isinstance(n, Coordinate)))
        is_short = (space.width.static or _CPU_BLOCK) < _CPU_BLOCK and len(space.runs) > 1
        if is_short and varying & {dim for dim, _ in space.runs} == {space.inner}:
            return self._by_columns(name)
        may_stream = self._in_place and all(map(self._overwrites_lines, self._olds, self._stores))
        least = _PAST_CACHE // self._olds[0].dtype.bytes // len(self._stores)
        blocks = ceil_div(host.size(space.width), _CPU_BLOCK)
        units = host.size(row_count(space)) * blocks
        tasks = cpu_tasks(host, host.size(space.count) * weight_of(space))
        each = ceil_div(units, tasks)
        with host.kernel(name, tasks, *self._extents) as kernel:
            is_running = kernel.is_running() if self._in_place else True
            is_large = may_stream and kernel.size(space.count) >= least
            for past_cache in [is_large] if isinstance(is_large, bool) else [False, True]:
                applies = isinstance(is_large, bool) or (is_large if past_cache else ~is_large)
                with when(is_running & applies):
                    for unit in for_range(*share(kernel, units, each)):
                        number, block = kernel.divide(unit, kernel.size(blocks))
                        row = row_at(kernel, space, number)
                        row.hoist({space.inner})
                        row.report()
                        start = block * _CPU_BLOCK if blocks != 1 else kernel.number(0)
                        stop = (start + _CPU_BLOCK).min(kernel.size(space.width))
                        for reader in along_row(row, start, stop, self._lanes):
                            self._prepare(reader, past_cache)(True)
                    if past_cache:
                        kernel.fence()
        return kernel

    def _by_columns(self, name: str) -> Kernel:
        """Load and check each index once for several rows, as in `x[:, index]`."""
        host, space = self._host, self._space
        together = min(row_count(space).static or _CPU_ROWS, _CPU_ROWS)
        units = ceil_div(host.size(row_count(space)), together)
        tasks = groups_for(host, units, together * host.size(space.width) * weight_of(space))
        with host.kernel(name, tasks, *self._extents) as kernel:
            is_running = kernel.is_running() if self._in_place else True
            for unit in for_each(kernel, units, tasks):
                last = kernel.number(row_count(space)) - 1  # It stands in for rows past the end.
                numbers = [(unit * together + n).min(last) for n in range(together)]
                rows = [space.coordinates(kernel, number, rows=True) for number in numbers]
                for column in for_range(kernel.number(0), kernel.size(space.width)):
                    shared = Reader(kernel, space, {space.inner: column})
                    shared.hoist({*rows[0]})
                    shared.report()
                    for commit in [self._prepare(shared.moved(row, 1), False) for row in rows]:
                        commit(is_running)
        return kernel

    def _overwrites_lines(self, old: Load, store: Store) -> bool:
        """Return whether the CPU may store past its cache, and so skip fetching the old lines."""
        line = CACHE_LINE // old.dtype.bytes
        return (
            self._lanes * old.dtype.bytes >= ALIGNMENT
            and self._space.width.is_multiple_of(line)
            and self._space.is_vector(old, line)
            and not any(isinstance(n, Load) and n.tensor == old.tensor for n in nodes(store.values))
        )
