"""Checks the dynamic sizes and the strides of a call against what the export assumed."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ...manifest import Expression, Input, Signature

OPERATORS: dict[str, Callable[..., Any]] = {
    "+": lambda *terms: sum(terms),
    "*": lambda *factors: math.prod(factors),
    "**": operator.pow,
    "//": operator.floordiv,
    "%": operator.mod,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "and": lambda *parts: all(parts),
    "or": lambda *parts: any(parts),
    "min": min,
    "max": max,
}


class SizeRules:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        places: list[tuple[int, int | None, Expression, str]] = []
        for number, spec in enumerate(signature.inputs):
            if spec.kind == "int" and spec.value is not None:
                places.append((number, None, spec.value, f"argument `{spec.name}`"))
            for dim, size in enumerate(spec.shape):
                if isinstance(size, str | list):
                    places.append((number, dim, size, f"dimension {dim} of argument `{spec.name}`"))
        # Plain names come first, since they give the values that the formulas need.
        self._places = sorted(places, key=lambda place: isinstance(place[2], list))

    def check(self, leaves: Sequence[Any]) -> None:
        values: dict[str, int] = {}
        origins: dict[str, str] = {}
        for number, dim, size, place in self._places:
            actual = leaves[number] if dim is None else leaves[number].shape[dim]
            unknown = [name for name in _names(size) if name not in values]
            if len(unknown) > 1:
                continue
            if unknown:
                (name,) = unknown
                values[name], origins[name] = _solve(size, name, actual, values), place
                self._check_range(name, size, values, actual, place)
            if (expected := evaluate(size, values)) != actual:
                rule = _show(size, {**origins, **dict.fromkeys(unknown, "n")})
                shown = rule if unknown else f"{expected}, to match {rule}"
                raise ValueError(f"{place} is {actual}, and must be {shown}")
        for spec, leaf in zip(self._signature.inputs, leaves):
            if spec.strides or spec.offset is not None:
                _check_layout(spec, leaf, values, origins)
        for condition in self._signature.conditions:
            # PyTorch reasons as if no size were 0 or 1, so its conditions say nothing of those.
            applies = all(values.get(name, 0) > 1 for name in _names(condition))
            if applies and not evaluate(condition, values):
                raise ValueError(f"the program was exported for {_show(condition, origins)}")
        for size, length, *bounds in self._signature.cuts:
            if _names(["+", size, *bounds]) <= values.keys():  # Else a size depends on the data.
                actual, *limits = (evaluate(each, values) for each in (size, *bounds))
                _check_slice(max(actual, 0), length, limits, _show(size, origins))

    def _check_range(
        self, name: str, size: Expression, values: dict[str, int], actual: int, place: str
    ) -> None:
        low, high = self._signature.ranges.get(name, (None, None))
        for word, bound, passes in (("least", low, operator.lt), ("most", high, operator.gt)):
            if bound is not None and passes(values[name], bound):
                limit = evaluate(size, {**values, name: bound})
                raise ValueError(f"{place} is {actual}, and must be at {word} {limit}")


def _check_layout(
    spec: Input, tensor: Any, values: dict[str, int], origins: dict[str, str]
) -> None:
    """Check the strides and the offset. A stride that is an unbound name gets its value here."""
    shape = list(tensor.shape)
    if 0 in shape:
        return
    if hasattr(tensor, "stride"):
        strides, offset = tensor.stride(), tensor.storage_offset()
    else:  # A `DeviceTensor` is contiguous.
        strides, offset = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))], 0
    for dim, (stride, actual) in enumerate(zip(spec.strides, strides)):
        if isinstance(stride, str) and stride not in values:
            values[stride], origins[stride] = actual, f"stride {dim} of argument `{spec.name}`"
    wanted = [evaluate(s, values) if _names(s) <= values.keys() else None for s in spec.strides]
    if any(size > 1 and one != other for size, one, other in zip(shape, wanted, strides)):
        raise ValueError(
            f"argument `{spec.name}` has strides {list(strides)}, and must have {wanted}: they "
            "decide which of the program's tensors share memory. Compile with an example like it"
        )
    if isinstance(spec.offset, int) and offset != spec.offset:
        raise ValueError(
            f"argument `{spec.name}` starts at {offset} in its storage, which `as_strided` "
            f"addresses, and must start at {spec.offset}: pass a clone"
        )


def _check_slice(size: int, length: int, bounds: list[Any], place: str) -> None:
    """Check that a constant index, or a slice of constant length, fits in a dynamic size."""
    if len(bounds) == 1 and not -size <= bounds[0] < size:
        raise IndexError(f"index {bounds[0]} is out of bounds for {place}, which is {size}")
    if len(bounds) > 1 and len(range(size)[slice(*bounds)]) != length:
        raise ValueError(
            f"{place} is {size}, and the program was exported for a slice of {length} from it"
        )


def evaluate(size: Expression, values: dict[str, int]) -> Any:
    if isinstance(size, list):
        return OPERATORS[size[0]](*(evaluate(part, values) for part in size[1:]))
    return values[size] if isinstance(size, str) else size


def _solve(size: Expression, name: str, actual: int, values: dict[str, int]) -> int:
    """Solve `size == actual` for `name`. PyTorch derives dimensions only as `a * n + b`."""
    if isinstance(size, str):
        return actual
    offset, next_up = (evaluate(size, {**values, name: n}) for n in (0, 1))
    return int((actual - offset) // (next_up - offset or 1))


def _names(size: Expression) -> set[str]:
    if isinstance(size, list):
        return {name for part in size[1:] for name in _names(part)}
    return {size} if isinstance(size, str) else set()


def _show(size: Expression, origins: dict[str, str]) -> str:
    if not isinstance(size, list):
        return origins.get(size, str(size))
    parts = [_show(part, origins) for part in size[1:]]
    if size[0] in ("min", "max"):
        return f"{size[0]}({', '.join(parts)})"
    return "(" + f" {size[0]} ".join(parts) + ")"
