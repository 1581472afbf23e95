"""Sorts a scatter's updates by the slice of the target that each goes to."""

from dataclasses import dataclass, replace
from functools import partial

from ...analysis.expression import Address, Apply, Expression, Position, element_of, structure
from ...analysis.poly import ONE, Poly, Sizes, ceil_div
from ...dialect.order import ASCENDING, bisect
from ...ir import Scalar, Tensor
from ...ir.control import Scalars, choose, for_range, when
from ...ir.dtypes import U32
from ..common.loops import for_each, groups_for
from ..common.move import Store, move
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
    host: Host
    launches: slice  # Those of its host's that made it.


def is_grouped_anyway(host: Host, updates: Updates) -> bool:
    return host.condition is True and _identity(host, updates) in host.groupings


def group(host: Host, checking: Updates, wants_starts: Scalar | bool) -> Grouping:
    """Sort the updates by slice. The first kernel writes only scratch, and checks the indices."""
    identity = _identity(host, checking) if host.condition is True else None
    later: _LaterGrouping | None = host.groupings.pop(identity, None)
    if later and later.grouping.starts:
        wants_starts = True
    first, count = len(host.kernels), checking.batch.count.on_host()
    host.require_below(count, MAX_32_BIT_ELEMENTS, "indices")
    host.require_below(checking.key_count.on_host(), MAX_KEYS, "slices in the target")
    grouping = Grouping(Tensor.empty([count], U32), Tensor.empty([count], U32))
    _sort(host, checking, grouping)
    if wants_starts is not False:
        with host.only_if(wants_starts):
            grouping = replace(grouping, starts=_starts(host, grouping.keys, checking.key_count))
    if later:
        _replace_later(host, later, grouping)
    if identity and not any(checking.op.checks()):
        host.groupings[identity] = _LaterGrouping(grouping, host, slice(first, len(host.kernels)))
    return grouping


def _identity(host: Host, updates: Updates) -> object:
    return _batch_shape(updates), updates.key_count, structure(_key(updates.unchecked()))


def _replace_later(host: Host, later: _LaterGrouping, grouping: Grouping) -> None:
    for old, new in zip(vars(later.grouping).values(), vars(grouping).values()):
        if old is not None:
            later.host.latest(old.value).replace_all_uses_with(host.latest(new.value))
    for dispatch in reversed(later.host.dispatches[later.launches]):
        dispatch.erase()
    listed = host.catalog.remarks.of(later.host.origin).kernels
    names = later.host.kernels[later.launches]
    count = len(names)
    for first in [n for n in range(len(listed)) if listed[n : n + count] == names][:1]:
        listed[first : first + count] = ["the sort of an earlier scatter"]


def _batch_shape(updates: Updates) -> Sizes:
    return tuple(s if dim in updates.batch_dims else ONE for dim, s in enumerate(updates.shape))


def _starts(host: Host, keys: Tensor, key_count: Poly) -> Tensor:
    count = key_count.on_host() + 1
    starts, groups = Tensor.empty([count], U32), groups_for(host, count)
    with host.kernel("find_runs", groups, key_count + 1) as kernel:
        source, length = kernel.read(keys), kernel.number(keys.shape[0])
        for key in for_each(kernel, count, groups):
            search = partial(_first_place, source, length, key)
            kernel.write(starts)[key] = choose(length > 0, search, [length])[0]
    return starts


def _first_place(keys: Buffer, length: Scalar, key: Scalar) -> Scalars:
    return [bisect(length, lambda item: keys[item] < key.to(U32))]


def _sort(host: Host, checking: Updates, grouping: Grouping) -> None:
    shape, key, count = _batch_shape(checking), _key(checking), grouping.keys.shape[0]
    if isinstance(count, int) and count <= _FEW:
        unsorted = Tensor.empty([count], U32)
        move(host, "keys", shape, Store(key, element_of(unsorted, shape)))
        return _by_rank(host, unsorted, count, grouping)
    space = Space(shape, [key])

    def read(kernel: Kernel, _: Scalar, places: Scalars) -> Scalars:
        readers = [space.reader(kernel, place) for place in places]
        found = [reader(key)[0] for reader in readers]
        for reader in readers:
            reader.report()
        return found

    key_count = checking.key_count.static
    bits, is_dynamic = (key_count or MAX_KEYS).bit_length(), key_count is None
    keys = Keys(1, count, U32, ASCENDING, bits, read, space.extents, is_dynamic)
    radix_sort(host, keys, Sorted(grouping.keys, grouping.order, count), gpu_radix.run)


def _key(updates: Updates) -> Expression:
    key, past_end = Position(U32, updates.key), Position(U32, Address(updates.key_count))
    return Apply(U32, Scalar.select, (updates.valid, key, past_end)) if updates.valid else key


def _by_rank(host: Host, keys: Tensor, count: int, grouping: Grouping) -> None:
    with host.kernel("rank", ceil_div(count, GROUP_SIZE), Poly.of(count)) as kernel:
        own, source = kernel.group * GROUP_SIZE + kernel.thread, kernel.read(keys)
        with when(own < count):
            key, rank = source[own], [own.to(U32).like(0)]
            for other in for_range(kernel.number(0), count, 1, rank):
                theirs = source[other]
                rank[0] += ((theirs < key) | theirs.eq(key) & (other < own)).counted(U32)
            kernel.write(grouping.keys)[rank[0]] = key
            kernel.write(grouping.order)[rank[0]] = own
