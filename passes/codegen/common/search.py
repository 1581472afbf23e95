"""The kernel of `tmi.search`: a binary search for each value."""

from ...analysis.expression import here
from ...analysis.poly import polys
from ...dialect.ops import Search
from ...emit.order import bisect, goes_after
from ...ir.control import choose
from ...ir.scalar import Scalar
from ...ir.tensor import Tensor
from ..fusion import Fuser
from ..kernel import Host
from ..space import Space
from .loops import for_each, groups_for
from .rows import Rows

_COST = 16  # Of a search, in elements moved.


def search(host: Host, op: Search) -> Tensor:
    (result,), shape = op.results(), polys(op.values.shape)
    edges = Rows(host, op.edges, op.edges.rank - 1)
    values = Fuser(host.views).express(op.values, here(shape))
    space = Space(shape, [values])
    count = host.size(space.count)
    groups = groups_for(host, count, _COST)
    with host.kernel(
        "search", groups, space.count * _COST, *space.extents(host), *edges.extents
    ) as kernel:

        def visit(place: Scalar) -> None:
            number = place // kernel.size(shape[-1]) if op.edges.rank > 1 else kernel.number(0)
            value, length = space.reader(kernel, place)(values)[0], kernel.number(edges.length)

            def find() -> list[Scalar]:
                row = edges.row(kernel, number)
                return [bisect(length, lambda n: goes_after(value, row(n), right=op.right))]

            kernel.write(result)[place] = choose(length > 0, find, [length])[0]

        for_each(kernel, count, groups, visit)
    return kernel.result(result)
