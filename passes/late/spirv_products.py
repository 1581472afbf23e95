"""Repairs the products and reductions that IREE 3.14 cannot lower to SPIR-V."""

from ..analysis.functions import kernels_in
from ..ir import Operation, Scalar, Tensor, Value, builder, linalg
from ..ir.bindings import body, made_by, nested, operations, run_pipeline, users
from ..ir.dtypes import BF16, U16
from ..ir.linalg import is_generic_reduction

_LOAD, _STORE = "iree_tensor_ext.dispatch.tensor.load", "iree_tensor_ext.dispatch.tensor.store"
_GENERALIZE = "func.func(iree-codegen-gpu-generalize-named-ops)"
_CASTS = [f"arith.{name}" for name in ("extf", "extsi", "extui", "sitofp", "uitofp")]
_FUSE = "func.func(linalg-fuse-elementwise-ops,canonicalize,cse)"


def fuse_casts(module: Operation) -> None:
    """Fuse each widening cast into the product or the reduction that reads it.

    Otherwise IREE gives each thread of a product a private copy of the widened tile: 1 MiB for
    attention over 2,048 float16 keys. The compile then does not end, or NVIDIA's driver refuses the
    pipeline. For any other reduction the tile goes into threadgroup memory, which a float16 softmax
    over 4,099 columns overflows.
    """
    for function in _functions(module):
        operands = (value for product in _products(function) for value in product.operands[:2])
        casts = [op for op in nested(function) if _is_cast(op)]
        for cast in builder.visit(reversed(casts)):  # MLIR fuses only what has one use.
            for user, number in [(use.owner, use.operand_number) for use in cast.result.uses][1:]:
                user.operands[number] = cast.clone().result
        if casts or any(made_by(value, "linalg.generic") for value in operands):
            run_pipeline(function, _FUSE)


def pass_bfloat16_as_integers(module: Operation) -> None:
    """Bind bfloat16 operands as integers. IREE cannot cast a product's 16-byte vectors to it."""
    for function in filter(_products, _functions(module)):
        bindings = [op.result for op in nested(function) if _is_plain_bfloat16(op)]
        for binding in bindings:
            _retype(binding)
        if bindings:
            run_pipeline(function, _FUSE)


def _functions(module: Operation) -> list[Operation]:
    """Return IREE's own kernels that reduce."""
    functions = kernels_in(module, "func.func", ours=False)
    for function in functions:
        if any(op.name.endswith("matmul") for op in nested(function)):
            run_pipeline(function, _GENERALIZE)  # As IREE does next.
    return [function for function in functions if any(map(is_generic_reduction, nested(function)))]


def _products(function: Operation) -> list[Operation]:
    return [op for op in nested(function) if is_generic_reduction(op) and len(op.operands) == 3]


def _is_cast(operation: Operation) -> bool:
    steps = operations(body(operation)) if operation.name == "linalg.generic" else []
    return len(steps) == 2 and steps[0].name in _CASTS


def _is_plain_bfloat16(operation: Operation) -> bool:
    if operation.name != "hal.interface.binding.subspan":
        return False
    kind = str(operation.result.type)
    is_static = kind.endswith("xbf16>>") and "?" not in kind
    return is_static and all(user.name in (_LOAD, _STORE) for user in users(operation.result))


def _retype(binding: Value) -> None:
    binding.set_type(builder.type(str(binding.type).removesuffix("bf16>>") + "i16>>"))
    for access in builder.visit(users(binding)):
        if access.name == _STORE:
            stored = Tensor.of(access.operands[0])
            access.operands[0] = linalg.elementwise(Scalar.bits, U16, stored).value
        else:
            access.result.set_type(builder.tensor_type(access.result.type.shape, U16))
            with builder.replacing(access.result) as replace_with:
                loaded = Tensor.of(access.result)
                replace_with(linalg.elementwise(lambda x: x.bits_as(BF16), BF16, loaded).value)
