"""Sorts a scatter's updates by the slice of the target that each goes to."""

from functools import partial

from ...analysis.expression import Address, Apply, Expression, Position, element_of, structure
from ...analysis.poly import ONE, Poly, Sizes
from ...dialect.order import ASCENDING, bisect
from ...ir import Scalar, Tensor
from ...ir.control import Scalars, choose, for_range
from ...ir.dtypes import U32
from ..common.loops import for_each, groups_for
from ..common.move import Store, move
from ..common.radix import Keys, radix_sort
from ..common.rows import Sorted
from ..common.updates import Updates
from ..kernel import Host, Kernel
from ..machine import MAX_32_BIT_ELEMENTS
from ..memory import Buffer
from ..space import Space
from .radix_sort import radix_pass

MAX_KEYS = 2**32 - 1
_FEW = 512  # Up to this many keys, each is compared with all the others.


class Grouping:
    """Sorts the updates by slice. The first kernel writes only scratch, and checks the indices."""

    def __init__(self, checking: Updates, wants_starts: Scalar | bool) -> None:
        self._host = host = checking.host
        identity = _identity(checking) if host.condition is True else None
        later: Grouping | None = host.groupings.pop(identity, None)
        first, count = len(host.kernels), checking.batch.count.on_host()
        host.require_below(count, MAX_32_BIT_ELEMENTS, "indices")
        host.require_below(checking.key_count.on_host(), MAX_KEYS, "slices in the target")
        self.keys = Tensor.empty([count], U32)  # An update that is left out has the greatest key.
        self.order = self.keys.blank()  # The update that each sorted key came from.
        self.starts: Tensor | None = None  # For each slice, and one more: its first key's place.
        _sort(host, checking, self)
        wants_starts = True if later and later.starts else wants_starts
        if wants_starts is not False:
            with host.only_if(wants_starts):
                self.starts = _starts(host, self.keys, checking.key_count)
        self._launches = slice(first, len(host.kernels))
        if later:
            later._give_way_to(self)
        if identity and not any(checking.op.checks()):
            host.groupings[identity] = self

    def _give_way_to(self, earlier: "Grouping") -> None:
        """Erase this grouping's launches, and use what an earlier scatter made of the same keys."""
        host = self._host
        for old, new in zip(*((each.keys, each.order, each.starts) for each in (self, earlier))):
            if old is not None:
                host.latest(old.value).replace_all_uses_with(earlier._host.latest(new.value))
        for dispatch in reversed(host.dispatches[self._launches]):
            dispatch.erase()
        listed, names = host.catalog.remarks.of(host.origin).kernels, host.kernels[self._launches]
        for first in [n for n in range(len(listed)) if listed[n : n + len(names)] == names][:1]:
            listed[first : first + len(names)] = ["the sort of an earlier scatter"]


def is_grouped_anyway(host: Host, updates: Updates) -> bool:
    return host.condition is True and _identity(updates) in host.groupings


def _identity(updates: Updates) -> object:
    return _batch_shape(updates), updates.key_count, structure(_key(updates.unchecked()))


def _batch_shape(updates: Updates) -> Sizes:
    return tuple(s if dim in updates.batch_dims else ONE for dim, s in enumerate(updates.shape))


def _starts(host: Host, keys: Tensor, key_count: Poly) -> Tensor:
    count = key_count.on_host() + 1
    starts = Tensor.empty([count], U32)
    with host.kernel("find_runs", groups_for(host, count), key_count + 1) as kernel:
        source, length = kernel.read(keys), kernel.number(keys.shape[0])
        for key in for_each(kernel, count):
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
    radix_sort(host, keys, Sorted(grouping.keys, grouping.order, count), radix_pass)


def _key(updates: Updates) -> Expression:
    key, past_end = Position(U32, updates.key), Position(U32, Address(updates.key_count))
    return Apply(U32, Scalar.select, (updates.valid, key, past_end)) if updates.valid else key


def _by_rank(host: Host, keys: Tensor, count: int, grouping: Grouping) -> None:
    with host.kernel("rank", groups_for(host, count), Poly.of(count)) as kernel:
        for own in for_each(kernel, count):
            source = kernel.read(keys)
            key, rank = source[own], [own.to(U32).like(0)]
            for other in for_range(kernel.number(0), count, 1, rank):
                theirs = source[other]
                rank[0] += ((theirs < key) | theirs.eq(key) & (other < own)).counted(U32)
            kernel.write(grouping.keys)[rank[0]] = key
            kernel.write(grouping.order)[rank[0]] = own
