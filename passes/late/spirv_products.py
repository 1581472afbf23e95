"""Repairs the products and reductions that IREE 3.14 cannot lower to SPIR-V."""

from ..dialect.ops import KERNEL_PREFIX
from ..ir.bindings import Operation, Value, body, made_by, nested, operations, run_pipeline, users
from ..ir.builder import Builder
from ..ir.linalg import is_generic_reduction

_LOAD, _STORE = "iree_tensor_ext.dispatch.tensor.load", "iree_tensor_ext.dispatch.tensor.store"
_GENERALIZE = "func.func(iree-codegen-gpu-generalize-named-ops)"
_CASTS = [f"arith.{name}" for name in ("extf", "extsi", "extui", "sitofp", "uitofp")]
_FUSE = "func.func(linalg-fuse-elementwise-ops,canonicalize,cse)"


def fuse_casts(module: Operation) -> None:
    """Fuse each widening cast into the product or the reduction that reads it.

    Otherwise IREE gives each thread of a product a private copy of the widened tile: 1 MiB for
    attention over 2,048 float16 keys. The compile then does not end, or NVIDIA's driver refuses the
    pipeline. For another reduction the tile can overflow threadgroup memory.

    The compile then does not end, or NVIDIA's driver refuses the pipeline. For any other reduction
    the tile goes into threadgroup memory, which a float16 softmax over 4,099 columns overflows.
    """
    for function in _functions(module):
        operands = (
            value for product in _products(function) for value in list(product.operands)[:2]
        )
        casts = [op for op in nested(function) if _is_cast(op)]
        for cast in reversed(casts):
            _clone_for_each_use(cast)
        if casts or any(made_by(value, "linalg.generic") for value in operands):
            run_pipeline(function, _FUSE)


def pass_bfloat16_as_integers(module: Operation) -> None:
    """Bind bfloat16 operands as integers. IREE cannot cast a product's 16-byte vectors to it."""
    builder = Builder(module)
    for function in filter(_products, _functions(module)):
        bindings = [op.result for op in nested(function) if _is_plain_bfloat16(op)]
        with module.context, function.location:
            for binding in bindings:
                _retype(builder, binding)
        if bindings:
            run_pipeline(function, _FUSE)


def _functions(module: Operation) -> list[Operation]:
    """Return IREE's own kernels that reduce."""
    functions = [
        function
        for function in nested(module, opaque="func.func")
        if function.name == "func.func"
        and not function.attributes["sym_name"].value.startswith(KERNEL_PREFIX)
    ]
    for function in functions:
        if any(op.name.endswith("matmul") for op in nested(function)):
            run_pipeline(function, _GENERALIZE)  # As IREE does next.
    return [function for function in functions if any(map(is_generic_reduction, nested(function)))]


def _products(function: Operation) -> list[Operation]:
    return [op for op in nested(function) if is_generic_reduction(op) and len(op.operands) == 3]


def _is_cast(operation: Operation) -> bool:
    if operation.name != "linalg.generic":
        return False
    steps = [op.name for op in operations(body(operation))]
    return len(steps) == 2 and steps[0] in _CASTS


def _clone_for_each_use(cast: Operation) -> None:
    """Clone a cast for each use, since MLIR fuses only a producer that has one."""
    for user, number in [(use.owner, use.operand_number) for use in cast.result.uses][1:]:
        user.operands[number] = cast.clone(Builder(cast).ir.InsertionPoint(cast)).result


def _is_plain_bfloat16(operation: Operation) -> bool:
    if operation.name != "hal.interface.binding.subspan":
        return False
    kind = str(operation.result.type)
    is_static = kind.endswith("xbf16>>") and "?" not in kind
    return is_static and all(user.name in (_LOAD, _STORE) for user in users(operation.result))


def _retype(builder: Builder, binding: Value) -> None:
    binding.set_type(builder.type(str(binding.type).removesuffix("bf16>>") + "i16>>"))
    for access in users(binding):
        if access.name == _STORE:
            with builder.before(access):
                access.operands[0] = _bitcast(builder, access.operands[0], "i16")
            continue
        loaded = access.result
        loaded.set_type(builder.ir.RankedTensorType.get(loaded.type.shape, builder.type("i16")))
        with builder.after(access):
            cast = _bitcast(builder, loaded, "bf16")
        loaded.replace_all_uses_except(cast, cast.owner.operation)


def _bitcast(builder: Builder, tensor: Value, element: str) -> Value:
    ir, shape, new = builder.ir, tensor.type.shape, builder.type(element)
    kind = ir.RankedTensorType.get(shape, new)
    identity = ir.AffineMapAttr.get(ir.AffineMap.get_identity(len(shape)))
    parallel = builder.attribute("#linalg.iterator_type<parallel>")
    settings = {
        "indexing_maps": builder.array([identity] * 2),
        "iterator_types": builder.array([parallel] * len(shape)),
    }
    operands = [[tensor], [builder.value("tensor.empty", [], kind)]]
    generic = builder.segmented("linalg.generic", operands, [kind], settings, regions=1)
    with builder.region(generic, [tensor.type.element_type, new]) as block:
        builder.op("linalg.yield", [builder.value("arith.bitcast", [block.arguments[0]], new)])
    return generic.result
