"""The table that chooses every kernel: by the machine, and for a scatter by its plan and dtype."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from ..analysis.poly import volume
from ..dialect.combine import Combine
from ..dialect.ops import Scan, Scatter
from ..ir import Scalar, Tensor
from ..ir.control import require
from ..ir.dtypes import INDEX
from ..ir.scalar import as_scalar, product
from .common.check import verify
from .common.move import Store, move
from .common.reductions import ReductionJob
from .common.segments import Segments
from .common.sorting import SortKernels
from .common.updates import Updates
from .cpu import heap
from .cpu import radix_sort as cpu_radix
from .cpu import reduce as cpu_reduce
from .cpu import scan as cpu_scan
from .cpu import segments as cpu_segments
from .cpu.in_order import CPU_TABLE_SIZE, in_order, most_tables, private_tables
from .gpu import radix_sort as gpu_radix
from .gpu import reduce as gpu_reduce
from .gpu import scan as gpu_scan
from .gpu import segments as gpu_segments
from .gpu import tile_sort
from .gpu.atomics import TABLE_SIZE, WINDOW, atomic, table, takes_atomics
from .gpu.grouping import is_grouped_anyway
from .gpu.sorted_sums import sorted_sums
from .kernel import Host
from .machine import MAX_32_BIT_ELEMENTS, TILE

Kernels = Callable[[Host, Updates], None]
# A row of the table. The first that suits is taken, at run time if sizes are dynamic.
Choice = tuple[Callable[[Host, Updates], Scalar | bool], Kernels]


def _plain(host: Host, updates: Updates) -> None:
    move(host, "scatter", updates.shape, Store(updates.values, updates.destination, updates.valid))


def _after_check(kernels: Kernels) -> Kernels:
    """Check the indices in an earlier kernel, unless a failed call discards the target."""

    def check_and_write(host: Host, checking: Updates) -> None:
        if checking.op.is_temporary and kernels is not in_order:
            return kernels(host, checking)
        verify(host, checking.op.checks())
        kernels(host, checking.unchecked(host))

    return check_and_write


def _has_one_index(host: Host, updates: Updates) -> bool:
    """Return whether there is one index, which every thread can check before it writes."""
    return updates.combine is Combine.REPLACE and updates.batch.count == 1


def _is_plain(host: Host, updates: Updates) -> bool:
    return updates.combine is Combine.REPLACE and updates.takes_any_order


def _suits_gpu_table(host: Host, updates: Updates) -> Scalar | bool:
    if updates.combine is Combine.REPLACE or not updates.takes_any_order:
        return False
    fits = updates.accumulator.bits == 32 or updates.is_count
    is_narrow = updates.has_slices_below(host.machine.tuning.wide_slice)
    if not fits or (updates.size.static is None and not is_narrow):
        return False
    return _is_contended(host, updates, TABLE_SIZE, 4, 0)


def _has_few_wide_rows(host: Host, updates: Updates) -> bool:
    """Return whether atomics beat a table, which would reread the updates for each window."""
    size, width = updates.size.static or 0, updates.slice.count.static or 0
    is_wide = width >= host.machine.tuning.wide_slice
    return takes_atomics(host.machine, updates) and WINDOW < size <= TABLE_SIZE and is_wide


def _suits_cpu_table(host: Host, updates: Updates) -> Scalar | bool:
    # Eager rounds a 16-bit sum at every step, which only the same order gives.
    is_half = updates.dtype.is_float and updates.dtype.bits == 16
    is_narrow = updates.has_slices_below(host.machine.tuning.wide_slice)
    if updates.combine is Combine.REPLACE or is_half or not is_narrow:
        return False
    per_element = 8 * most_tables(host, updates)
    return _is_contended(host, updates, CPU_TABLE_SIZE, per_element, CPU_TABLE_SIZE)


def _is_contended(
    host: Host, updates: Updates, largest: int, per_element: int, fewest: int
) -> Scalar | bool:
    """Return whether the target is small, and gets so many updates in all and for each element."""
    size, count = updates.size, volume(updates.shape)
    if count.static is not None and count.static < fewest:
        return False
    if size.static is not None:
        is_busy = count.static is None or count.static >= per_element * size.static
        return size.static <= largest and is_busy
    slots, items = (as_scalar(n.on_host(), INDEX) for n in (size, count))
    return (slots > 0) & (slots <= largest) & (items >= (slots * per_element).max(fewest))


def _suits_atomics(host: Host, updates: Updates) -> bool:
    count = volume(updates.shape).static
    is_small = count is not None and count <= host.machine.tuning.few_updates
    is_narrow = updates.has_slices_below(host.machine.tuning.sorted_slice)
    return takes_atomics(host.machine, updates) and (is_narrow or is_small)


def _always(host: Host, updates: Updates) -> bool:
    return True


@dataclass(frozen=True)
class KernelTable:
    scatters: Sequence[Choice]
    sort: SortKernels
    scan: Callable[[Host, Scan, Tensor], None]
    reduce_rows: Callable[[Host, ReductionJob], None]
    reduce_segments: Callable[[Host, Segments], None]


ON_GPU = (
    (_has_one_index, _plain),
    (_is_plain, _after_check(_plain)),
    (is_grouped_anyway, sorted_sums),
    (_has_few_wide_rows, _after_check(atomic)),
    (_suits_gpu_table, table),
    (_suits_atomics, _after_check(atomic)),
    (_always, sorted_sums),
)
ON_CPU = (
    (_has_one_index, _plain),
    (_is_plain, _after_check(_plain)),
    (_suits_cpu_table, private_tables),
    (_always, _after_check(in_order)),
)
_GPU = KernelTable(
    ON_GPU,
    SortKernels(tile_sort.select, gpu_radix, TILE, (TILE, 4 * TILE)),
    gpu_scan.scan,
    gpu_reduce.reduce_rows,
    gpu_segments.reduce_segments,
)
_CPU = KernelTable(
    ON_CPU,
    SortKernels(heap.select, cpu_radix, heap.SHORT_ROW, (heap.LEAST_PART,)),
    cpu_scan.scan,
    cpu_reduce.reduce_rows,
    cpu_segments.reduce_segments,
)


def kernels_for(host: Host) -> KernelTable:
    return _GPU if host.machine.is_gpu else _CPU


def scatter(host: Host, op: Scatter, is_aligned: bool) -> None:
    _require_within_bounds(host, op)
    updates = Updates(host, op, is_aligned, checking=True)
    with ExitStack() as otherwise:
        for test, kernels in kernels_for(host).scatters:
            if (suits := test(host, updates)) is True:
                return kernels(host, updates)
            if isinstance(suits, Scalar):
                with host.only_if(suits):
                    kernels(host, updates)
                otherwise.enter_context(host.only_if(~suits))


def _require_within_bounds(host: Host, op: Scatter) -> None:
    """Fail a call with too many updates. Broadcast indices can outnumber any tensor's elements."""
    count, machine = product(op.access.plan.shape), host.machine
    if machine.is_gpu and machine.index_bits == 32 and isinstance(count, Scalar):
        message = f"{op.origin.op}: a program whose tensors all fit 32-bit addresses cannot"
        limit = MAX_32_BIT_ELEMENTS
        require(count < limit, f"{message} make {limit} updates or more")
