"""Removes two costs from our SPIR-V kernels: IREE 3.14's atomic fences and 64-bit divisions."""

from ..dialect.ops import KERNEL_PREFIX
from ..ir.bindings import Operation, Value, attributes, made_by, nested, outermost, replace_op
from ..ir.builder import Builder


def finish_kernels(module: Operation) -> None:
    builder = Builder(module)
    operations = [
        operation
        for function in outermost(module, "spirv.func")
        if function.attributes["sym_name"].value.startswith(KERNEL_PREFIX)
        for operation in nested(function)
        if operation.name.startswith(("spirv.Atomic", "spirv.EXT.Atomic", "spirv.SDiv"))
    ]
    with module.context:
        for operation in operations:
            with builder.before(operation):
                is_division = operation.name == "spirv.SDiv"
                better = (_as_shift if is_division else _relaxed)(builder, operation)
            if better is not None:
                replace_op(operation, better)


def _relaxed(builder: Builder, atomic: Operation) -> Value:
    """Drop an atomic's fence. Barriers order our memory, and Mesa 22 takes a fence for one."""
    semantics = builder.attribute("#spirv.memory_semantics<None>")
    settings = attributes(atomic) | {"semantics": semantics}
    return builder.value(atomic.name, list(atomic.operands), atomic.result.type, **settings)


def _as_shift(builder: Builder, division: Operation) -> Value | None:
    """Replace a 64-bit division by a power of two, which IREE makes for buffer offsets."""
    number, kind = division.operands[0], division.result.type
    known = made_by(division.operands[1], "spirv.Constant") if str(kind) == "i64" else None
    divisor = known.attributes["value"].value if known else 0
    if divisor <= 0 or divisor.bit_count() != 1:
        return None

    def apply(name: str, value: Value, constant: int) -> Value:
        operand = builder.value("spirv.Constant", [], kind, value=builder.integer(constant))
        return builder.value(f"spirv.{name}", [value, operand], kind)

    toward_zero = apply("BitwiseAnd", apply("ShiftRightArithmetic", number, 63), divisor - 1)
    biased = builder.value("spirv.IAdd", [number, toward_zero], kind)
    return apply("ShiftRightArithmetic", biased, divisor.bit_length() - 1)
