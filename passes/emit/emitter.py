"""The emitter: the few operations that every pattern is made of. They create `tmi` ops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..analysis.poly import ceil_div
from ..dialect import ops
from ..dialect.access import OR_ZERO, TRUSTED, Access, Check, Index, Rule
from ..dialect.combine import Combine, accumulator_of, from_ordered_bits, ordered_bits
from ..dialect.order import ASCENDING, Order
from ..errors import ONLY_MOVED, Declined, Fault
from ..ir import DType, Operand, Scalar, Size, Tensor, linalg
from ..ir.control import require
from ..ir.dtypes import C64, I32, I64, INDEX, signed
from ..ir.scalar import as_scalar
from ..ir.tensor import TensorLike, common_dtype
from ..options import Options
from ..plan import Along, Direct, Fit, Plan, Planner, Relation, reduced_shape, show, wrap_dim


@dataclass(frozen=True)
class CountedMask:
    mask: Tensor
    total: Tensor  # 0-d: how many elements are set.
    progress: tuple[Tensor, ...] = ()  # The other results of `tmi.count`.


class Emitter:
    """Emits the IR for one op of the user's. No `tmi` op gets a statically empty tensor."""

    def __init__(self, options: Options, origin: ops.Origin) -> None:
        self.options = options
        self.origin, self.op = origin, origin.op
        self.plan: Planner[Scalar] = Planner(self)

    def place(self, op: ops.Op) -> list[Tensor]:
        """Create an op and return its results. If those have no elements, no op is needed."""
        if (results := op.results()) and results[0].is_empty:
            return [op.target] if isinstance(op, ops.Write) else [*map(Tensor.blank, results)]
        only_moves = getattr(op, "combine", Combine.REPLACE) is Combine.REPLACE
        narrow = [x.dtype for x in vars(op).values() if isinstance(x, Tensor) and x.dtype.is_float8]
        if narrow and (isinstance(op, ops.Sort | ops.Search) or not only_moves):
            raise Declined(f"{narrow[0].name} {ONLY_MOVED}")
        return ops.place(op)

    def stretch(self, left: Scalar, right: Scalar) -> Scalar:
        return left.eq(1).select(right, left)

    def require_sizes(self, left: Size, relation: Relation, right: Size, message: str) -> None:
        size = as_scalar(left, INDEX)
        holds = size <= right if relation is Relation.AT_MOST else size.eq(right)
        if relation is Relation.BROADCASTS_TO:
            holds |= size.eq(1)
        require(holds, type(message)(f"{self.op}: {message}"))  # It may be an `IndexMessage`.

    def index(self, tensor: Tensor, *, wraps: bool) -> Index:
        if tensor.dtype not in (I32, I64) and not tensor.is_empty:
            found = f"{tensor.dtype.name} of shape {show(tensor.shape)}"
            raise Declined(f"an index must be int32 or int64, not {found}")
        return Index(tensor, Rule(wraps, self.options.bounds))

    def access(self, tensor: Tensor, index: Index, dim: int = 0) -> Access:
        """Return the access for one index of any rank, which names slices across `dim`."""
        shapes = [*[None] * wrap_dim(dim, tensor.rank), index.tensor.shape]
        return Access(self.plan.advanced(tensor.shape, shapes), (index,))

    def full(self, shape: Sequence[Size], number: Operand, dtype: DType) -> Tensor:
        return linalg.full(shape, number, dtype)

    def as_tensor(self, value: TensorLike, dtype: DType) -> Tensor:
        """Convert a tensor to `dtype`, or make a number a 0-d tensor of it."""
        if isinstance(value, Tensor):
            return linalg.converted(value, dtype)
        return self.full([], value, dtype)

    def positions(self, shape: Sequence[Size], dim: int = 0) -> Tensor:
        """Return an int64 tensor that holds each element's coordinate along `dim`."""
        return linalg.positions(shape, wrap_dim(dim, len(shape)))

    def elementwise(
        self, function: Callable[..., Scalar], *tensors: Tensor, dtype: DType | None = None
    ) -> Tensor:
        """Apply `function` to the tensors' elements, which broadcast as in PyTorch.

        Its result is converted to `dtype`, or else to that of the first tensor.
        """
        result = dtype or tensors[0].dtype

        def element(*scalars: Scalar) -> Scalar:
            return as_scalar(function(*scalars), result)

        return linalg.elementwise(element, result, *self.broadcast_together(*tensors))

    def broadcast_together(self, *tensors: Tensor) -> list[Tensor]:
        shape = self.plan.broadcast([tensor.shape for tensor in tensors], "operands")
        return [self.follow(t, self.plan.trailing_axes(t.shape, shape), shape) for t in tensors]

    def permute(self, tensor: Tensor, dims: Sequence[int]) -> Tensor:
        order = [wrap_dim(dim, tensor.rank) for dim in dims]
        axes = [Along(order.index(dim)) for dim in range(tensor.rank)]
        return self.follow(tensor, axes, [tensor.shape[dim] for dim in order])

    def broadcast(self, tensor: Tensor, shape: Sequence[Size], name: str = "values") -> Tensor:
        return self.follow(tensor, self.plan.fit(tensor.shape, shape, name), shape)

    def conform(self, tensor: Tensor, shape: Sequence[Size], message: str = "") -> Tensor:
        """Give a tensor these sizes, which are its own. With a message, require that they are."""
        if message:
            self.plan.same(tensor.shape, shape, message)
        axes = [
            Along(dim, Fit.PREFIX if isinstance(own, int) and own != size else Fit.EQUAL)
            for dim, (own, size) in enumerate(zip(tensor.shape, shape, strict=True))
        ]
        return self.follow(tensor, axes, shape)

    def follow(self, tensor: Tensor, axes: Sequence[Direct], shape: Sequence[Size]) -> Tensor:
        """Return a tensor of `shape` whose elements are those that the axes point at."""
        if tuple(axes) == linalg.identity(len(shape)):
            return tensor.with_shape(shape)
        if linalg.is_affine(axes):
            return linalg.generate(shape, tensor.dtype, [(tensor, axes)], lambda x: x)
        return self.gather(Access(Plan(tuple(shape), tuple(axes))), tensor)

    def gather(self, access: Access, source: Tensor) -> Tensor:
        if 0 in access.plan.shape or source.is_empty:
            self.check_indices(access, source)
            return self.full(access.plan.shape, 0, source.dtype)
        return self.place(ops.Gather(self.origin, source, access))[0]

    def scatter(
        self,
        access: Access,
        target: Tensor,
        values: TensorLike,
        combine: Combine = Combine.REPLACE,
        ordered: bool = False,
    ) -> Tensor:
        """Write a number, or values of the plan's shape. `ordered` makes this op deterministic."""
        if not isinstance(values, Tensor):
            values = self.full(access.plan.shape, values, target.dtype)
        if values.is_empty or target.is_empty:
            self.check_indices(access, target)
            return target
        combine, ordered = combine.on(target.dtype), ordered or self.options.deterministic
        op = ops.Scatter(self.origin, target, None, values, access, combine, ordered)
        return self.place(op)[0]

    def select(self, mask: Tensor, values: Tensor, target: Tensor) -> Tensor:
        """Return `target` with `values` where the mask is set. All three have one shape."""
        return self.place(ops.Assign(self.origin, target, None, values, mask))[0]

    def compute(self, tensor: Tensor) -> Tensor:
        """Mark elementwise work that IREE's own kernels would get wrong or make slow."""
        return self.place(ops.Compute(self.origin, tensor))[0]

    def reduce(
        self,
        tensor: Tensor,
        combine: Combine,
        dims: Sequence[int] | None = None,
        keepdim: bool = False,
    ) -> Tensor:
        """Combine the elements along `dims`, or all of them. Narrow dtypes add in 32 bits."""
        dtype, combine = tensor.dtype, Combine(combine).on(tensor.dtype)
        wrapped = range(tensor.rank) if dims is None else [wrap_dim(d, tensor.rank) for d in dims]
        along = tuple(dim for dim in range(tensor.rank) if dim in wrapped)
        shape = reduced_shape(tensor.shape, along, keepdim)
        if tensor.is_empty:
            return self.full(shape, combine.identity(dtype), dtype)
        if not along:
            return tensor
        terms = linalg.converted(tensor, accumulator_of(dtype))
        by_bits = dtype.is_float and combine in (Combine.MAXIMUM, Combine.MINIMUM)
        wide, keys = terms.dtype, signed(terms.dtype.bits)
        if by_bits:
            terms = linalg.elementwise(lambda x: ordered_bits(x, combine), keys, terms)
        listed = along if len(along) < tensor.rank else None
        (totals,) = self.place(ops.Reduce(self.origin, terms, combine, listed))
        if by_bits:
            totals = linalg.elementwise(lambda key: from_ordered_bits(key, wide), wide, totals)
        return linalg.converted(totals, dtype).reshape(shape)

    def count(self, mask: Tensor) -> CountedMask:
        if mask.is_empty:
            return CountedMask(mask, self.full([], 0, I64))
        words = ceil_div(mask.count(), ops.WORD_BITS)
        total, *progress = self.place(ops.Count(self.origin, mask, words))
        return CountedMask(mask, total, tuple(progress))

    tally = count  # Its name in the first release.

    def compact(self, counted: CountedMask, values: Tensor) -> Tensor:
        """Return the values where the mask is set. The host waits to learn how many there are."""
        size = 0 if counted.mask.is_empty else counted.total.element().to(INDEX)
        return self.compact_into(counted, values, Tensor.empty([size], values.dtype))

    def compact_into(self, counted: CountedMask, values: Tensor, target: Tensor) -> Tensor:
        """Return the vector `target`, starting with as many of those values as it has room for."""
        if counted.mask.is_empty:
            return target
        return self.place(ops.Compact(self.origin, target, None, values, *counted.progress))[0]

    def sort(
        self, keys: Tensor, dim: int, order: Order = ASCENDING, keep: Size | None = None
    ) -> tuple[Tensor, Tensor]:
        """Sort along `dim`, and return the first `keep` keys with their old positions."""
        if keys.dtype == C64:
            raise Declined(f"complex64 of shape {show(keys.shape)} has no order")
        dim = wrap_dim(dim, keys.rank)
        op = ops.Sort(self.origin, keys, dim, keys.shape[dim] if keep is None else keep, order)
        values, places = self.place(op)
        return values, places

    def scan(self, values: Tensor, dim: int, combine: Combine = Combine.ADD) -> Tensor:
        """Combine each element with all before it along `dim`."""
        dim, combine = wrap_dim(dim, values.rank), Combine(combine).on(values.dtype)
        return self.place(ops.Scan(self.origin, values, dim, combine))[0]

    def search(self, edges: Tensor, values: Tensor, *, right: bool) -> Tensor:
        if edges.is_empty:
            return self.full(values.shape, 0, I64)
        return self.place(ops.Search(self.origin, edges, values, right))[0]

    def reduce_segments(
        self, values: Tensor, starts: Tensor, ends: Tensor, combine: Combine
    ) -> Tensor:
        op = ops.SegmentReduce(self.origin, values, starts, ends, combine.on(values.dtype))
        if values.is_empty:
            return self.full(op.results()[0].shape, op.combine.identity(values.dtype), values.dtype)
        return self.place(op)[0]

    def check(self, check: Check) -> None:
        if not check.tensor.is_empty:
            self.place(ops.Verify(self.origin, check))

    def check_indices(self, access: Access, tensor: Tensor, *, always: bool = False) -> None:
        for check in access.checks(self.op, tensor.shape, always=always):
            if check is not None and check.active != 0:
                self.check(check)

    def pick(self, source: Tensor, index: Tensor, rule: Rule = TRUSTED, dim: int = 0) -> Tensor:
        """Gather slices across `dim`, at indices that the pattern has made itself."""
        return self.gather(self.access(source, Index(index, rule), dim), source)

    def shifted(self, source: Tensor, by: int, length: Size | None = None, dim: int = 0) -> Tensor:
        """Shift along `dim`: position `n` gets what `n + by` held, or zero past either end."""
        length = source.shape[dim] if length is None else length
        return self.pick(source, linalg.positions([length], first=by), OR_ZERO, dim)

    def ends_from(self, starts: Tensor, total: Size) -> Tensor:
        """Return each segment's end, which is the next one's start, or `total` for the last."""
        (count,) = starts.shape

        def end(following: Scalar, size: Scalar) -> Scalar:
            return (linalg.position(0) + 1).eq(count).select(size, following.to(I64))

        return linalg.elementwise(end, I64, self.shifted(starts, 1), self.full([count], total, I64))

    def require_within(
        self, tensor: Tensor, low: Size, high: Size, text: str, subject: str = "another number"
    ) -> None:
        """Check that all elements are in `[low, high]`. `text` and `subject` make a `Fault`."""
        self.check(Check(tensor, low, high + 1, Fault(self.op, text, subject), high))

    def of_one_dtype(self, *operands: TensorLike) -> list[Tensor]:
        return [self.as_tensor(operand, common_dtype(*operands)) for operand in operands]
