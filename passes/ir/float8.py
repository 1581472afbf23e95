"""Converts between float32 and the two float8 formats, with integer arithmetic."""

from __future__ import annotations

import functools
from importlib import metadata
from typing import TYPE_CHECKING

from .dtypes import E4M3, E5M2, F32, U8, U32, DType

if TYPE_CHECKING:
    from .scalar import Scalar

# The bits of the fraction, the exponent's bias, and the byte of the largest finite number.
_FORMATS = {E4M3: (3, 7, 0x7E), E5M2: (2, 15, 0x7B)}
_NAN, _FLOAT32_INFINITY, _FLOAT32_NAN = 0x7F, 0x7F800000, 0x7FC00000


def decode(byte: Scalar, dtype: DType) -> Scalar:
    fraction, bias, largest = _FORMATS[dtype]
    code = byte & _NAN
    normal = (code << 23 - fraction) + (127 - bias << 23)
    subnormal = (code.to(F32) * 2.0 ** (1 - bias - fraction)).bits()
    beyond = code.eq(largest + 1).select(code.like(_FLOAT32_INFINITY), _FLOAT32_NAN)
    size = (code >> fraction).eq(0).select(subnormal, normal)
    size = (code <= largest).select(size, beyond if dtype == E5M2 else _FLOAT32_NAN)
    return (size | byte >> 7 << 31).bits_as(F32)


def encode(number: Scalar, dtype: DType) -> Scalar:
    """Convert a float32 to float8, rounding to nearest and ties to even."""
    fraction, bias, largest = _FORMATS[dtype]
    size, dropped = number.bits() & 0x7FFFFFFF, 23 - fraction
    halfway = (size >> dropped & 1) + ((1 << dropped - 1) - 1)
    normal = size - (127 - bias << 23) + halfway >> dropped
    subnormal = (abs(number) * 2.0 ** (bias + fraction - 1)).min(255).math("roundeven").to(U32)
    code = (size < 128 - bias << 23).select(subnormal, normal)
    code = code.min(largest if dtype == E4M3 and _saturates() else largest + 1)
    code = number.is_nan().select(code.like(_NAN), code)
    return (code | number.bits() >> 31 << 7).to(U8).seen_as(dtype)


@functools.cache
def _saturates() -> bool:
    """Return whether torch saturates at e4m3fn's largest number. Before 2.13 it gives NaN."""
    installed = [found.version for found in metadata.distributions(name="torch")]
    return not installed or [*map(int, installed[0].split(".")[:2])] >= [2, 13]
