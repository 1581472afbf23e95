"""Element types, under their three names: PyTorch's, the torch dialect's and MLIR's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DType:
    name: str
    in_torch_dialect: str
    builtin: str
    bits: int  # In memory: a bool takes a byte.
    is_signed: bool = False
    is_unsigned: bool = False
    is_float: bool = False
    is_float8: bool = False  # Held as a byte: no target of IREE's has these types throughout.

    @property
    def bytes(self) -> int:
        return self.bits // 8

    @property
    def is_integer(self) -> bool:
        return self.is_signed or self.is_unsigned

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of a bool or an integer."""
        if self.is_signed:
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self == BOOL else (1 << self.bits) - 1


def signed(bits: int) -> DType:
    return DType(f"int{bits}", f"si{bits}", f"i{bits}", bits, is_signed=True)


def unsigned(bits: int) -> DType:
    return DType(f"uint{bits}", f"ui{bits}", f"i{bits}", bits, is_unsigned=True)


BOOL = DType("bool", "i1", "i1", 8)
I32, I64 = signed(32), signed(64)
U8, U16, U32, U64 = unsigned(8), unsigned(16), unsigned(32), unsigned(64)
F16 = DType("float16", "f16", "f16", 16, is_float=True)
BF16 = DType("bfloat16", "bf16", "bf16", 16, is_float=True)
F32 = DType("float32", "f32", "f32", 32, is_float=True)
F64 = DType("float64", "f64", "f64", 64, is_float=True)
C64 = DType("complex64", "complex<f32>", "complex<f32>", 64)
E4M3 = DType("float8_e4m3fn", "f8E4M3FN", "i8", 8, is_float8=True)
E5M2 = DType("float8_e5m2", "f8E5M2", "i8", 8, is_float8=True)
INDEX = DType("index", "", "index", 64, is_signed=True)

_SIGNED = (signed(8), signed(16), I32, I64)
ALL = (BOOL, E4M3, E5M2, U8, U16, U32, U64, *_SIGNED, F16, BF16, F32, F64, C64)
BY_TORCH_DIALECT = {dtype.in_torch_dialect: dtype for dtype in ALL}
# Builtin integers have no sign; they come back as signed.
BY_BUILTIN = {dtype.builtin: dtype for dtype in (*ALL, INDEX)}


def category(dtype: DType) -> int:
    """Rank a dtype as bool, integer, float or complex, as PyTorch's type promotion does."""
    return [dtype == BOOL, dtype.is_integer, dtype.is_float or dtype.is_float8, True].index(True)


def promoted(one: DType, other: DType) -> DType:
    """Promote two dtypes as `torch.promote_types` does."""
    low, high = sorted((one, other), key=lambda dtype: (category(dtype), dtype.bits))
    if low == high or category(low) < category(high):
        return high
    if low.is_float:
        return F32 if low.bits == high.bits else high
    return signed(min(2 * high.bits, 64)) if low.bits == high.bits else high
