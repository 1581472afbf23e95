"""Sorts a scatter's updates by the slice of the target that each goes to."""

from dataclasses import dataclass, replace
from functools import partial

from ...analysis.expression import Address, Apply, Expression, Position, here, row_major, structure
from ...analysis.poly import ONE, Poly, Sizes, ceil_div
from ...dialect.ops import Origin
from ...dialect.order import ASCENDING, bisect
from ...ir.bindings import Operation
from ...ir.control import Scalars, choose, for_range, when
from ...ir.dtypes import U32
from ...ir.scalar import Scalar
from ...ir.tensor import Tensor
from ..common.loops import for_each, groups_for, require_below
from ..common.move import Destination, move
from ..common.radix import Keys, radix_sort
from ..common.sorted_rows import Sorted
from ..common.updates import Updates
from ..kernel import Host, Kernel
from ..machine import GROUP_SIZE, MAX_32_BIT_ELEMENTS
from ..memory import Buffer
from ..space import Space
from . import radix_sort as gpu_radix

MAX_KEYS = 2**32 - 1
_FEW = 512  # Up to this many keys, each is compared with all the others.


@dataclass(frozen=True)
class Grouping:
    keys: Tensor  # Sorted. An update that is left out has the key past the last slice's.
    order: Tensor  # The update that each came from.
    starts: Tensor | None = None  # For each slice, and one more: its first place among the keys.


@dataclass(frozen=True)
class _LaterGrouping:
    """A later scatter's grouping, which an earlier scatter with the same keys can replace."""

    grouping: Grouping
    dispatches: list[Operation]
    origin: Origin
    kernels: list[str]


def is_grouped_anyway(host: Host, updates: Updates) -> bool:
    return host.condition is True and _identity(host, updates) in host.groupings


def group(host: Host, checking: Updates, wants_starts: Scalar | bool) -> Grouping:
    """Sort the updates by slice. The first kernel writes only scratch, and checks the indices."""
    identity = _identity(host, checking) if host.condition is True else None
    later: _LaterGrouping | None = host.groupings.pop(identity, None)
    if later and later.grouping.starts:
        wants_starts = True
    first = len(host.kernels)
    grouping = _sorted(host, checking)
    if wants_starts is not False:
        with host.only_if(wants_starts):
            grouping = replace(grouping, starts=_starts(host, grouping.keys, checking.key()[1]))
    if later:
        _replace_later(host, later, grouping)
    if identity and not any(checking.op.checks()):
        made, names = host.dispatches[first:], host.kernels[first:]
        host.groupings[identity] = _LaterGrouping(grouping, made, host.origin, names)
    return grouping


def _identity(host: Host, updates: Updates) -> object:
    return _batch_shape(updates), updates.key()[1], structure(_key(updates.unchecked(host)))


def _replace_later(host: Host, later: _LaterGrouping, grouping: Grouping) -> None:
    for old, new in zip(vars(later.grouping).values(), vars(grouping).values()):
        if old is not None:
            old.value.replace_all_uses_with(new.value)
    for dispatch in reversed(later.dispatches):
        dispatch.erase()
    listed, count = host.catalog.remarks.of(later.origin).kernels, len(later.kernels)
    for first in [n for n in range(len(listed)) if listed[n : n + count] == later.kernels][:1]:
        listed[first : first + count] = ["the sort of an earlier scatter"]


def _batch_shape(updates: Updates) -> Sizes:
    return tuple(s if dim in updates.batch_dims else ONE for dim, s in enumerate(updates.shape))


def _starts(host: Host, keys: Tensor, key_count: Poly) -> Tensor:
    count = key_count.on_host() + 1
    starts, groups = host.scratch(count, U32), groups_for(host, count)
    with host.kernel("find_runs", groups, key_count + 1) as kernel:
        source, length = kernel.read(keys.value, U32), kernel.number(keys.shape[0])
        for key in for_each(kernel, count, groups):
            search = partial(_first_place, source, length, key)
            kernel.write(starts)[key] = choose(length > 0, search, [length])[0]
    return kernel.result(starts)


def _first_place(keys: Buffer, length: Scalar, key: Scalar) -> Scalars:
    return [bisect(length, lambda item: keys[item] < key.to(U32))]


def _sorted(host: Host, checking: Updates) -> Grouping:
    count, key_count = checking.count_over(checking.batch_dims).on_host(), checking.key()[1]
    require_below(host, count, MAX_32_BIT_ELEMENTS, "indices")
    require_below(host, key_count.on_host(), MAX_KEYS, "slices in the target")
    shape, key = _batch_shape(checking), _key(checking)
    if isinstance(count, int) and count <= _FEW:
        whole = Destination(host.scratch(count, U32), row_major(here(shape), shape))
        return _by_rank(host, move(host, "keys", shape, key, whole), count)
    space = Space(shape, [key])

    def read(kernel: Kernel, _: Scalar, places: Scalars) -> Scalars:
        readers = [space.reader(kernel, place) for place in places]
        found = [reader(key)[0] for reader in readers]
        for reader in readers:
            reader.report()
        return found

    bits, is_dynamic = (key_count.static or MAX_KEYS).bit_length(), key_count.static is None
    keys = Keys(1, count, U32, ASCENDING, bits, read, space.extents(host), is_dynamic)
    result = Sorted(host.scratch(count, U32), host.scratch(count, U32), count)
    found = radix_sort(host, keys, result, gpu_radix)
    assert found.elements and found.positions
    return Grouping(found.elements, found.positions)


def _key(updates: Updates) -> Expression:
    address, key_count = updates.key()
    key = Position(U32, address)
    if updates.valid:
        return Apply(U32, Scalar.select, (updates.valid, key, Position(U32, Address(key_count))))
    return key


def _by_rank(host: Host, keys: Tensor, count: int) -> Grouping:
    in_order, order = host.scratch(count, U32), host.scratch(count, U32)
    with host.kernel("rank", ceil_div(count, GROUP_SIZE), Poly.of(count)) as kernel:
        own, source = kernel.group * GROUP_SIZE + kernel.thread, kernel.read(keys.value, U32)
        with when(own < count):
            key, rank = source[own], [own.to(U32).like(0)]
            for other in for_range(kernel.number(0), count, 1, rank):
                theirs = source[other]
                rank[0] += ((theirs < key) | theirs.eq(key) & (other < own)).counted(U32)
            kernel.write(in_order)[rank[0]], kernel.write(order)[rank[0]] = key, own
    return Grouping(kernel.result(in_order), kernel.result(order))
