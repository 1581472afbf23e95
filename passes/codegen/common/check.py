"""The kernel that checks indices before anything is written."""

from collections.abc import Sequence
from typing import Any

from ...analysis.expression import Checked, here, varies_along
from ...analysis.poly import ceil_div, clamp, polys
from ...dialect.access import Check
from ...ir import Scalar
from ..fusion import Fuser
from ..kernel import Host, Kernel
from ..machine import GROUP_SIZE
from ..space import Reader, Space
from .loops import cpu_tasks, share, strided

_SHORT_ROW = 8
_MOST, _MOST_DYNAMIC = 32, 4  # Checks in one kernel. Each dynamic size is one of Metal's constants.


def verify(host: Host, checks: Sequence[Check | None]) -> None:
    waiting = [*filter(None, checks)]
    while waiting:
        _verify_some(host, waiting)


def _verify_some(host: Host, waiting: list[Check]) -> None:
    """Take as many checks off the list as one kernel can bind."""
    fuser, jobs, is_static = Fuser(host), list[Any](), True
    while waiting and not fuser.is_full and len(jobs) < (_MOST if is_static else _MOST_DYNAMIC):
        check = waiting.pop(0)
        shape = polys(check.tensor.shape)
        node = Checked(check.tensor.dtype, fuser.express(check.tensor, here(shape)), check)
        # An index that was broadcast is checked only once.
        space = Space(shape, [node], varies_along(node))
        is_static &= all(size.static is not None for size in space.extents)
        visits = clamp(check.active * check.tensor.count(), 0, 1)
        row = space.width.static if len(space.runs) > 1 else None
        row = row if row and row <= _SHORT_ROW else 1
        jobs.append((space, row, space.count.on_host() // row * visits))
    total = sum(count for _, _, count in jobs)
    groups = clamp(ceil_div(total, GROUP_SIZE), 1, host.machine.tuning.check_groups)
    if not host.machine.is_gpu:
        groups = cpu_tasks(host, total)
    shares = [ceil_div(count, groups) for _, _, count in jobs]
    extents = [extent for space, _, _ in jobs for extent in space.extents]
    with host.kernel("check", groups, *extents) as kernel:
        for (space, row, count), each in zip(jobs, shares):
            for place in strided(kernel, *share(kernel, count, each)):
                _check_row(kernel, space, row, place)


def _check_row(kernel: Kernel, space: Space, row: int, place: Scalar) -> None:
    """Check one index, or a whole short row. The loads that a row's indices share are made once."""
    at = space.coordinates(kernel, place, rows=row > 1)
    readers = [Reader(kernel, space, {space.inner: column, **at}) for column in range(row)]
    for reader in readers:
        reader(*space.roots)
    for reader in readers:
        reader.report()
