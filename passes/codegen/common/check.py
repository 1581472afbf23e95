"""The kernel that checks indices before anything is written."""

from collections.abc import Sequence
from functools import partial

from ...analysis.expression import Checked, here, varies_along
from ...analysis.poly import Poly, ceil_div, clamp, polys
from ...dialect.access import Check
from ...ir.scalar import Scalar
from ..fusion import Fuser, checked
from ..kernel import Host, Kernel
from ..machine import GROUP_SIZE
from ..space import Reader, Space
from .loops import cpu_tasks, share, strided

_SHORT_ROW = 8
_MAX_TOGETHER = 4  # More would risk Metal's limit on bindings.


def verify(host: Host, checks: Sequence[Check]) -> None:
    for first in range(0, len(checks), _MAX_TOGETHER):
        _verify_together(host, checks[first : first + _MAX_TOGETHER])


def _verify_together(host: Host, checks: Sequence[Check]) -> None:
    fuser, jobs = Fuser(host), []
    for check in checks:
        shape = polys(check.tensor.shape)
        node = checked(fuser.express(check.tensor, here(shape)), check)
        # An index that was broadcast is checked only once.
        space = Space(shape, [node], varies_along(node))
        visits = clamp(check.active * check.tensor.count(), 0, 1)
        row = space.width.static if len(space.runs) > 1 else None
        row = row if row and row <= _SHORT_ROW else 1
        jobs.append(
            (partial(_check_row, space, node, row), space, host.size(space.count) // row * visits)
        )
    total = sum(count for _, _, count in jobs)
    groups = clamp(ceil_div(total, GROUP_SIZE), 1, host.machine.tuning.check_groups)
    if not host.machine.is_gpu:
        groups = cpu_tasks(host, total)
    shares = [ceil_div(count, groups) for _, _, count in jobs]
    extents: list[Poly] = [extent for _, space, _ in jobs for extent in space.extents(host)]
    with host.kernel("check", groups, *extents) as kernel:
        for (look, _, count), each in zip(jobs, shares):
            for place in strided(kernel, *share(kernel, count, each)):
                look(kernel, place)


def _check_row(space: Space, node: Checked, row: int, kernel: Kernel, place: Scalar) -> None:
    """Check one index, or a whole short row. The loads that a row's indices share are made once."""
    at = space.coordinates(kernel, place, rows=row > 1)
    readers = [Reader(kernel, space, {space.inner: column, **at}) for column in range(row)]
    for reader in readers:
        reader(node)
    for reader in readers:
        reader.report()
