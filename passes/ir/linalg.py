"""Builds tensors element by element, as `linalg.generic`."""

from collections.abc import Callable, Sequence

from ..plan import Along, Direct, Fit
from . import builder
from .bindings import Attribute, Operation
from .dtypes import I64, INDEX, DType
from .scalar import Operand, Scalar, Size, as_scalar
from .tensor import Tensor

Input = tuple[Tensor, Sequence[Direct]]
Body = Callable[..., Scalar]


def identity(rank: int) -> tuple[Along, ...]:
    return tuple(Along(dim) for dim in range(rank))


def is_affine(axes: Sequence[Direct]) -> bool:
    """Return whether an indexing map can say what these axes do."""
    return all(axis.fit is Fit.EQUAL for axis in axes if isinstance(axis, Along))


def position(dim: int) -> Scalar:
    """Return the coordinate along `dim` of the element that the enclosing body computes."""
    return Scalar.of("linalg.index", [], INDEX, dim=dim)


def coordinate(axis: Direct, size: Size) -> Size:
    """Return where an axis points in a dimension of `size`. Call it inside a body."""
    if not isinstance(axis, Along):
        return 0
    along = position(axis.dim)
    return along.min(size - 1) if axis.fit is Fit.STRETCH else along


def read(tensor: Tensor, axes: Sequence[Direct]) -> Scalar:
    """Read the element that the axes point at. Call it inside a body."""
    at = [coordinate(axis, size) for axis, size in zip(axes, tensor.shape)]
    return tensor.element(at)


def generate(
    shape: Sequence[Size], dtype: DType, operands: Sequence[Input | Tensor], element: Body
) -> Tensor:
    """Build a tensor whose elements are `element` of the operands' elements.

    An operand with no axes follows the leading dimensions.
    """
    result = Tensor.empty(shape, dtype)
    if result.is_empty:
        return result
    inputs = [(x, identity(x.rank)) if isinstance(x, Tensor) else x for x in operands]
    mapped = [(tensor, axes) for tensor, axes in inputs if is_affine(axes)]

    def compute(*scalars: Scalar) -> Scalar:
        given = iter(scalars)
        return element(*(next(given) if is_affine(axes) else read(t, axes) for t, axes in inputs))

    return generic(shape, mapped, (result, identity(len(shape))), compute)


def elementwise(element: Body, dtype: DType, *tensors: Tensor) -> Tensor:
    """Apply `element` to tensors that have the first one's shape, or its leading dimensions."""
    return generate(tensors[0].shape, dtype, tensors, element)


def full(shape: Sequence[Size], number: Operand, dtype: DType) -> Tensor:
    result = Tensor.empty(shape, dtype)
    if result.is_empty:
        return result
    scalar = as_scalar(number, dtype).value
    fill = builder.op("linalg.fill", [[scalar], [result.value]], [result.value.type], {}, 1)
    add_body(fill, [dtype] * 2, lambda number, _: number)
    return result.with_value(fill.result)


def positions(shape: Sequence[Size], dim: int = 0, first: int = 0) -> Tensor:
    """Return each element's coordinate along `dim`, counted from `first`."""
    return generate(shape, I64, [], lambda: position(dim).to(I64) + first)


def converted(tensor: Tensor, dtype: DType) -> Tensor:
    return tensor if tensor.dtype == dtype else elementwise(lambda x: x.to(dtype), dtype, tensor)


def generic(
    shape: Sequence[Size],
    inputs: Sequence[Input],
    output: Input,
    body: Body,
    sizes: Sequence[Scalar] = (),
) -> Tensor:
    """Build a `linalg.generic`, in which the loops that the output does not follow reduce.

    The body gets the inputs' elements, then `sizes`, then the output's element.
    """
    result = output[0]
    # The verifier wants an operand to be as static as the loops that it follows.
    operands = [
        tensor.with_shape([shape[a.dim] if isinstance(a, Along) else 1 for a in axes])
        for tensor, axes in inputs
    ]
    kinds = ["parallel" if Along(dim) in output[1] else "reduction" for dim in range(len(shape))]
    followed = [*(axes for _, axes in inputs), *[()] * len(sizes), output[1]]
    # IREE 3.14 crashes on an input of type `index` if the body has a branch or a loop.
    scalars = [size.to(I64) for size in sizes]
    settings = {
        "indexing_maps": [_indexing_map(len(shape), axes) for axes in followed],
        "iterator_types": [builder.attribute(f"#linalg.iterator_type<{kind}>") for kind in kinds],
    }
    given: list[Tensor | Scalar] = [*operands, *scalars]
    segments = [[each.value for each in given], [result.value]]
    operation = builder.op("linalg.generic", segments, [result.value.type], settings, 1)
    add_body(operation, [*(each.dtype for each in given), result.dtype], body)
    return result.with_value(operation.result)


def add_body(operation: Operation, dtypes: Sequence[DType], body: Body) -> None:
    """Fill the region of a linalg or `tm_tensor` op with a function of scalars of these dtypes."""
    with builder.region(operation, [builder.scalar_type(dtype) for dtype in dtypes]) as block:
        scalars = [Scalar(value, dtype) for value, dtype in zip(block.arguments, dtypes)]
        builder.op(f"{operation.name.partition('.')[0]}.yield", [body(*scalars).value])


def is_generic_reduction(operation: Operation) -> bool:
    is_generic = operation.name == "linalg.generic"
    return is_generic and "reduction" in str(operation.attributes["iterator_types"])


def _indexing_map(rank: int, axes: Sequence[Direct]) -> Attribute:
    ir, zero = builder.ir(), builder.ir().AffineConstantExpr.get(0)
    results = [ir.AffineDimExpr.get(axis.dim) if isinstance(axis, Along) else zero for axis in axes]
    return ir.AffineMapAttr.get(ir.AffineMap.get(rank, 0, results))
