"""Repairs elementwise ops on 16-bit floats, bytes and bools, which eager does in 32 bits.

torch-mlir works in the tensor's own dtype, so that `half * 65536.0` is infinite, and it takes
unsigned integers for signed ones. These patterns give it the same op on 32-bit tensors.
"""

from dataclasses import replace
from itertools import starmap

from ...emit.emitter import Emitter
from ...errors import Declined
from ...ir import DType, Operation, Scalar, Tensor, Value, linalg, torch_values
from ...ir.dtypes import BOOL, C64, F32, I32
from ...ir.scalar import float_attribute
from ...ir.torch_values import TorchType
from ..registry import Tensors
from .common import refuse_complex, repair, torch_op

# On tensors of one dtype these give the same bits in that dtype, as they round only once.
_EXACT = """
    add sub mul div neg bitwise_and bitwise_or bitwise_xor bitwise_not __and__ __or__
""".split()
# These round a Python number to the tensor's dtype. Others keep it in float32.
_ROUNDING = ("add", "sub", "rsub", "pow")
_OTHERS = """
    abs acos acosh addcdiv addcmul asin asinh atan atan2 atanh ceil celu cos cosh deg2rad elu erf
    exp exp2 expm1 floor frac gelu hardshrink hardsigmoid hardswish leaky_relu lerp log log10 log1p
    log2 log_sigmoid logaddexp logaddexp2 logit mish prelu rad2deg reciprocal relu round rsqrt selu
    sgn sigmoid sign silu sin sinh softplus softshrink sqrt square tanh threshold true_divide trunc
    xlogy layer_norm native_layer_norm rms_norm group_norm native_group_norm
""".split()


def _wide(dtype: DType) -> DType:
    return dtype if dtype.bits >= 32 else F32 if dtype.is_float or dtype.is_float8 else I32


@repair(*(f"{name}.*" for name in (*_EXACT, *_ROUNDING, *_OTHERS)))
def in_opmath(emit: Emitter, op: Operation) -> Tensors:
    declared = [*map(TorchType.of, op.results)]
    if op.name == "torch.operator":
        raise Declined("torch-mlir does not know this op")
    name, common = op.name.split(".")[2], declared[0].dtype
    dtypes = [TorchType.of(v).dtype for v in op.operands if torch_values.is_tensor(v)]
    refuse_complex(common)
    if common.bits >= 32 and not any(dtype.is_unsigned for dtype in dtypes):
        raise Declined("no dtype is narrow")
    if _is_exact(name, op, common):
        raise Declined("torch-mlir's result is exact")

    def operand(number: int, value: Value) -> Tensor | Value:
        if not torch_values.is_tensor(value):
            known = torch_values.constant_of(value)
            if name in _ROUNDING and common.is_float and type(known) in (int, float):
                rounded = float_attribute(known, common)  # type: ignore[arg-type]
                return torch_values.literal(rounded.value)
            return value
        tensor = torch_values.to_builtin(value)
        is_factor = name in ("mul", "div") and number == 1 and not tensor.rank
        via = common if name in (*_EXACT, *_ROUNDING) and not is_factor else _wide(common)
        if tensor.dtype == via == _wide(common):
            return tensor
        return linalg.elementwise(lambda x: x.to(via).to(_wide(common)), _wide(common), tensor)

    operands = [operand(number, value) for number, value in enumerate(op.operands)]
    widened = [replace(kind, element=_wide(kind.dtype).in_torch_dialect) for kind in declared]
    results = [
        linalg.converted(result, kind.dtype)
        for result, kind in zip(torch_op(emit, op.name, operands, widened), declared)
    ]
    # IREE ends a kernel at each conversion of floats, where ours take in the whole chain.
    return [emit.compute(results[0]), *results[1:]] if common.is_float else results


@repair("add.Tensor", "add.Scalar")
def add(emit: Emitter, op: Operation, dtype: DType) -> Tensors:
    """Add complex numbers too, which `x[i] += v` needs and torch-mlir cannot."""
    if dtype != C64:
        return in_opmath(emit, op)
    is_plain = torch_values.constant_of(op.operands[2]) == 1

    def operand(value: Value) -> Tensor:
        if torch_values.is_tensor(value):
            return torch_values.to_builtin(value)
        return emit.full([], torch_values.number(value), C64)

    def element(x: Scalar, y: Scalar, alpha: Scalar) -> Scalar:
        return x.to(C64) + (y.to(C64) if is_plain else y.to(C64) * alpha)

    return [emit.elementwise(element, *map(operand, op.operands), dtype=C64)]


def _is_exact(name: str, op: Operation, dtype: DType) -> bool:
    def is_plain(number: int, value: Value) -> bool:
        if torch_values.is_tensor(value):
            return TorchType.of(value).dtype == dtype
        return number == 2 and torch_values.constant_of(value) == 1  # `alpha`

    differs = dtype.is_float8 or (dtype == BOOL and name == "add")  # A sum of bools is an `or`.
    return name in _EXACT and not differs and all(starmap(is_plain, enumerate(op.operands)))
