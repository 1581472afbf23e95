"""Matrix products that IREE 3.14 cannot lower to SPIR-V. Call at its `executable-sources` phase."""

from ..codegen.kernel import KERNEL_PREFIX
from ..ir.bindings import Operation, Value, made_by, nested, run_pipeline, users
from ..ir.builder import Builder

_LOAD, _STORE = "iree_tensor_ext.dispatch.tensor.load", "iree_tensor_ext.dispatch.tensor.store"
_GENERALIZE = "func.func(iree-codegen-gpu-generalize-named-ops)"
_FUSE = "func.func(linalg-fuse-elementwise-ops,canonicalize,cse)"


def fuse_casts_into_products(module: Operation) -> None:
    """IREE clones a widening cast into the dispatch of a product that reads it, and then gives each
    thread a private copy of the whole widened tile: 1 MiB for attention over 2,048 float16 keys.

    The compile then does not end, or NVIDIA's driver refuses the pipeline.
    """
    for function in _functions_with_products(module):
        operands = (
            value for product in _products(function) for value in list(product.operands)[:2]
        )
        if any(made_by(value, "linalg.generic") for value in operands):
            run_pipeline(function, _FUSE)


def pass_bfloat16_as_integers(module: Operation) -> None:
    """A product reads its operands in 16-byte vectors, which IREE cannot cast to bfloat16."""
    builder = Builder(module)
    for function in _functions_with_products(module):
        bindings = [op.result for op in nested(function) if _is_plain_bfloat16(op)]
        with module.context, function.location:
            for binding in bindings:
                _retype(builder, binding)
        if bindings:
            run_pipeline(function, _FUSE)


def _functions_with_products(module: Operation) -> list[Operation]:
    functions = [
        function
        for function in nested(module, opaque="func.func")
        if function.name == "func.func"
        and not function.attributes["sym_name"].value.startswith(KERNEL_PREFIX)
    ]
    for function in functions:
        if any(op.name.endswith("matmul") for op in nested(function)):
            run_pipeline(function, _GENERALIZE)  # As IREE does next.
    return [function for function in functions if _products(function)]


def _products(function: Operation) -> list[Operation]:
    return [
        operation
        for operation in nested(function)
        if operation.name == "linalg.generic"
        and len(operation.operands) == 3
        and "reduction" in str(operation.attributes["iterator_types"])
    ]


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
