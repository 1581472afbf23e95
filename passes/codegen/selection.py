"""The table that chooses every kernel: by the machine, and for a scatter by its plan and dtype."""

from collections.abc import Callable, Iterator
from typing import TypeVar, cast

from ..analysis.poly import volume
from ..dialect.combine import Combine
from ..ir import Scalar
from ..ir.dtypes import INDEX
from ..ir.scalar import as_scalar, product
from .common.loops import branches
from .common.move import Store, move
from .common.updates import Updates
from .cpu import reduce as cpu_reduce
from .cpu import scan as cpu_scan
from .cpu import segments as cpu_segments
from .cpu import sort as cpu_sort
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
from .machine import MAX_32_BIT_ELEMENTS

Kernels = TypeVar("Kernels", bound=Callable[..., object])
# The kernels that may accumulate some updates, each after the test of whether it suits them. The
# first that suits is taken, at run time if sizes are dynamic.
Choices = Iterator[tuple[Scalar | bool, Callable[[Host, Updates], None]]]


def _on_gpu(host: Host, updates: Updates) -> Choices:
    tuning, has_atomics = host.machine.tuning, takes_atomics(host.machine, updates)
    yield is_grouped_anyway(host, updates), sorted_sums
    # A few wide rows suit no table, which would read the updates again for each window.
    is_wide = (updates.slice.count.static or 0) >= tuning.wide_slice
    yield has_atomics and is_wide and WINDOW < (updates.size.static or 0) <= TABLE_SIZE, atomic
    yield _suits_gpu_table(host, updates), table
    count = volume(updates.shape).static
    is_few = count is not None and count <= tuning.few_updates
    yield has_atomics and (is_few or updates.has_slices_below(tuning.sorted_slice)), atomic
    yield True, sorted_sums


def _on_cpu(host: Host, updates: Updates) -> Choices:
    yield _suits_cpu_table(host, updates), private_tables
    yield True, in_order


def _suits_gpu_table(host: Host, updates: Updates) -> Scalar | bool:
    if updates.combine is Combine.REPLACE or not updates.takes_any_order:
        return False
    fits = updates.accumulator.bits == 32 or updates.is_count
    is_narrow = updates.has_slices_below(host.machine.tuning.wide_slice)
    if not fits or (updates.size.static is None and not is_narrow):
        return False
    return _is_contended(updates, TABLE_SIZE, 4, 0)


def _suits_cpu_table(host: Host, updates: Updates) -> Scalar | bool:
    # Eager rounds a 16-bit sum at every step, which only the same order gives.
    is_half = updates.dtype.is_float and updates.dtype.bits == 16
    is_narrow = updates.has_slices_below(host.machine.tuning.wide_slice)
    if updates.combine is Combine.REPLACE or is_half or not is_narrow:
        return False
    per_element = 8 * most_tables(host, updates)
    return _is_contended(updates, CPU_TABLE_SIZE, per_element, CPU_TABLE_SIZE)


def _is_contended(updates: Updates, largest: int, per_element: int, fewest: int) -> Scalar | bool:
    """Return whether the target is small, and gets so many updates in all and for each element."""
    size, count = updates.size, volume(updates.shape)
    if count.static is not None and count.static < fewest:
        return False
    if size.static is not None:
        is_busy = count.static is None or count.static >= per_element * size.static
        return size.static <= largest and is_busy
    slots, items = (as_scalar(n.on_host(), INDEX) for n in (size, count))
    return (slots > 0) & (slots <= largest) & (items >= (slots * per_element).max(fewest))


def _by_machine(on_cpu: Kernels, on_gpu: Kernels) -> Kernels:
    """Return a function that calls the one of the two that is for its host's machine."""
    return cast(Kernels, lambda host, *job: (on_gpu if host.machine.is_gpu else on_cpu)(host, *job))


scan = _by_machine(cpu_scan.scan, gpu_scan.scan)
reduce_rows = _by_machine(cpu_reduce.reduce_rows, gpu_reduce.reduce_rows)
reduce_segments = _by_machine(cpu_segments.reduce_segments, gpu_segments.reduce_segments)
select = _by_machine(cpu_sort.select, tile_sort.select)
radix_pass = _by_machine(cpu_sort.radix_pass, gpu_radix.radix_pass)


def scatter(host: Host, updates: Updates, *joined: Updates) -> None:
    """Build the kernels of a scatter, and of the plain writes that are joined with it."""
    op, count = updates.op, product(updates.op.access.plan.shape)
    if host.machine.is_gpu and host.machine.index_bits == 32 and isinstance(count, Scalar):
        # Broadcast indices can outnumber any tensor's elements.
        what = "updates in a program whose tensors all fit 32-bit addresses"
        host.require_below(count, MAX_32_BIT_ELEMENTS, what)
    has_one_index = updates.batch.count == 1  # Every thread can check it before it writes.
    if op.combine is Combine.REPLACE and (has_one_index or updates.takes_any_order):
        first = updates if has_one_index or op.is_temporary else updates.after_check()
        stores = [Store(each.values, each.destination, first.valid) for each in (first, *joined)]
        return move(host, "scatter", first.shape, *stores)
    _build_first(host, updates, (_on_gpu if host.machine.is_gpu else _on_cpu)(host, updates))


def _build_first(host: Host, updates: Updates, choices: Choices) -> None:
    suits, kernels = next(choices)
    for holds in branches(host, suits):
        kernels(host, updates) if holds else _build_first(host, updates, choices)
