"""Removes two costs from our SPIR-V kernels: IREE 3.14's atomic fences and 64-bit divisions."""

from ..analysis.functions import kernels_in
from ..ir import Operation, Value, builder
from ..ir.bindings import nested
from ..ir.scalar import known_number


def finish_kernels(module: Operation) -> None:
    kernels = kernels_in(module, "spirv.func", ours=True)
    for operation in [op for kernel in kernels for op in nested(kernel)]:
        if operation.name.startswith(("spirv.Atomic", "spirv.EXT.Atomic")):
            # Barriers order our memory, and Mesa 22 takes an atomic's fence for one.
            operation.attributes["semantics"] = builder.attribute("#spirv.memory_semantics<None>")
        elif operation.name == "spirv.SDiv" and str(operation.result.type) == "i64":
            divisor = known_number(operation.operands[1], "spirv.Constant") or 0
            if divisor > 0 and divisor.bit_count() == 1:  # IREE makes these for buffer offsets.
                with builder.before(operation):
                    builder.replace_op(operation, _shifted(operation.operands[0], divisor))


def _shifted(number: Value, divisor: int) -> Value:
    """Divide by a power of two, rounding toward zero."""

    def apply(name: str, value: Value, constant: int) -> Value:
        operand = builder.value("spirv.Constant", [], number.type, value=constant)
        return builder.value(f"spirv.{name}", [value, operand], number.type)

    toward_zero = apply("BitwiseAnd", apply("ShiftRightArithmetic", number, 63), divisor - 1)
    biased = builder.value("spirv.IAdd", [number, toward_zero], number.type)
    return apply("ShiftRightArithmetic", biased, divisor.bit_length() - 1)
