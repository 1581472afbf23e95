"""Chooses the kernels of a scatter, from the plan, the shapes and the dtype."""

from dataclasses import replace

from ..analysis.poly import polys, volume
from ..emit.combine import Combine
from ..ir.control import require
from ..ir.dtypes import INDEX
from ..ir.scalar import Scalar, as_scalar, product
from ..ir.tensor import Tensor
from ..tune.requests import Scatter
from .common.check import verify
from .common.move import move
from .common.updates import Updates
from .cpu.in_order import CPU_TABLE_SIZE, in_order, private_tables
from .gpu.atomics import atomic, has_native_atomic
from .gpu.segmented_reduction import by_ownership
from .gpu.tables import TABLE_SIZE, table
from .kernel import Host
from .machine import NARROW_LIMIT

_WIDE_SLICE = 32  # From here on, sorting the indices costs less than an atomic for each element.
_FEW_ELEMENTS = 1 << 22  # Up to here one kernel beats several, whatever it does.


def scatter(host: Host, request: Scatter, is_aligned: bool, deterministic: bool) -> Tensor:
    _require_within_bounds(host, request)
    checking = Updates.of(host, request, is_aligned, checking=True)
    combine, is_gpu = request.combine, host.machine.is_gpu
    if combine is Combine.REPLACE and checking.count_over(checking.batch_dims) == 1:
        # Every thread sees the one index, so each can check it before it writes.
        return _plain(host, checking)
    is_exact = request.target.dtype.is_integer or combine in (Combine.MAXIMUM, Combine.MINIMUM)
    any_order = not deterministic or (is_exact and combine is not Combine.REPLACE)
    may_use_table = combine is not Combine.REPLACE and (any_order or not is_gpu)
    suits_table = may_use_table and _suits_table(host, checking)
    if suits_table is False:
        return _without_table(host, checking, any_order)
    with host.only_if(suits_table):
        target = (table if is_gpu else private_tables)(host, checking)
    if isinstance(suits_table, bool):
        return target
    with host.only_if(~suits_table):
        checking = Updates.of(host, replace(request, target=target), is_aligned, checking=True)
        return _without_table(host, checking, any_order)


def _without_table(host: Host, checking: Updates, any_order: bool) -> Tensor:
    request, is_gpu = checking.request, host.machine.is_gpu
    updates = Updates.of(host, request, checking.is_aligned, checking=False)
    is_plain = request.combine is Combine.REPLACE and any_order
    if is_gpu and not is_plain and not (any_order and _suits_atomics(host, updates)):
        return by_ownership(host, checking, updates)
    verify(host, [check for check in request.checks if check])
    if is_plain:
        return _plain(host, updates)
    return atomic(host, updates, _is_narrow(updates)) if is_gpu else in_order(host, updates)


def _require_within_bounds(host: Host, request: Scatter) -> None:
    """Indices that broadcast against each other can name more elements than any tensor has."""
    count, machine = product(request.access.plan.shape), host.machine
    if machine.is_gpu and machine.dynamic_sizes_are_narrow and isinstance(count, Scalar):
        message = f"{host.story.op}: a program whose tensors all fit 32-bit addresses cannot"
        require(count < NARROW_LIMIT, f"{message} make {NARROW_LIMIT} updates or more")


def _plain(host: Host, updates: Updates) -> Tensor:
    return move(host, "scatter", updates.shape, updates.values, updates.destination, updates.valid)


def _suits_table(host: Host, updates: Updates) -> Scalar | bool:
    """With a target of dynamic size, each call decides."""
    size, count = volume(polys(updates.request.shape)), volume(updates.shape)
    is_narrow = _is_narrow(updates)
    if host.machine.is_gpu:
        is_possible = updates.accumulator.bits == 32 and (is_narrow or size.static is not None)
        largest, crowd, fewest = TABLE_SIZE, 4, 0
    else:
        # Eager rounds a 16-bit sum at every step, which only the same order gives.
        is_possible = is_narrow and not (updates.dtype.is_float and updates.dtype.bits == 16)
        largest, crowd, fewest = CPU_TABLE_SIZE, 8 * host.machine.cores, CPU_TABLE_SIZE
    if not is_possible or (count.static is not None and count.static < fewest):
        return False
    if size.static is not None:
        return size.static <= largest and (
            count.static is None or count.static >= crowd * size.static
        )
    slots, items = (as_scalar(host.views.builder, host.size(n), INDEX) for n in (size, count))
    return (slots > 0) & (slots <= largest) & (items >= (slots * crowd).max(fewest))


def _is_narrow(updates: Updates) -> bool:
    width = updates.count_over(updates.slice_dims).static
    return width is not None and width < _WIDE_SLICE


def _suits_atomics(host: Host, updates: Updates) -> bool:
    count = volume(updates.shape).static
    is_small = count is not None and count <= _FEW_ELEMENTS
    return has_native_atomic(host.machine, updates) and (_is_narrow(updates) or is_small)
