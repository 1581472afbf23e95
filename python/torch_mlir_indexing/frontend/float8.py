"""Float8 tensors travel as bytes: no target of IREE's has these types throughout.

Ops that only move elements work on the bytes. A conversion is spelt with arithmetic, which fuses
into its neighbours. A bit cast would not.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..errors import CompileError
from .aliasing import arguments_of
from .lines import line_of
from .replacements import replaces
from .strides import family

aten = torch.ops.aten

_SIGN, _NAN = 0x80, 0x7F


def _byte_of(number: Any, dtype: torch.dtype) -> int:
    return int(torch.tensor(float(number), device="cpu").to(dtype).view(torch.uint8))


@dataclass(frozen=True)
class _Format:
    fraction_bits: int
    bias: int
    largest: int  # The byte of the largest finite number.
    overflow: int  # What eager makes of a larger one. For e4m3fn, it depends on torch's version.
    has_infinity: bool


_FORMATS = {
    torch.float8_e4m3fn: _Format(3, 7, 0x7E, _byte_of(1e9, torch.float8_e4m3fn), False),
    torch.float8_e5m2: _Format(2, 15, 0x7B, _byte_of(1e9, torch.float8_e5m2), True),
}


def _ops(names: str) -> frozenset[Any]:
    return frozenset(getattr(aten, name) for name in names.split())


_MOVES = {torch.ops.prims.squeeze} | _ops(
    "alias clone view _unsafe_view permute transpose t expand repeat squeeze unsqueeze slice "
    "select slice_scatter cat where sym_size empty empty_like new_empty index index_select gather "
    "take take_along_dim embedding masked_select index_put index_copy put scatter masked_scatter"
)
_FILLS = _ops("full full_like new_full fill scalar_tensor masked_fill index_fill constant_pad_nd")
_ZEROS = _ops("zeros zeros_like new_zeros")  # The byte of 0.0 is 0.
_ELEMENT_ARGUMENTS = ("value", "fill_value", "s")


@replaces(aten._to_copy.default)
def _convert(x: Tensor, *, dtype: torch.dtype | None = None, **_: Any) -> Any:
    if dtype in (None, x.dtype) or not _FORMATS.keys() & {dtype, x.dtype}:
        return NotImplemented
    wide = _decoded(x.view(torch.uint8), _FORMATS[x.dtype]) if x.dtype in _FORMATS else x.float()
    return _encoded(wide, _FORMATS[dtype]).view(dtype) if dtype in _FORMATS else wide.to(dtype)


def _decoded(byte: Tensor, form: _Format) -> Tensor:
    byte, unit = byte.int(), 1 << form.fraction_bits
    code = byte & _NAN
    exponent = aten.bitwise_right_shift.Tensor(code, code.new_full([], form.fraction_bits))
    exponent = exponent.clamp_min(1)  # A subnormal has the least normal exponent, and no leading 1.
    power = aten.bitwise_left_shift.Tensor(torch.ones_like(code), exponent)
    significand = code - (exponent - 1) * unit
    size = significand.float() * power.float() * (2.0**-form.bias / unit)
    size = torch.where(code > form.largest, float("nan"), size)
    if form.has_infinity:
        size = torch.where(code == form.largest + 1, float("inf"), size)
    return torch.where(byte >= _SIGN, -size, size)


def _encoded(x: Tensor, form: _Format) -> Tensor:
    """Rounds to nearest, and ties to even. The exponent is found by bisection."""
    least, unit = 2.0 ** (1 - form.bias), 1 << form.fraction_bits  # The least normal number.
    size = x.abs().clamp_max(2.0 ** (form.bias + 2)) / least
    code = torch.zeros_like(size)
    for step in (16, 8, 4, 2, 1):
        is_over = size >= 2.0**step
        size = torch.where(is_over, size * 2.0**-step, size)
        code = torch.where(is_over, code + step * unit, code)
    code = code + (size * unit).round()
    code = torch.where(code > form.largest, form.overflow, code)
    code = torch.where(x != x, _NAN, code)
    is_negative = (x < 0) | (x.reciprocal() < 0)  # The second holds for -0.0.
    return torch.where(is_negative, code + _SIGN, code).int().to(torch.uint8)


def carry_as_bytes(graph: Graph) -> None:
    """Make every float8 tensor of a functional graph uint8. The runtime passes them so."""
    dtypes = {node: dtype for node in graph.nodes if (dtype := _float8_of(node))}
    for node in graph.nodes:
        touched = [dtypes[x] for x in (node, *node.all_input_nodes) if x in dtypes]
        if touched and node.op == "call_function":
            _respell(node, touched[0])
    for node in dtypes:
        node.meta["val"] = node.meta["val"].view(torch.uint8)
        node.meta.pop("tensor_meta", None)


def _float8_of(node: Node) -> torch.dtype | None:
    dtype = getattr(node.meta.get("val"), "dtype", None)
    if dtype and dtype.is_floating_point and dtype.itemsize == 1 and dtype not in _FORMATS:
        raise CompileError(f"{line_of(node)}{dtype} is not supported: use e4m3fn or e5m2")
    return dtype if dtype in _FORMATS else None


def _respell(node: Node, dtype: torch.dtype) -> None:
    given = arguments_of(node) if family(node) else {}
    combines = given.get("accumulate") or given.get("reduce")
    if combines or family(node) not in _MOVES | _FILLS | _ZEROS:
        raise CompileError(
            f"{line_of(node)}{node.target}: {dtype} can only be moved and converted: "
            "convert it to a wider float first"
        )
    names = [argument.name for argument in node.target._schema.arguments]  # type: ignore[union-attr]

    def as_byte(name: str, value: Any) -> Any:
        if name in _ELEMENT_ARGUMENTS and _float8_of(node):
            if isinstance(value, int | float):
                return _byte_of(value, dtype)
            if _float8_of(value) is not dtype:
                message = f"`{name}` must be a fixed number or a {dtype} tensor"
                raise CompileError(f"{line_of(node)}{node.target}: {message}")
        return torch.uint8 if isinstance(value, torch.dtype) and value in _FORMATS else value

    node.args = tuple(map(as_byte, names, node.args))
    node.kwargs = {name: as_byte(name, value) for name, value in node.kwargs.items()}
    if node.target is aten.view.dtype and node.args[1] is torch.uint8:
        source = node.all_input_nodes[0]
        if _float8_of(source) or source.meta["val"].dtype is torch.uint8:
            node.target, node.args = aten.clone.default, (source,)
