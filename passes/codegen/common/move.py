"""The kernel that stores an expression: every copy, gather, fill and plain scatter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ...analysis.expression import (
    Address,
    Apply,
    Bisection,
    Expression,
    Load,
    cost_of,
    nodes,
    varies_along,
)
from ...analysis.poly import Poly, Sizes, ceil_div, polys, volume
from ...ir.control import Scalars, loop, when
from ...ir.scalar import Scalar
from ...ir.tensor import Tensor
from ..kernel import Host, Kernel
from ..machine import CACHE_LINE, GROUP_SIZE
from ..memory import ALIGNMENT
from ..space import Reader, Space
from .loops import UNROLL, along_row, cpu_tasks, share

_CPU_BLOCK = 1 << 14  # Long rows are cut into blocks of this many elements.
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
    olds = [store.destination.as_load() for store in stores]
    space = Space(shape, [*olds, *(e for s in stores for e in (s.values, s.condition) if e)])
    lanes, first = min(space.lanes(host, old) for old in olds), olds[0]
    if host.machine.is_gpu and not {old.tensor for old in olds} <= space.vector_tensors(lanes):
        lanes = 1

    def blended(store: Store, old: Load) -> Store:
        if store.condition and lanes > 1 and space.inner in varies_along(store.condition):
            values = Apply(store.values.dtype, Scalar.blend, (store.condition, store.values, old))
            return Store(values, store.destination)
        return store

    stores = [*map(blended, stores, olds)]

    def prepare(reader: Reader, past_cache: bool) -> Callable[[Scalar | bool], None]:
        """Emit the loads now, and return a function that emits the stores."""
        packs = [reader(store.values) for store in stores]
        wanted = [reader(store.condition)[0] if store.condition else True for store in stores]
        addresses = [reader.address(old.address) for old in olds]

        def commit(allowed: Scalar | bool) -> None:
            reader.report()
            for store, pack, is_wanted, address in zip(stores, packs, wanted, addresses):
                with when(is_wanted & allowed):
                    buffer = reader.kernel.write(store.destination.tensor, lanes)
                    buffer.store(address, pack, reader.lanes, past_cache=past_cache)

        return commit

    targets = [store.destination.tensor for store in stores]
    extents = [*space.extents(host), *(volume(polys(target.shape)) for target in targets)]
    in_place = first.tensor is not None
    if host.machine.is_gpu:
        # One vector to a thread fills the bus; scattered stores do best close together in time.
        is_enough = (
            lanes * first.dtype.bytes * len(stores) >= 16 or first.address.step(space.inner) != 1
        )
        # A search is a chain of loads, so a thread needs several to keep the bus busy.
        searches = any(isinstance(node, Bisection) for node in nodes(*space.roots))
        is_enough = is_enough or (cost_of(*space.roots) > 2 * _MOVE_COST and not searches)
        kernel = _on_gpu(
            host, name, space, lanes, extents, prepare, in_place, 1 if is_enough else UNROLL
        )
    else:
        may_stream = in_place and all(
            _overwrites_whole_lines(space, lanes, old, store.values)
            for old, store in zip(olds, stores)
        )
        least = _PAST_CACHE // first.dtype.bytes // len(stores) if may_stream else None
        kernel = _on_cpu(host, name, space, lanes, extents, prepare, in_place, least)
    return [*map(kernel.result, targets)]


def _overwrites_whole_lines(space: Space, lanes: int, old: Load, values: Expression) -> bool:
    """Return whether the CPU may store past its cache, and so skip fetching the old lines."""
    line = CACHE_LINE // old.dtype.bytes
    return (
        lanes * old.dtype.bytes >= ALIGNMENT
        and space.width.is_multiple_of(line)
        and space.is_vector(old, line)
        and not any(isinstance(n, Load) and n.tensor == old.tensor for n in nodes(values))
    )


def weight_of(space: Space) -> int:
    """Return how many elements could be moved in the time that one position takes."""
    return 1 + cost_of(*space.roots) // _MOVE_COST


Prepare = Callable[[Reader, bool], Callable[[Scalar | bool], None]]


def _on_gpu(
    host: Host,
    name: str,
    space: Space,
    lanes: int,
    extents: list[Poly],
    prepare: Prepare,
    in_place: bool,
    unroll: int,
) -> Kernel:
    vectors = host.size(space.count) // lanes
    if isinstance(vectors, int) and vectors <= host.machine.tuning.spare_threads:
        unroll = 1
    with host.kernel(name, ceil_div(vectors, GROUP_SIZE * unroll), *extents) as kernel:
        count = kernel.size(space.count) // lanes
        first = kernel.group * (GROUP_SIZE * unroll) + kernel.thread
        with when(first < count):
            is_running: Scalar | bool = kernel.is_running() if in_place else True
            places = [first + step * GROUP_SIZE for step in range(unroll)]
            inside: list[Scalar | bool] = [True, *(place < count for place in places[1:])]
            # A place past the end repeats the thread's first, so that loads need no branch.
            places[1:] = [(place < count).select(place, first) for place in places[1:]]
            commits = [prepare(space.reader(kernel, at * lanes, lanes), False) for at in places]
            for commit, is_inside in zip(commits, inside):
                commit(is_running & is_inside)
    return kernel


def _on_cpu(
    host: Host,
    name: str,
    space: Space,
    lanes: int,
    extents: list[Poly],
    prepare: Prepare,
    in_place: bool,
    streams_from: int | None,
) -> Kernel:
    blocks = ceil_div(host.size(space.width), _CPU_BLOCK)
    units = host.size(volume(size for _, size in space.runs[:-1])) * blocks
    tasks = cpu_tasks(host, host.size(space.count) * weight_of(space))
    each = ceil_div(units, tasks)
    with host.kernel(name, tasks, *extents) as kernel:

        def visit_block(past_cache: bool, unit: Scalar, _: Scalars) -> None:
            number, block = kernel.divide(unit, kernel.size(blocks))
            row = Reader(kernel, space, space.coordinates(kernel, number, rows=True))
            row.hoist({space.inner})
            row.report()
            start = block * _CPU_BLOCK if blocks != 1 else kernel.number(0)
            stop = (start + _CPU_BLOCK).min(kernel.size(space.width))
            along_row(row, start, stop, lanes, lambda reader: prepare(reader, past_cache)(True))

        is_running = kernel.is_running() if in_place else True
        is_large = streams_from is not None and kernel.size(space.count) >= streams_from

        def visit_blocks(applies: Scalar | bool, *, past_cache: bool) -> None:
            with when(is_running & applies):
                loop(*share(kernel, units, each), 1, partial(visit_block, past_cache))
                if past_cache:
                    kernel.fence()

        if isinstance(is_large, bool):
            visit_blocks(True, past_cache=is_large)
        else:
            visit_blocks(~is_large, past_cache=False)
            visit_blocks(is_large, past_cache=True)
    return kernel
