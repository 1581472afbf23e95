"""Work left for our kernels. Each request waits in the IR as an op that no pass will touch."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from ..analysis.expression import Address, row_major
from ..analysis.poly import Sizes, polys
from ..emit.combine import Combine
from ..emit.emitter import Access, Check
from ..ir.bindings import Operation, Value, made_by
from ..ir.builder import Builder
from ..ir.dtypes import I64, U16
from ..ir.scalar import Scalar
from ..ir.tensor import Shape, Tensor

PLACEHOLDER = "tmi.request"
WORD_BITS = 16  # Elements of a mask to a word, when packed.
MAX_SHARES = 1024  # Groups that a mask is divided among.


@dataclass(eq=False)
class Story:
    """What became of one op of the user's program."""

    op: str
    line: str
    shapes: str
    kernels: list[str] = field(default_factory=list)
    storage: str = "makes a new tensor"


@dataclass(frozen=True)
class Window:
    """The coordinates of a view's positions, in a tensor of `shape`."""

    shape: Sizes
    at: Sequence[Address]


@dataclass(frozen=True)
class Request:
    story: Story

    def results(self) -> tuple[Tensor, ...]:
        """Tensors that have the results' types and sizes."""
        return ()


@dataclass(frozen=True)
class Verify(Request):
    check: Check


@dataclass(frozen=True)
class Lazy(Request):
    """Computed inside whichever kernel uses it, unless pinned to a kernel of its own."""

    pinned: bool


@dataclass(frozen=True)
class Compute(Lazy):
    values: Tensor

    def results(self) -> tuple[Tensor, ...]:
        return (self.values,)


@dataclass(frozen=True)
class Result(Compute):
    """A function's result, which must share its buffer with nothing."""


@dataclass(frozen=True)
class Gather(Lazy):
    source: Tensor
    access: Access
    checks: tuple[Check | None, ...]

    def results(self) -> tuple[Tensor, ...]:
        return (dataclasses.replace(self.source, value=None, shape=self.access.plan.shape),)


@dataclass(frozen=True)
class Write(Request):
    """Gives `target`, its first operand, with changes."""

    target: Tensor
    shape: Shape  # Of the view that is written.
    window: Window | None  # None if the view is all of `target`, in order.
    values: Tensor

    def address(self, at: Sequence[Address]) -> Address:
        """Where in `target` these coordinates of the view are."""
        if self.window is None:
            return row_major(at, polys(self.shape))
        flat = row_major(self.window.at, self.window.shape)
        return sum((at[dim] * step for dim, step in flat.steps), Address(flat.offset))

    def results(self) -> tuple[Tensor, ...]:
        return (self.target,)


@dataclass(frozen=True)
class Assign(Write):
    mask: Tensor | None = None


@dataclass(frozen=True)
class Scatter(Write):
    access: Access
    checks: tuple[Check | None, ...]
    combine: Combine


@dataclass(frozen=True)
class Compact(Write):
    progress: tuple[Tensor, ...]


@dataclass(frozen=True)
class Count(Request):
    mask: Tensor
    words: Shape  # The shape of the mask when packed.

    def results(self) -> tuple[Tensor, ...]:
        """The total, the packed mask, and how many are set before each group's share of it."""
        shapes = ((), I64), (self.words, U16), ((MAX_SHARES,), I64)
        return tuple(Tensor(self.mask.builder, None, dtype, shape) for shape, dtype in shapes)


Kind = TypeVar("Kind", bound=Request)


class Requests:
    """The op is the truth about a request's operands: other passes replace them."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._placed: list[Request] = []

    def place(self, request: Request) -> list[Tensor]:
        operands: list[Value] = []

        def collect(value: Value) -> Value:
            operands.append(value)
            return value

        _with_values(request, collect)
        results = request.results()
        types = [self.builder.tensor_type(tensor.shape, tensor.dtype) for tensor in results]
        number = {"number": self.builder.integer(len(self._placed))}
        operation = self.builder.op(PLACEHOLDER, operands, types, number)
        self._placed.append(request)
        return [tensor.holding(value) for tensor, value in zip(results, operation.results)]

    def read(self, operation: Operation | None, kind: type[Kind]) -> Kind | None:
        if operation is None or operation.name != PLACEHOLDER:
            return None
        request = self._placed[operation.attributes["number"].value]
        if not isinstance(request, kind):
            return None
        operands = iter(operation.operands)
        return cast(Kind, _with_values(request, lambda _: next(operands)))

    def behind(self, value: Value, kind: type[Kind]) -> Kind | None:
        return self.read(made_by(value, PLACEHOLDER), kind)

    def pin(self, operation: Operation) -> None:
        number = operation.attributes["number"].value
        if isinstance(request := self._placed[number], Lazy):
            self._placed[number] = dataclasses.replace(request, pinned=True)


def _with_values(part: Any, change: Callable[[Value], Value]) -> Any:
    """A copy of `part` with every SSA value in it changed, in a fixed order."""
    if isinstance(part, Scalar):
        return dataclasses.replace(part, value=change(part.value))
    if isinstance(part, Tensor):
        value = change(part.value)
        return dataclasses.replace(part, value=value, shape=_with_values(part.shape, change))
    if isinstance(part, tuple):
        return tuple(_with_values(item, change) for item in part)
    if dataclasses.is_dataclass(part) and not isinstance(part, type | Story | Window):
        fields = {f.name: getattr(part, f.name) for f in dataclasses.fields(part)}
        return type(part)(**{name: _with_values(item, change) for name, item in fields.items()})
    return part
