"""Matches the arguments of a call to a signature."""

from collections.abc import Sequence
from typing import Any

import torch

from ...manifest import SEED, Input, Signature
from ..devices.base import DeviceTensor
from . import trees

_NUMBERS: dict[str, Any] = {"int": int, "float": int | float, "bool": bool}


def bind(signature: Signature, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """Flatten the arguments to one leaf for each of the signature's inputs."""
    names = list(signature.parameters)
    if len(args) > signature.positional:
        raise TypeError(
            f"the program takes {signature.positional} positional arguments "
            f"({', '.join(names[: signature.positional])}), and got {len(args)}"
        )
    given = dict(zip(names, args))
    for name in kwargs:
        if name in given:
            raise TypeError(f"argument `{name}` is given twice")
        if name not in names:
            raise TypeError(f"the program was compiled without an argument `{name}`")
    given |= kwargs
    if SEED in signature.parameters:
        given[SEED] = torch.randint(1 << 62, [], device="cpu", dtype=torch.int64)
    if missing := [name for name in names if name not in given]:
        raise TypeError(f"argument `{missing[0]}` is missing")
    parameters = signature.parameters.items()
    return [leaf for name, tree in parameters for leaf in trees.flatten(tree, given[name], name)]


def check(spec: Input, value: Any) -> None:
    """Check one argument, except for its dynamic sizes, which depend on the others."""
    name = f"argument `{spec.name}`"
    if spec.kind == "tensor":
        _check_tensor(spec, value, name)
    elif spec.kind != "constant":
        if not isinstance(value, _NUMBERS[spec.kind]):
            raise TypeError(f"{name} must be a Python {spec.kind}, not {type(value).__name__}")
    elif isinstance(value, torch.Tensor) or not _is_same(value, spec.value):
        shown = "a tensor" if isinstance(value, torch.Tensor) else repr(value)
        raise ValueError(f"{name} was fixed at {spec.value!r} when compiling, and is now {shown}")


def refuse_gradients(inputs: Sequence[Input], written: list[int], leaves: Sequence[Any]) -> None:
    """Refuse a write that autograd would miss, and so give the gradient of the old contents."""
    for number in written:
        if getattr(leaves[number], "requires_grad", False):
            raise RuntimeError(
                f"the program writes to argument `{inputs[number].name}`, whose gradient is being "
                "recorded: call it under `torch.no_grad()`, or use `torch.compile`"
            )


def refuse_other_gpu(spec: Input, value: Any, ours: torch.device | None) -> None:
    theirs = value.device if isinstance(value, torch.Tensor) else None
    if ours and theirs and ours.type == theirs.type == "cuda" and ours != theirs:
        raise ValueError(
            f"argument `{spec.name}` is on {theirs}, and this process runs its programs on {ours}: "
            "use one process for each GPU, and `torch.cuda.set_device` before the first call"
        )


def _check_tensor(spec: Input, value: Any, name: str) -> None:
    if not isinstance(value, torch.Tensor | DeviceTensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    if value.dtype is not getattr(torch, spec.dtype):
        raise TypeError(f"{name} must have dtype torch.{spec.dtype}, not {value.dtype}")
    if isinstance(value, torch.Tensor) and (value.layout != torch.strided or value.is_meta):
        raise TypeError(f"{name} must be a dense tensor that holds data")
    fixed = [size if isinstance(size, int) else None for size in spec.shape]
    if len(fixed) != len(value.shape) or any(
        f not in (None, n) for f, n in zip(fixed, value.shape)
    ):
        shown = ", ".join("?" if size is None else str(size) for size in fixed)
        raise ValueError(f"{name} must have shape [{shown}], not {list(value.shape)}")


def _is_same(value: Any, constant: Any) -> bool:
    both_nan = value != value and constant != constant
    return isinstance(value, type(constant)) and bool(value == constant or both_nan)
