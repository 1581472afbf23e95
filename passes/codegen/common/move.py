"""The kernel that stores an expression: every copy, gather, fill and plain scatter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...analysis.expression import Apply, Bisection, Expression, Load, cost_of, loads, varies_along
from ...analysis.poly import Sizes, ceil_div
from ...ir import Scalar
from ...ir.bindings import made_by
from ...ir.control import for_range, when
from ..kernel import Host
from ..machine import CACHE_LINE, GROUP_SIZE
from ..memory import ALIGNMENT
from ..space import Reader, Space
from .loops import UNROLL, along_row, cpu_tasks, for_each, groups_for, share

_CPU_BLOCK = 1 << 14  # Long rows are cut into blocks of this many elements.
_CPU_ROWS = 4  # Rows that are moved together if they have the same indices.
_MOVE_COST = 32  # Instructions that take as long as moving one element.
_PAST_CACHE = 16 << 20  # Bytes written. With as many read, they overflow a CPU's usual cache.


@dataclass(frozen=True)
class Store:
    values: Expression
    destination: Load
    condition: Expression | None = None


def move(host: Host, name: str, shape: Sizes, *stores: Store) -> None:
    """Make stores of one dtype, at each position of `shape` where their conditions hold."""
    job = _Move(host, shape, stores)
    job.on_gpu(name) if host.machine.is_gpu else job.on_cpu(name)


def weight_of(space: Space) -> int:
    """Return how many elements could be moved in the time that one position takes."""
    return 1 + cost_of(*space.roots) // _MOVE_COST


class _Move:
    """Plans the vectors of the stores, and builds their kernel for a GPU or for the CPU."""

    def __init__(self, host: Host, shape: Sizes, stores: Sequence[Store]) -> None:
        olds = [store.destination for store in stores]
        space = Space(shape, [*olds, *(e for s in stores for e in (s.values, s.condition) if e)])
        lanes = min(space.lanes(host, old) for old in olds)
        if host.machine.is_gpu and not {old.value for old in olds} <= space.vector_tensors(lanes):
            lanes = 1

        def blended(store: Store) -> Store:
            if store.condition and lanes > 1 and space.inner in varies_along(store.condition):
                inputs = store.condition, store.values, store.destination
                return Store(Apply(store.values.dtype, Scalar.blend, inputs), store.destination)
            return store

        self._host, self._space, self._lanes, self._old = host, space, lanes, olds[0]
        self._stores = [*map(blended, stores)]
        self._in_place = not made_by(host.latest(olds[0].value), "tensor.empty")

    def _prepare(self, reader: Reader, past_cache: bool) -> Callable[[Scalar | bool], None]:
        """Emit the loads now, and return a function that emits the stores."""
        packs = [reader(store.values) for store in self._stores]
        wanted = [reader(store.condition)[0] if store.condition else True for store in self._stores]
        addresses = [reader.address(store.destination.address) for store in self._stores]

        def commit(allowed: Scalar | bool) -> None:
            reader.report()
            for store, pack, is_wanted, address in zip(self._stores, packs, wanted, addresses):
                with when(is_wanted & allowed):
                    buffer = reader.kernel.write(store.destination, self._lanes)
                    buffer.store(address, pack, reader.lanes, past_cache=past_cache)

        return commit

    def on_gpu(self, name: str) -> None:
        host, space, lanes, old = self._host, self._space, self._lanes, self._old
        vectors = space.count.on_host() // lanes
        is_few = isinstance(vectors, int) and vectors <= host.machine.tuning.spare_threads
        # One vector to a thread fills the bus; scattered stores do best close together in time.
        is_wide = lanes * old.dtype.bytes * len(self._stores) >= 16
        is_scattered = not space.is_contiguous(old)
        # A search is a chain of loads, so a thread needs several to keep the bus busy.
        searches = any(isinstance(node, Bisection) for node in space.nodes)
        is_busy = cost_of(*space.roots) > 2 * _MOVE_COST and not searches
        unroll = 1 if is_few or is_wide or is_scattered or is_busy else UNROLL
        with host.kernel(name, ceil_div(vectors, GROUP_SIZE * unroll), *space.extents) as kernel:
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
                    commits = [self._prepare(reader, False) for reader in readers]
                    for commit, is_inside in zip(commits, inside):
                        commit(is_running & is_inside)

    def on_cpu(self, name: str) -> None:
        host, space = self._host, self._space
        varying = varies_along(*space.indices)
        is_short = (space.width.static or _CPU_BLOCK) < _CPU_BLOCK and len(space.runs) > 1
        if is_short and varying & {dim for dim, _ in space.runs} == {space.inner}:
            return self._by_columns(name)
        may_stream = self._in_place and all(map(self._overwrites_lines, self._stores))
        least = _PAST_CACHE // self._old.dtype.bytes // len(self._stores)
        blocks = ceil_div(space.width.on_host(), _CPU_BLOCK)
        units = space.row_count.on_host() * blocks
        tasks = cpu_tasks(host, space.count.on_host() * weight_of(space))
        each = ceil_div(units, tasks)
        with host.kernel(name, tasks, *space.extents) as kernel:
            is_running = kernel.is_running() if self._in_place else True
            is_large = may_stream and kernel.size(space.count) >= least
            for past_cache in [is_large] if isinstance(is_large, bool) else [False, True]:
                applies = isinstance(is_large, bool) or (is_large if past_cache else ~is_large)
                with when(is_running & applies):
                    for unit in for_range(*share(kernel, units, each)):
                        number, block = divmod(unit, kernel.size(blocks))
                        row = space.row(kernel, number)
                        row.hoist({space.inner})
                        start = block * _CPU_BLOCK if blocks != 1 else kernel.number(0)
                        stop = (start + _CPU_BLOCK).min(kernel.size(space.width))
                        for reader in along_row(row, start, stop, self._lanes):
                            self._prepare(reader, past_cache)(True)
                    if past_cache:
                        kernel.fence()

    def _by_columns(self, name: str) -> None:
        """Load and check each index once for several rows, as in `x[:, index]`."""
        host, space = self._host, self._space
        together = min(space.row_count.static or _CPU_ROWS, _CPU_ROWS)
        units = ceil_div(space.row_count.on_host(), together)
        tasks = groups_for(host, units, together * space.width.on_host() * weight_of(space))
        with host.kernel(name, tasks, *space.extents) as kernel:
            is_running = kernel.is_running() if self._in_place else True
            for unit in for_each(kernel, units):
                last = kernel.number(space.row_count) - 1  # It stands in for rows past the end.
                numbers = [(unit * together + n).min(last) for n in range(together)]
                rows = [space.coordinates(kernel, number, rows=True) for number in numbers]
                for column in for_range(kernel.number(0), kernel.size(space.width)):
                    shared = Reader(kernel, space, {space.inner: column})
                    shared.hoist({*rows[0]})
                    for commit in [self._prepare(shared.moved(row, 1), False) for row in rows]:
                        commit(is_running)

    def _overwrites_lines(self, store: Store) -> bool:
        """Return whether the CPU may store past its cache, and so skip fetching the old lines."""
        old, line = store.destination, CACHE_LINE // store.destination.dtype.bytes
        return (
            self._lanes * old.dtype.bytes >= ALIGNMENT
            and self._space.width.is_multiple_of(line)
            and self._space.is_vector(old, line)
            and all(load.value != old.value for load in loads(store.values))
        )
