"""Decomposes random ops into a hash of a seed and each element's position.

The seed is a hidden argument, which each call draws from PyTorch's generator. torch-mlir would
keep one in a global that `torch.manual_seed` cannot reach.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ...errors import CompileError
from ...fx_nodes import arguments_of, define_op, line_of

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


def _rand(size: Sequence[int], *, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    """Draw numbers from [0, 1)."""
    dtype = dtype or torch.get_default_dtype()
    if dtype not in _SIGNIFICAND_BITS:
        raise NotImplementedError(f"random numbers of dtype {dtype} are not supported")
    count = _SIGNIFICAND_BITS[dtype]
    return (_top_bits(_bits(size, device), count).to(_wide(dtype)) * 2.0**-count).to(dtype)


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _randn(size: Sequence[int], *, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    """Draw by the Box-Muller transform."""
    dtype = dtype or torch.get_default_dtype()
    radius, turn = (_rand(size, dtype=_wide(dtype), device=device) for _ in range(2))
    return (((1 - radius).log() * -2).abs().sqrt() * (turn * math.tau).cos()).to(dtype)


def _randint(*args: Any, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    *limits, size = args
    low, high = (0, *limits)[-2:]
    return (_top_bits(_bits(size, device), 63) % (high - low) + low).to(dtype or torch.int64)


def _randperm(n: int, *, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    return _bits([n], device).argsort().to(dtype or torch.int64)


def _like(draw: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make the form that takes its shape, dtype and device from a tensor, as `rand_like` does."""
    return lambda x, *limits, dtype=None, **_: draw(
        *limits, x.shape, dtype=dtype or x.dtype, device=x.device
    )


def _uniform_like(x: Tensor) -> Tensor:
    return _like(_rand)(x, dtype=_wide(x.dtype))


def _normal(mean: Any, std: Any = 1.0, size: Any = None, **options: Any) -> Any:
    drawn = _like(_randn)(mean + std) if size is None else _randn(size, **options)
    return drawn * std + mean


def _bernoulli(x: Tensor, p: Any = None, **_: Any) -> Tensor:
    return (_uniform_like(x) < (x if p is None else p)).to(x.dtype)


def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    p = 0.0 if train is False else p
    kept = _uniform_like(x) >= p
    return x * kept.to(x.dtype) * (1 / (1 - p) if p < 1 else 0.0), kept


def _exponential(x: Tensor, rate: float = 1.0, **_: Any) -> Tensor:
    """Draw numbers that are never zero, since samplers divide by them."""
    drawn = ((1 - _uniform_like(x)).log() / -rate).to(x.dtype)
    return drawn.clamp_min(torch.finfo(x.dtype).tiny)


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


# These need the seed that our runtime passes, so the stock importers cannot use them.
SEEDED: dict[Any, Callable[..., Any]] = {
    aten.rand.default: _rand,
    aten.randn.default: _randn,
    **dict.fromkeys([aten.randint.default, aten.randint.low], _randint),
    aten.randperm.default: _randperm,
    aten.rand_like.default: _like(_rand),
    aten.randn_like.default: _like(_randn),
    **dict.fromkeys([aten.randint_like.default, aten.randint_like.low_dtype], _like(_randint)),
    aten.uniform.default: lambda x, low=0.0, high=1.0, **_: _like(_rand)(x) * (high - low) + low,
    **dict.fromkeys([aten.normal.Tensor_float, aten.normal.Tensor_Tensor], _normal),
    **dict.fromkeys([aten.normal.float_Tensor, aten.normal.float_float], _normal),
    aten.normal_functional.default: lambda x, mean=0, std=1, **_: _like(_randn)(x) * std + mean,
    **dict.fromkeys([aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor], _bernoulli),
    aten.native_dropout.default: _dropout,
    aten.exponential.default: _exponential,
    aten.multinomial.default: _multinomial,
}
