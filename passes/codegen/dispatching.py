"""Serves the requests of one function, last first, so that a kernel can absorb its producers."""

from dataclasses import replace

from ..analysis.expression import here, row_major
from ..analysis.poly import polys
from ..analysis.views import is_view_of
from ..ir.bindings import Block, Operation, Value, is_unused, made_by, operations
from ..ir.tensor import Tensor
from ..tune.requests import Assign, Compact, Compute, Count, Gather, Request, Scatter, Verify
from .common import compaction
from .common.check import verify
from .common.move import Destination, move
from .fusion import Fuser, readers
from .kernel import BORROWED, Host
from .selection import scatter

_PURE = ("tensor.", "linalg.", "flow.tensor.reshape", "flow.tensor.tie_shape")


def serve_requests(host: Host, block: Block, deterministic: bool) -> None:
    views = host.views
    for operation in reversed(operations(block)):
        request = views.requests.read(operation, Request)
        if request is None:
            is_pure = operation.name.startswith(_PURE) and operation.name != "tensor.dim"
            if is_pure and is_unused(operation) and hasattr(operation.results[0].type, "shape"):
                operation.erase()
            continue
        host.story, known = request.story, len(request.story.kernels)
        with views.builder.before(operation):
            results = _serve(host, operation, request, deterministic)
            for old, new in zip(operation.results, results):
                old.replace_all_uses_with(new.value)
        kernels = request.story.kernels
        kernels[:] = kernels[known:] + kernels[:known]
        views.erase(operation)
    _pass_on_borrowed(host, block)


def _serve(host: Host, operation: Operation, request: Request, deterministic: bool) -> list[Tensor]:
    fuser = Fuser(host.views)
    is_read = any(readers(result) for result in operation.results)
    is_aligned = not any(map(_may_be_emplaced, operation.results))
    match request:
        case Verify():
            verify(host, [request.check])
        case Gather() if not is_read:
            verify(host, [check for check in request.checks if check])
            request.story.kernels.append("gather, fused into its user")
        case Gather() | Compute() if is_read:
            new = replace(request.results()[0], value=None)
            shape = polys(new.shape)
            if isinstance(request, Gather):
                name, values = "gather", fuser.gather(request, here(shape), checking=True)
            else:
                name, values = "map", fuser.express(request.values, here(shape))
            whole = Destination(new, row_major(here(shape), shape), is_aligned)
            return [move(host, name, shape, values, whole)]
        case Assign():
            shape = polys(request.shape)
            mask = fuser.express(request.mask, here(shape)) if request.mask else None
            values = fuser.express(request.values, here(shape))
            view = Destination(request.target, request.address(here(shape)), is_aligned)
            return [move(host, "select" if mask else "assign", shape, values, view, mask)]
        case Scatter():
            return [scatter(host, request, is_aligned, deterministic)]
        case Count():
            return compaction.count(host, request)
        case Compact():
            is_new = made_by(request.target.value, "tensor.empty")
            target = replace(request.target, value=None) if is_new else request.target
            return [compaction.compact(host, request, target)]
    return []


def _may_be_emplaced(value: Value) -> bool:
    """IREE has a kernel write straight into a larger tensor, at any offset, where it can."""
    for reader in readers(value):
        if reader.name in ("tensor.concat", "tensor.pad", "flow.tensor.update"):
            return True
        if reader.name == "tensor.insert_slice" and reader.operands[0] == value:
            return True
        if is_view_of(reader, value) and _may_be_emplaced(reader.result):
            return True
    return False


def _pass_on_borrowed(host: Host, block: Block) -> None:
    """Each user of a borrowed tensor takes it from the last, so that IREE never clones it."""
    latest: dict[Value, Value] = {}
    for operation in operations(block):
        if BORROWED in operation.attributes:
            first = operation.attributes["operandSegmentSizes"][0]
            tied = zip(operation.attributes["tied_operands"], operation.results)
            for is_borrowed, (place, result) in zip(operation.attributes[BORROWED], tied):
                tensor = operation.operands[first + place.value]
                operation.operands[first + place.value] = latest.get(tensor, tensor)
                if is_borrowed:
                    latest[tensor] = result
            del operation.attributes[BORROWED]
    host.halt, host.report = (
        t.holding(latest.get(t.value, t.value)) for t in (host.halt, host.report)
    )
