"""Lets Python's operators build arithmetic on SSA scalars and vectors."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from . import builder, float8
from .bindings import Attribute, Value, made_by
from .dtypes import BF16, BOOL, C64, F16, F32, F64, I64, INDEX, U32, U64, DType, unsigned

Operator = Callable[["Scalar", "Operand"], "Scalar"]
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103
INFINITY_BITS = {F16: 0x7C00, BF16: 0x7F80, F32: 0x7F80 << 16, F64: 0x7FF0 << 48}


def _comparison(signed: int, unsigned: int, floats: int) -> Operator:
    """Make an operator from its values of arith's CmpIPredicate and CmpFPredicate."""

    def compare(self: Scalar, other: Operand) -> Scalar:
        left, right = self._with(other)
        predicate = floats if left.dtype.is_float else signed if left.dtype.is_signed else unsigned
        name = "arith.cmpf" if left.dtype.is_float else "arith.cmpi"
        return left.apply(name, right, to=BOOL, predicate=predicate)

    return compare


def _arithmetic(name: str, neutral: int | None = None) -> Operator:
    """Make an operator from its op's name in arith. It builds nothing for the neutral operand."""

    def operate(self: Scalar, other: Operand) -> Scalar:
        if other == neutral:
            return self
        left, right = self._with(other)
        if left.dtype == C64:
            return left.apply(f"complex.{name}", right)
        return left.apply(f"arith.{name}{'f' if left.dtype.is_float else 'i'}", right)

    return operate


def _reflected(method: Operator) -> Operator:
    """Make the operator that takes its operands the other way round, as in `1 - x`."""
    return lambda self, other: method(self.like(other), self)


@dataclass(frozen=True, eq=False)
class Scalar:
    """An SSA scalar, or a vector of `lanes`. Python numbers and scalars mix with either."""

    value: Value
    dtype: DType
    lanes: int = 1

    @staticmethod
    def of(
        name: str, operands: Sequence[Value], dtype: DType, lanes: int = 1, /, **named: Attribute
    ) -> Scalar:
        """Create an op, and return its result."""
        result = builder.scalar_type(dtype, lanes)
        return Scalar(builder.value(name, operands, result, **named), dtype, lanes)

    def __bool__(self) -> bool:
        if self.dtype == BOOL:
            raise TypeError("only a call will tell this condition: use `select`, not `if`")
        return True

    def like(self, other: Operand) -> Scalar:
        return other if isinstance(other, Scalar) else constant(other, self.dtype)

    def splat(self, lanes: int) -> Scalar:
        if lanes == self.lanes:
            return self
        return Scalar.of("vector.broadcast", [self.value], self.dtype, lanes)

    def lane(self, number: int) -> Scalar:
        place = builder.integers([number])
        return Scalar.of("vector.extract", [self.value], self.dtype, static_position=place)

    def apply(self, name: str, *others: Operand, to: DType | None = None, **named: int) -> Scalar:
        operands = [self, *map(self.like, others)]
        lanes = max(operand.lanes for operand in operands)
        values = [operand.splat(lanes).value for operand in operands]
        return Scalar.of(name, values, to or self.dtype, lanes, **named)

    def _with(self, other: Operand) -> tuple[Scalar, Scalar]:
        """Bring both operands to one dtype. A number or a tensor's size takes that of the other."""
        other = self.like(other)
        if self.dtype.is_float8:
            return self.to(F32), other.to(F32)
        if other.dtype == INDEX:
            return self, other.to(self.dtype)
        return (self.to(other.dtype) if self.dtype == INDEX else self), other

    def math(self, name: str, *others: Operand) -> Scalar:
        """Apply an op of MLIR's math dialect, such as "floor", "exp", "sqrt" or "powf"."""
        return self.apply(f"math.{name}", *others)

    def __neg__(self) -> Scalar:
        return self.apply("arith.negf") if self.dtype.is_float else 0 - self

    def __abs__(self) -> Scalar:
        if self.dtype.is_float:
            return self.math("absf")
        return (self < 0).select(-self, self) if self.dtype.is_signed else self

    def __floordiv__(self, other: Operand) -> Scalar:
        """Divide integers, rounding down. Sizes and addresses are never negative."""
        if other == 1:
            return self
        left, right = self._with(other)
        if left.dtype == INDEX or left.dtype.is_unsigned:
            return left.apply("arith.divui", right)
        return left.divide(right if isinstance(other, Scalar) else other, floor=True)[0]

    def __divmod__(self, other: Operand) -> tuple[Scalar, Scalar]:
        quotient = self // other
        return quotient, self - quotient * other

    def __mod__(self, other: Operand) -> Scalar:
        return divmod(self, other)[1]

    def divide(self, divisor: Operand, *, floor: bool) -> tuple[Scalar, Scalar]:
        """Return the quotient and the remainder of integers. A zero divisor counts as 1.

        It rounds down, or else toward zero, with unsigned division alone, which every target has.
        """
        if not self.dtype.is_integer:
            raise TypeError(f"`//` and `%` take integers, not {self.dtype.name}")
        if floor and isinstance(divisor, int) and divisor.bit_count() == 1 and divisor > 0:
            return self >> divisor.bit_length() - 1, self & divisor - 1
        by = self.like(divisor)
        by = by.eq(0).select(by.like(1), by)
        quotient = abs(self).apply("arith.divui", abs(by))
        if self.dtype.is_signed:
            is_negative = (self ^ by) < 0
            quotient = is_negative.select(-quotient, quotient)
            if floor:
                quotient -= (is_negative & (quotient * by).ne(self)).to(self.dtype)
        return quotient, self - quotient * by

    def __and__(self, other: Operand) -> Scalar:
        return self if other is True else self.apply("arith.andi", other)

    def __or__(self, other: Operand) -> Scalar:
        return self.apply("arith.ori", other)

    def __invert__(self) -> Scalar:
        return self ^ (1 if self.dtype == BOOL else -1)

    def __rshift__(self, other: Operand) -> Scalar:
        name = "arith.shrsi" if self.dtype.is_signed else "arith.shrui"
        return self if other == 0 else self.apply(name, other)

    __add__ = _arithmetic("add", neutral=0)
    __sub__ = _arithmetic("sub", neutral=0)
    __mul__ = _arithmetic("mul", neutral=1)
    __truediv__ = _arithmetic("div")
    __xor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl", neutral=0)
    eq = _comparison(0, 0, 1)
    ne = _comparison(1, 1, 13)
    __lt__ = _comparison(2, 6, 4)
    __le__ = _comparison(3, 7, 5)
    __gt__ = _reflected(__lt__)
    __ge__ = _reflected(__le__)
    __rsub__ = _reflected(__sub__)
    __rtruediv__ = _reflected(__truediv__)
    __rfloordiv__ = _reflected(__floordiv__)
    __rlshift__ = _reflected(__lshift__)
    __rrshift__ = _reflected(__rshift__)
    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__

    def is_nan(self) -> Scalar:
        """Test for NaN on the bits, since fast math assumes that there is none."""
        if not self.dtype.is_float:
            return self.ne(self)
        return self.bits() << 1 > INFINITY_BITS[self.dtype] << 1

    def is_finite(self) -> Scalar:
        return self.bits() << 1 < INFINITY_BITS[self.dtype] << 1

    def _extreme(self, name: str, other: Operand) -> Scalar:
        """Take "min" or "max", or a NaN. Without both tests, NVIDIA's Vulkan driver loses one."""
        left, right = self._with(other)
        if left.dtype.is_float:
            wins = right < left if name == "min" else right > left
            return (wins & ~left.is_nan() | right.is_nan()).select(right, left)
        return left.apply(f"arith.{name}{'si' if left.dtype.is_signed else 'ui'}", right)

    def min(self, other: Operand) -> Scalar:
        return self._extreme("min", other)

    def max(self, other: Operand) -> Scalar:
        return self._extreme("max", other)

    def select(self, if_true: Scalar, if_false: Operand) -> Scalar:
        if_false = if_true.like(if_false)
        if if_true.dtype == C64:  # SPIR-V has no select of complex numbers.
            return self.blend(if_true, if_false)
        lanes = max(self.lanes, if_true.lanes, if_false.lanes)
        return self.splat(lanes).apply("arith.select", if_true, if_false, to=if_true.dtype)

    def blend(self, if_true: Scalar, if_false: Operand) -> Scalar:
        """Select on the bits. That is safe from fast math, and SPIR-V takes a row's condition."""
        chosen, other = if_true.bits(), if_true.like(if_false).bits()
        ones = 0 - self.to(chosen.dtype)
        return (chosen & ones | other & ~ones).bits_as(if_true.dtype)

    def counted(self, dtype: DType) -> Scalar:
        """Convert a bool to 1 or 0. A plain cast would fold into one that SPIR-V lacks."""
        return self.to(U32).apply("math.ctpop").to(dtype)

    def seen_as(self, dtype: DType) -> Scalar:
        """Return the same value under a dtype that differs only in its sign."""
        return Scalar(self.value, dtype, self.lanes)

    def parts(self) -> tuple[Scalar, Scalar]:
        return self.apply("complex.re", to=F32), self.apply("complex.im", to=F32)

    def bits(self) -> Scalar:
        """Return the unsigned integer that memory holds for this value."""
        word = unsigned(self.dtype.bits)
        if self.dtype == C64:
            real, imaginary = (part.bits().to(U64) for part in self.parts())
            return real | imaginary << 32
        if self.dtype.is_float:
            return self.apply("arith.bitcast", to=word)
        return self.seen_as(word) if self.dtype.is_float8 else self.to(word)

    def bits_as(self, dtype: DType) -> Scalar:
        """Reinterpret an unsigned integer as `dtype`. This is the inverse of `bits`."""
        if dtype == C64:
            real, imaginary = (word.to(U32).bits_as(F32) for word in (self, self >> 32))
            return real.apply("complex.create", imaginary, to=C64)
        if dtype.is_float8:
            return self.seen_as(dtype)
        return self.apply("arith.bitcast", to=dtype) if dtype.is_float else self.to(dtype)

    def to(self, dtype: DType) -> Scalar:
        """Convert as PyTorch's `to` does."""
        own = self.dtype
        if own.is_float8 and own != dtype:
            return float8.decode(self.bits().to(U32), own).to(dtype)
        if dtype.is_float8 and own != dtype:
            return float8.encode(self.to(F32), dtype)
        if own.builtin == dtype.builtin:
            return self.seen_as(dtype)
        if own == C64:
            real, imaginary = self.parts()
            return real.to(BOOL) | imaginary.to(BOOL) if dtype == BOOL else real.to(dtype)
        if dtype == C64:
            return self.to(F32).apply("complex.create", 0, to=C64)
        if dtype == BOOL:
            # By the bits, so that NaN and the smallest numbers count under fast math too.
            return (self.bits() << 1).ne(0) if own.is_float else self.ne(0)
        if INDEX in (own, dtype) and (own.is_float or dtype.is_float):
            return self.to(I64).to(dtype)
        if INDEX in (own, dtype):
            return self.apply("arith.index_cast" + ("" if own.is_signed else "ui"), to=dtype)
        if own.is_float and dtype.is_float:
            if own.bits == dtype.bits:
                return self.to(F32).to(dtype)
            return self.apply("arith.extf" if own.bits < dtype.bits else "arith.truncf", to=dtype)
        if own.is_float and dtype.bits < 32:  # Eager wraps what is out of range; MLIR does not.
            return self.to(I64).to(dtype)
        if own.is_float:
            return self.apply("arith.fptosi" if dtype.is_signed else "arith.fptoui", to=dtype)
        if dtype.is_float:
            return self.apply("arith.sitofp" if own.is_signed else "arith.uitofp", to=dtype)
        if own.bits > dtype.bits:
            return self.apply("arith.trunci", to=dtype)
        return self.apply("arith.extsi" if own.is_signed else "arith.extui", to=dtype)


Operand: TypeAlias = Scalar | int | float
Size: TypeAlias = Scalar | int  # A dynamic size has dtype INDEX.


def constant(number: int | float, dtype: DType) -> Scalar:
    if dtype == C64 or dtype.is_float8:
        return constant(number, F32).to(dtype)
    if dtype.is_float:
        attribute = float_attribute(number, dtype)
    elif dtype == BOOL:
        attribute = bool(number)
    else:
        half = 1 << dtype.bits - 1
        attribute = builder.integer((int(number) + half) % (2 * half) - half, dtype.builtin)
    return Scalar.of("arith.constant", [], dtype, value=attribute)


def index_value(size: Size) -> Value:
    """Return a size as a value of type `index`."""
    return as_scalar(size, INDEX).value


def known_number(value: Value, name: str = "arith.constant") -> Any:
    """Return the number that a scalar constant holds; None for any other value."""
    operation = made_by(value, name)
    return operation and getattr(operation.attributes["value"], "value", None)


def float_attribute(number: float, dtype: DType) -> Attribute:
    """Round a number to a float. For 16 bits it goes by way of float32, as in PyTorch."""
    if dtype.bits < 64 and math.isfinite(number) and abs(number) < _FLOAT32_OVERFLOW:
        (number,) = struct.unpack("f", struct.pack("f", number))
    return builder.ir().FloatAttr.get(builder.scalar_type(dtype), float(number))


def as_scalar(number: Operand, dtype: DType) -> Scalar:
    return number.to(dtype) if isinstance(number, Scalar) else constant(number, dtype)


def product(sizes: Sequence[Size]) -> Size:
    static = math.prod(size for size in sizes if isinstance(size, int))
    return static and math.prod((size for size in sizes if isinstance(size, Scalar)), start=static)
