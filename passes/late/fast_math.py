"""Keeps fast math away from the comparisons and selections of SPIR-V kernels.

IREE 3.14's Metal driver compiles with Apple's default options, under which no float is NaN or
infinite: `a != a` may fold to false. So every such decision is made on the bits, in integers.
"""

import struct

from ..ir import Operation, Value, builder
from ..ir.bindings import Type, made_by, ops_named
from ..ir.dtypes import BOOL, signed

_ORDERS = ("LessThan", "LessThanEqual", "GreaterThan", "GreaterThanEqual")
_RELATIONS = {"Equal": "IEqual", "NotEqual": "INotEqual", **{name: f"S{name}" for name in _ORDERS}}
# By op: the relation on integers, and the answer if an operand is NaN.
_COMPARISONS = {
    f"spirv.F{kind}{name}": (relation, kind == "Unord")
    for kind in ("Ord", "Unord")
    for name, relation in _RELATIONS.items()
}
_EXTREMES = {
    **dict.fromkeys(("spirv.GL.FMax", "spirv.GL.NMax"), "SGreaterThan"),
    **dict.fromkeys(("spirv.GL.FMin", "spirv.GL.NMin"), "SLessThan"),
}
_TESTS = {"spirv.IsNan": "SGreaterThan", "spirv.IsInf": "IEqual", "spirv.IsFinite": "SLessThan"}
_INFINITY = {16: 0x7C00, 32: 0x7F80_0000}
_FORMATS = {16: ("e", "h"), 32: ("f", "i")}  # For `struct`: the float, and its bits.
_NAMES = {*_COMPARISONS, *_EXTREMES, *_TESTS, "spirv.Select", "spirv.GL.FAbs", "spirv.FNegate"}


def decide_on_bits(module: Operation) -> None:
    for operation in builder.visit(ops_named(module, *_NAMES)):
        kind = operation.operands[-1].type
        if str(getattr(kind, "element_type", kind)) in ("f16", "f32"):
            builder.replace_op(operation, _Bits(kind).rewrite(operation.name, *operation.operands))


class _Bits:
    """Builds integer arithmetic on the bits of floats of one type, scalar or vector."""

    def __init__(self, floats: Type) -> None:
        self._floats, (lanes,) = floats, getattr(floats, "shape", [1])
        element: Type = getattr(floats, "element_type", floats)
        self._width = element.width
        self._integers = builder.scalar_type(signed(self._width), lanes)
        self._flags = builder.scalar_type(BOOL, lanes)

    def rewrite(self, name: str, *operands: Value) -> Value:
        if name == "spirv.Select":
            return self._choose(operands[0], *map(self._bits, operands[1:]))
        if name == "spirv.GL.FAbs":
            return self._as_floats(self._magnitude(self._bits(operands[0])))
        if name == "spirv.FNegate":
            sign = self._constant(-1 << self._width - 1)
            return self._as_floats(self._integer("BitwiseXor", self._bits(operands[0]), sign))
        if name in _TESTS:
            return self._against_infinity(_TESTS[name], self._bits(operands[0]))
        left, right = map(self._bits, operands)
        is_nan = [self._against_infinity("SGreaterThan", bits) for bits in (left, right)]
        if name in _EXTREMES:  # As Metal's do, it passes over a NaN.
            wins = self._test(_EXTREMES[name], self._key(right), self._key(left))
            wins = self._test("LogicalAnd", wins, self._test("LogicalNot", is_nan[1]))
            return self._choose(self._test("LogicalOr", wins, is_nan[0]), right, left)
        unordered = self._test("LogicalOr", *is_nan)
        relation, holds_for_nan = _COMPARISONS[name]
        holds = self._test(relation, self._key(left), self._key(right))
        if holds_for_nan:
            return self._test("LogicalOr", holds, unordered)
        return self._test("LogicalAnd", holds, self._test("LogicalNot", unordered))

    def _key(self, bits: Value) -> Value:
        """Return an integer that orders as the float does. Both zeros give 0."""
        size, zero = self._magnitude(bits), self._constant(0)
        negated = self._integer("ISub", zero, size)
        return self._integer("Select", self._test("SLessThan", bits, zero), negated, size)

    def _against_infinity(self, relation: str, bits: Value) -> Value:
        return self._test(relation, self._magnitude(bits), self._constant(_INFINITY[self._width]))

    def _magnitude(self, bits: Value) -> Value:
        return self._integer("BitwiseAnd", bits, self._constant((1 << self._width - 1) - 1))

    def _choose(self, condition: Value, one: Value, other: Value) -> Value:
        return self._as_floats(self._integer("Select", condition, one, other))

    def _as_floats(self, bits: Value) -> Value:
        return builder.value("spirv.Bitcast", [bits], self._floats)

    def _bits(self, number: Value) -> Value:
        cast = made_by(number, "spirv.Bitcast")
        if cast and cast.operands[0].type == self._integers:
            return cast.operands[0]
        if constant := made_by(number, "spirv.Constant"):
            value = constant.attributes["value"]
            if not hasattr(value, "is_splat") or value.is_splat:
                element = value.get_splat_value() if hasattr(value, "is_splat") else value
                as_float, as_integer = _FORMATS[self._width]
                (bits,) = struct.unpack(as_integer, struct.pack(as_float, element.value))
                return self._constant(bits)
        bits = self._integer("Bitcast", number)
        conversion = made_by(number, "spirv.FConvert")
        return self._converted(conversion.operands[0], bits) if conversion else bits

    def _converted(self, source: Value, bits: Value) -> Value:
        """Restore a NaN or an infinity that fast math lost in converting `source` to `bits`."""
        other = _Bits(source.type)
        old, infinity = other._bits(source), _INFINITY[self._width]
        is_negative = other._test("SLessThan", old, other._constant(0))
        infinities = [self._constant(infinity - (sign << self._width - 1)) for sign in (1, 0)]
        for relation, special in [
            ("IEqual", self._integer("Select", is_negative, *infinities)),
            ("SGreaterThan", self._constant(infinity | infinity >> 1)),
        ]:
            bits = self._integer("Select", other._against_infinity(relation, old), special, bits)
        return bits

    def _integer(self, name: str, *operands: Value) -> Value:
        return builder.value(f"spirv.{name}", operands, self._integers)

    def _test(self, name: str, *operands: Value) -> Value:
        return builder.value(f"spirv.{name}", operands, self._flags)

    def _constant(self, number: int) -> Value:
        value = builder.integer(number, f"i{self._width}")
        if hasattr(self._floats, "shape"):
            value = builder.ir().DenseElementsAttr.get_splat(self._integers, value)
        return builder.value("spirv.Constant", [], self._integers, value=value)
