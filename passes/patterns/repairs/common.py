"""Helpers that the repairs share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ...emit.emitter import Emitter
from ...errors import Declined
from ...ir import DType, Scalar, Size, Tensor, Value, builder, linalg, torch_values
from ...ir.dtypes import C64
from ...ir.scalar import as_scalar
from ...ir.tensor import TensorLike
from ...ir.torch_values import TorchType
from ...plan import Along, Zero
from ..registry import pattern

repair = partial(pattern, optional=True)  # What a repair declines is left to torch-mlir.


def pointwise(
    emit: Emitter,
    element: Callable[..., Scalar],
    *operands: TensorLike,
    common: DType,
    dtype: DType | None = None,
) -> Tensor:
    """Apply `element` to the operands in the dtype `common`. The result has `dtype`, or `common`.

    As in torch-mlir's own lowerings, only a static size of 1 broadcasts.
    """
    refuse_complex(common)
    tensors, result = [x for x in operands if isinstance(x, Tensor)], dtype or common
    rank = max(tensor.rank for tensor in tensors)
    shape = [_joint([x.shape[dim] for x in tensors if x.rank >= -dim]) for dim in range(-rank, 0)]
    inputs = [
        (x, [Zero() if n == 1 else Along(dim) for dim, n in enumerate(x.shape, rank - x.rank)])
        for x in tensors
    ]
    # A size becomes a float in the kernel, since host code with floats cannot be replayed.
    numbers = [x.to(common) if isinstance(x, Scalar) and x.dtype.is_float else x for x in operands]

    def compute(*scalars: Scalar) -> Scalar:
        given = iter(scalars)
        arguments = (next(given) if isinstance(x, Tensor) else x for x in numbers)
        return element(*(as_scalar(x, common) for x in arguments)).to(result)

    return linalg.generate(shape, result, inputs, compute)


def _joint(sizes: list[Size]) -> Size:
    others = [size for size in sizes if size != 1]
    static = {size for size in others if isinstance(size, int)}
    if len(static) > 1:
        raise Declined("the operands cannot be broadcast together")
    return next(iter([*static, *others]), 1)


def refuse_complex(dtype: DType) -> None:
    if dtype == C64:
        raise Declined("complex numbers are left to torch-mlir")


def torch_op(
    emit: Emitter, name: str, operands: Sequence[Tensor | Value], results: Sequence[TorchType]
) -> list[Tensor]:
    """Emit an op of the torch dialect, for torch-mlir to lower."""
    values = [torch_values.from_builtin(x) if isinstance(x, Tensor) else x for x in operands]
    types = [replace(kind, is_mutable=False).build() for kind in results]
    return [torch_values.to_builtin(r) for r in builder.op(name, values, types).results]
