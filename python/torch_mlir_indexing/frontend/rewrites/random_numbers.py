"""Decomposes random ops into a hash of a seed and each element's position.

The seed is a hidden argument, which each call draws from PyTorch's generator. torch-mlir would
keep one in a global that `torch.manual_seed` cannot reach.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ...errors import CompileError
from ..graphs.nodes import arguments_of, define_op, line_of
from .replacements import SEEDED

aten = torch.ops.aten

# SplitMix64 (Steele, Lea and Flood, 2014), as signed numbers.
_GAMMA = 0x9E3779B97F4A7C15 - (1 << 64)
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - (1 << 64)), (27, 0x94D049BB133111EB - (1 << 64)))
_WEIGHT_BITS = 30  # Of a weight of `multinomial`, relative to the largest.
_BAD_WEIGHTS = "multinomial: each row of weights must be finite, not negative, and not all zero"
_SIGNIFICAND_BITS = {torch.bfloat16: 8, torch.float16: 11, torch.float32: 24, torch.float64: 53}


def _key_like(device: torch.device) -> Tensor:
    return torch.empty([], dtype=torch.int64, device=device)


# A number that differs from op to op and from call to call.
_KEY = define_op("random_key(Device device) -> Tensor", _key_like, _key_like)


def add_seed(graph: Graph) -> Node | None:
    """Derive the keys from a new last placeholder, if there are any."""
    for node in graph.nodes:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            if "attention" not in str(node.target):
                raise CompileError(f"{line_of(node)}{node.target}: this random op is not supported")
            if arguments_of(node)["dropout_p"]:
                message = "attention with dropout is not supported: call eval() first"
                raise CompileError(f"{line_of(node)}{message}")
    keys = graph.find_nodes(op="call_function", target=_KEY)
    if not keys:
        return None
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        seed = graph.placeholder("seed")
    seed.meta["val"] = keys[0].meta["val"]
    for number, key in enumerate(keys):
        key.target, key.args = aten.add.Scalar, (seed, number)
    return seed


def refuse_generators(graph: Graph) -> None:
    for node in graph.nodes:
        if hasattr(node.target, "_schema") and arguments_of(node).get("generator") is not None:
            raise CompileError(
                f"{line_of(node)}{node.target}: a `generator` is not supported: "
                "use `torch.manual_seed`"
            )


def _top_bits(bits: Tensor, count: int) -> Tensor:
    """Shift right and mask, since the shift copies the sign."""
    shifted: Tensor = aten.bitwise_right_shift.Tensor(bits, bits.new_full([], 64 - count))
    return shifted & ((1 << count) - 1)


def _mixed(bits: Tensor) -> Tensor:
    for shift, factor in _ROUNDS:
        bits = (bits ^ _top_bits(bits, 64 - shift)) * factor
    return bits ^ _top_bits(bits, 33)


def _bits(shape: Sequence[int], device: Any) -> Tensor:
    device = device or torch.device("cpu")
    positions = torch.arange(math.prod(shape), device=device).view(list(shape))
    return _mixed(positions * _GAMMA + _mixed(_KEY(device)))


def uniform(shape: Sequence[int], dtype: torch.dtype | None, device: Any) -> Tensor:
    """Draw numbers from [0, 1)."""
    dtype = dtype or torch.get_default_dtype()
    if dtype not in _SIGNIFICAND_BITS:
        raise NotImplementedError(f"random numbers of dtype {dtype} are not supported")
    count = _SIGNIFICAND_BITS[dtype]
    return (_top_bits(_bits(shape, device), count).to(_wide(dtype)) * 2.0**-count).to(dtype)


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _uniform_like(x: Tensor) -> Tensor:
    return uniform(x.shape, _wide(x.dtype), x.device)


@SEEDED.replaces(aten.rand.default)
def _rand(size: Sequence[int], *, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    return uniform(size, dtype, device)


@SEEDED.replaces(aten.randn.default)
def _randn(size: Sequence[int], *, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    """Draw by the Box-Muller transform."""
    dtype = dtype or torch.get_default_dtype()
    radius, turn = (uniform(size, _wide(dtype), device) for _ in range(2))
    return (((1 - radius).log() * -2).abs().sqrt() * (turn * math.tau).cos()).to(dtype)


@SEEDED.replaces(aten.randint.low)
def _randint(
    low: int, high: int, size: Sequence[int], *, dtype: Any = None, device: Any = None, **_: Any
) -> Tensor:
    return (_top_bits(_bits(size, device), 63) % (high - low) + low).to(dtype or torch.int64)


@SEEDED.replaces(aten.randint.default)
def _randint_from_zero(high: int, size: Sequence[int], **options: Any) -> Any:
    return _randint(0, high, size, **options)


@SEEDED.replaces(aten.rand_like.default)
def _rand_like(x: Tensor, *, dtype: Any = None, **_: Any) -> Tensor:
    return uniform(x.shape, dtype or x.dtype, x.device)


@SEEDED.replaces(aten.randn_like.default)
def _randn_like(x: Tensor, *, dtype: Any = None, **_: Any) -> Any:
    return _randn(x.shape, dtype=dtype or x.dtype, device=x.device)


@SEEDED.replaces(aten.randint_like.default, aten.randint_like.low_dtype)
def _randint_like(x: Tensor, *limits: int, dtype: Any = None, **_: Any) -> Any:
    return _randint(*(0, *limits)[-2:], x.shape, dtype=dtype or x.dtype, device=x.device)


@SEEDED.replaces(aten.randperm.default)
def _randperm(n: int, *, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    return _bits([n], device).argsort().to(dtype or torch.int64)


@SEEDED.replaces(aten.uniform.default)
def _uniform(x: Tensor, low: float = 0.0, high: float = 1.0, **_: Any) -> Tensor:
    return uniform(x.shape, x.dtype, x.device) * (high - low) + low


@SEEDED.replaces(aten.normal_functional.default)
def _normal_like(x: Tensor, mean: float = 0.0, std: float = 1.0, **_: Any) -> Any:
    return _randn_like(x) * std + mean


@SEEDED.replaces(aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor)
def _normal(mean: Any, std: Any = 1.0, **_: Any) -> Any:
    return _randn_like(mean + std) * std + mean


@SEEDED.replaces(aten.normal.float_float)
def _normal_of_size(mean: float, std: float, size: Sequence[int], **options: Any) -> Any:
    return _randn(size, **options) * std + mean


@SEEDED.replaces(aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor)
def _bernoulli(x: Tensor, p: Any = None, **_: Any) -> Tensor:
    return (_uniform_like(x) < (x if p is None else p)).to(x.dtype)


@SEEDED.replaces(aten.native_dropout.default)
def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    p = 0.0 if train is False else p
    kept = _uniform_like(x) >= p
    return x * kept.to(x.dtype) * (1 / (1 - p) if p < 1 else 0.0), kept


@SEEDED.replaces(aten.exponential.default)
def _exponential(x: Tensor, rate: float = 1.0, **_: Any) -> Tensor:
    """Draw numbers that are never zero, since samplers divide by them."""
    drawn = ((1 - _uniform_like(x)).log() / -rate).to(x.dtype)
    return drawn.clamp_min(torch.finfo(x.dtype).tiny)


@SEEDED.replaces(aten.multinomial.default)
def _multinomial(weights: Tensor, count: int, replacement: bool = False, **_: Any) -> Any:
    wide = weights.to(_wide(weights.dtype))
    largest = wide.topk(1).values
    is_valid = (largest > 0) & (largest < math.inf) & ((-wide).topk(1).values <= 0)
    torch.ops.aten._assert_async.msg(is_valid.all(), _BAD_WEIGHTS)
    if not replacement or count == 1:
        # Each weight is divided by an exponential draw, and the largest are taken, as in eager.
        return (wide / largest / _exponential(wide)).topk(count).indices
    # Integers add up exactly, so that a weight of zero is never drawn.
    ends = (wide / largest * 2.0**_WEIGHT_BITS).long().cumsum(-1)
    bits = _top_bits(_bits([*weights.shape[:-1], count], weights.device), 63)
    return torch.searchsorted(ends, bits % ends[..., -1:].clamp_min(1), right=True)
