"""The elementwise ops that fuse into our kernels, in narrow dtypes, against tensors and numbers."""

import functools
import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..case import Case, case

DTYPES = ("float16", "bfloat16", "uint8", "bool")
_UNARY = """
    abs neg sign floor ceil round trunc exp log sqrt rsqrt reciprocal sin cos tanh sigmoid erf relu
    square isnan isinf logical_not bitwise_not silu gelu
""".split()
_BINARY = """
    add sub rsub mul div floor_divide remainder fmod pow eq ne lt le gt ge maximum minimum clamp_min
    clamp_max logical_and logical_or bitwise_and bitwise_or bitwise_xor bitwise_left_shift
    bitwise_right_shift where
""".split()
_NUMBERS = (3, -2, 0.1, 65536.0, True)
_SPELLINGS = {
    "where": lambda x, y: torch.where(x > 1, x, y),
    "floor_divide": operator.floordiv,
    # Of infinity, eager gives infinity or NaN, according to the dtype and the processor.
    "gelu": lambda x: F.gelu(x.clamp(max=60000)),
}


def names() -> list[str]:
    return list(cases())


@functools.cache
def cases() -> dict[str, Case]:
    found = (_case(op, dtype) for dtype in DTYPES for op in (*_UNARY, *_BINARY))
    return {one.name: one for one in found if one}


def _case(op: str, dtype_name: str) -> Case | None:
    """With each kind of second operand that eager takes. None if it takes none."""
    function = _SPELLINGS.get(op) or getattr(torch, op, None) or getattr(F, op)
    dtype = getattr(torch, dtype_name)
    x, y = _operands(dtype)
    others: list[Any] = [()] if op in _UNARY else [None, *((number,) for number in _NUMBERS)]
    taken = [rest for rest in others if _is_taken(function, x, *((y,) if rest is None else rest))]
    if (op, dtype) == ("pow", torch.bool):  # PyTorch traces `bools ** True` as int64.
        taken = [rest for rest in taken if rest != (True,)]

    def each(x: Tensor, y: Tensor) -> list[Tensor]:
        return [function(x, *((y,) if rest is None else rest)) for rest in taken]

    tolerance = torch.finfo(dtype).eps if dtype.is_floating_point else 1e-5
    made = case(f"{op}.{dtype_name}", each, lambda: _operands(dtype), tolerance=tolerance)
    return made if taken else None


def _operands(dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The second has no zero, which integers cannot be divided by."""
    if dtype == torch.bool:
        return torch.tensor([True, False, True, False]), torch.tensor([True] * 4)
    if dtype == torch.uint8:
        pair = [0, 1, 2, 3, 100, 127, 128, 200, 254, 255], [3, 200, 1, 9, 7, 128, 2, 255, 5, 1]
    else:
        left = [0, 0.001, 0.1, 0.5, 1, -1.5, 2.5, 3, -7.25, 100, math.nan, math.inf]
        pair = left, [2, 300, 0.1, -0.25, 0.1, 1.5, math.nan, 3, 2, -7, 1, 4]
    return torch.tensor(pair[0], dtype=dtype), torch.tensor(pair[1], dtype=dtype)


def _is_taken(function: Callable[..., Tensor], *operands: Any) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            function(*operands)
    except (RuntimeError, TypeError):
        return False
    return True
