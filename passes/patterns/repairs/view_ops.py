"""Repairs views that torch-mlir lacks, gets wrong, or takes with no check of their bounds."""

from itertools import accumulate

from ...analysis.poly import larger, smaller
from ...dialect.access import TRUSTED, Access, Index
from ...dialect.combine import Combine
from ...emit.emitter import Emitter
from ...errors import Declined, IndexMessage
from ...ir import DType, Operation, Scalar, Size, Tensor, Value, linalg, torch_values
from ...ir.bindings import made_by
from ...ir.dtypes import I64, INDEX
from ...ir.scalar import as_scalar
from ...ir.torch_values import TorchType
from ...plan import Along, Axis, Lookup, Plan, Relation, reduced_shape, show, wrap_dim
from ..registry import Tensors
from .common import repair, torch_op

_ITEMS = ("torch.aten.item", "torch.aten.Int.Tensor", "torch.aten.IntImplicit")


@repair("select.int")
def select(emit: Emitter, op: Operation, tensor: Tensor, dim: int, index: Size) -> Tensor:
    dim = wrap_dim(dim, tensor.rank)
    at = _position(emit, op.operands[2], index, tensor, dim)
    if isinstance(at, Index):
        return emit.gather(emit.access(tensor, at, dim), tensor)
    if isinstance(tensor.shape[dim], int):
        raise Declined("torch-mlir checks a constant index")
    return tensor.narrow(dim, at, 1).reshape(reduced_shape(tensor.shape, [dim], keepdim=False))


@repair("select_scatter")
def select_scatter(
    emit: Emitter, op: Operation, tensor: Tensor, part: Tensor, dim: int, index: Size
) -> Tensor:
    dim, part = wrap_dim(dim, tensor.rank), linalg.converted(part, tensor.dtype)
    part = emit.conform(part, reduced_shape(tensor.shape, [dim], keepdim=False))
    at = _position(emit, op.operands[3], index, tensor, dim)
    if isinstance(at, Index):
        return emit.scatter(emit.access(tensor, at, dim), tensor, part)
    row = reduced_shape(tensor.shape, [dim], keepdim=True)
    return tensor if tensor.is_empty else tensor.with_part(part.reshape(row), dim, at)


def _position(emit: Emitter, value: Value, index: Size, tensor: Tensor, dim: int) -> Index | Size:
    """Return a run-time index as a tensor, so that it obeys `bounds`. Check and wrap a constant."""
    if item := made_by(value, *_ITEMS):  # With the tensor itself, the host need not wait.
        holder = torch_values.to_builtin(item.operands[0]).reshape([])
        return emit.index(linalg.converted(holder, I64), wraps=True)
    if not isinstance(index, int):
        return emit.index(emit.full([], index, I64), wraps=True)
    size, shape = tensor.shape[dim], show(tensor.shape)
    message = IndexMessage(f"index {index} is out of bounds for dimension {dim} of shape {shape}")
    emit.plan.require(max(index + 1, -index), Relation.AT_MOST, size, message)
    return index if index >= 0 else size + index


@repair("view", "_unsafe_view", "reshape")
def empty_view(emit: Emitter, op: Operation, dtype: DType) -> Tensor:
    """Lower a view of no elements. torch-mlir divides by zero, and crashes on complex zeros."""
    declared = TorchType.of(op.result).shape
    if 0 not in declared:
        raise Declined("the view has elements")
    given = zip(declared, torch_values.items(op.operands[1]))
    shape = [torch_values.number(size) if n is None else n for n, size in given]
    sizes = [n if isinstance(n, int) else as_scalar(n, INDEX).max(0) for n in shape]
    return Tensor.empty(sizes, dtype)


@repair("slice_scatter")
def slice_scatter(emit: Emitter, op: Operation, tensor: Tensor, part: Tensor) -> Tensors:
    if part.dtype == tensor.dtype:
        raise Declined("torch-mlir lowers it for one dtype")
    operands = [tensor, linalg.converted(part, tensor.dtype), *list(op.operands)[2:]]
    return torch_op(emit, op.name, operands, [TorchType.of(op.result)])


@repair("split_with_sizes", "unsafe_split_with_sizes", "split_with_sizes_copy")
def split(emit: Emitter, tensor: Tensor, sizes: list[Size], dim: int) -> Tensors:
    """Split by sizes that may be dynamic. torch-mlir takes only constant ones."""
    dim, (*starts, end) = wrap_dim(dim, tensor.rank), accumulate(sizes, initial=0)
    message = f"the sizes do not add up to dimension {dim} of shape {show(tensor.shape)}"
    for size in sizes:
        emit.plan.require(0, Relation.AT_MOST, size, message)
    emit.plan.require(end, Relation.EQUAL, tensor.shape[dim], message)
    return [tensor.narrow(dim, start, size) for start, size in zip(starts, sizes)]


@repair("roll")
def roll(emit: Emitter, tensor: Tensor, shifts: list[Size], dims: list[int]) -> Tensor:
    """Roll by a gather. torch-mlir is wrong for a shift past the size, and for dynamic sizes."""
    if not dims or not tensor.rank:
        return roll(emit, tensor.flatten(), shifts, [0]).reshape(tensor.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = tensor.shape[wrap_dim(dim, tensor.rank)]
        tensor = emit.pick(tensor, _rolled_places(emit, size, shift), dim=dim)
    return tensor


def _rolled_places(emit: Emitter, size: Size, shift: Size) -> Tensor:
    if isinstance(shift, int) and isinstance(size, int):
        turn: Size = shift % max(size, 1)
    else:
        turn = as_scalar(shift, I64) % as_scalar(size, I64)
    places = emit.positions([size])
    return emit.elementwise(lambda here: (here < turn).select(here + size, here) - turn, places)


@repair("flip")
def flip(emit: Emitter, tensor: Tensor, dims: list[int]) -> Tensor:
    """Flip by a gather. IREE cannot compile its own flip of a strided slice for the CPU."""
    for dim in (wrap_dim(dim, tensor.rank) for dim in dims if tensor.rank):
        last = tensor.shape[dim] - 1
        backward = emit.elementwise(lambda here: -here + last, emit.positions([last + 1]))  # noqa: B023
        tensor = emit.pick(tensor, backward.with_shape([tensor.shape[dim]]), dim=dim)
    return tensor


@repair("diagonal", "diagonal_copy")
def diagonal(emit: Emitter, tensor: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    return emit.gather(_diagonal_access(emit, tensor, offset, dim1, dim2), tensor)


@repair("diagonal_scatter")
def diagonal_scatter(
    emit: Emitter, tensor: Tensor, part: Tensor, offset: int, dim1: int, dim2: int
) -> Tensor:
    access = _diagonal_access(emit, tensor, offset, dim1, dim2)
    values = emit.broadcast(linalg.converted(part, tensor.dtype), access.plan.shape)
    return emit.scatter(access, tensor, values)


def _diagonal_access(emit: Emitter, tensor: Tensor, offset: int, *dims: int) -> Access:
    starts = dict(zip((wrap_dim(d, tensor.rank) for d in dims), [max(-offset, 0), max(offset, 0)]))
    if len(starts) != 2:
        raise Declined("a diagonal needs two dimensions")
    length = larger(smaller(*(tensor.shape[dim] - start for dim, start in starts.items())), 0)
    others = [dim for dim in range(tensor.rank) if dim not in starts]
    last = Lookup((Along(len(others)),))
    axes = tuple(last if dim in starts else Along(others.index(dim)) for dim in range(tensor.rank))
    steps = (linalg.positions([length], first=starts[dim]) for dim in sorted(starts))
    plan = Plan((*(tensor.shape[dim] for dim in others), length), axes)
    return Access(plan, tuple(Index(step, TRUSTED) for step in steps))


@repair("unfold", "unfold_copy")
def unfold(emit: Emitter, tensor: Tensor, dim: int, size: Size, step: int) -> Tensor:
    if not tensor.rank:
        return tensor.at_least_1d().narrow(0, 0, size)
    return emit.gather(_windows_access(emit, tensor, dim, size, step), tensor)


@repair("unfold_backward")
def unfold_backward(
    emit: Emitter, windows: Tensor, shape: list[Size], dim: int, size: int, step: int
) -> Tensor:
    """Add the windows back. This is also the write through an `unfold` that tiles the tensor."""
    if not shape:
        return emit.reduce(windows, Combine.ADD)
    zeros = emit.full(shape, 0, windows.dtype)
    access = _windows_access(emit, zeros, dim, size, step)
    values = emit.broadcast(windows, access.plan.shape)
    return emit.scatter(access, zeros, values, Combine.ADD if step < size else Combine.REPLACE)


def _windows_access(emit: Emitter, tensor: Tensor, dim: int, size: Size, step: int) -> Access:
    dim = wrap_dim(dim, tensor.rank)
    message = f"a window is longer than dimension {dim} of shape {show(tensor.shape)}"
    emit.plan.require(size, Relation.AT_MOST, tensor.shape[dim], message)
    count = (tensor.shape[dim] - size) // step + 1
    axes: list[Axis] = [*linalg.identity(tensor.rank)]
    axes[dim] = Lookup((Along(dim), Along(tensor.rank)))
    plan = Plan((*tensor.shape[:dim], count, *tensor.shape[dim + 1 :], size), tuple(axes))
    return Access(plan, (Index(window_places(emit, count, size, step), TRUSTED),))


def window_places(emit: Emitter, count: Size, size: Size, step: int, first: int = 0) -> Tensor:
    """Return a matrix whose row `n` holds the `size` positions from `first + n * step` on."""

    def place() -> Scalar:
        window, within = (linalg.position(dim).to(I64) for dim in (0, 1))
        return window * step + within + first

    return linalg.generate([count, size], I64, [], place)
