"""Builds branches, loops and assertions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ..errors import IndexMessage
from . import builder
from .bindings import Operation, Value, nested
from .dtypes import C64, U64
from .scalar import Scalar, Size

Scalars = Sequence[Scalar]
INDEX_ERRORS = "tmi.index_errors"


@contextmanager
def when(condition: Scalar | bool) -> Iterator[None]:
    """Run what is built inside only if the condition holds. True builds no branch."""
    if isinstance(condition, bool):
        assert condition, "code that can never run is not to be built"
        yield
        return
    with builder.region(builder.op("scf.if", [condition.value], regions=2)):
        yield
        builder.op("scf.yield")


def choose(condition: Scalar, then: Callable[[], Scalars], otherwise: Scalars) -> list[Scalar]:
    """Run `then` only if the condition holds. It gives values of the types of `otherwise`."""
    others = _values(otherwise)
    branch = builder.op("scf.if", [condition.value], [v.type for v in others], regions=2)
    with builder.region(branch):
        _yield(then(), otherwise)
    with builder.region(branch, number=1):
        builder.op("scf.yield", others)
    return _typed_as(otherwise, branch.results)


def for_range(
    start: Scalar, stop: Size, step: Size = 1, carried: list[Scalar] | None = None
) -> Iterator[Scalar]:
    """Build `for i in range(start, stop, step)`, with signed bounds. Python runs the body once.

    What the body assigns to the items of `carried` holds in the next round, and after the loop.
    """
    carried = carried or []
    operands = _values([start, start.like(stop), start.like(step), *(first := list(carried))])
    types = [value.type for value in operands[3:]]
    operation = builder.op("scf.for", operands, types, regions=1)
    with builder.region(operation, [start.value.type, *types]) as block:
        counter, *carried[:] = _typed_as([start, *first], block.arguments)
        yield counter
        _yield(carried, first)
    carried[:] = _typed_as(first, operation.results)


def repeat_until(first: Scalars, step: Callable[[Scalars], tuple[Scalar, Scalars]]) -> list[Scalar]:
    """Run `step`, which gives (done, next values), at least once and until it is done."""
    types = [scalar.value.type for scalar in first]
    operation = builder.op("scf.while", _values(first), types, regions=2)
    with builder.region(operation, types) as block:
        done, following = step(_typed_as(first, block.arguments))
        builder.op("scf.condition", _values([~done, *following]))
    with builder.region(operation, types, number=1) as block:
        builder.op("scf.yield", list(block.arguments))
    return _typed_as(first, operation.results)


def require(condition: Scalar, message: str) -> Operation:
    """Fail the call, on the host, unless the condition holds."""
    marks = {INDEX_ERRORS: [message]} if isinstance(message, IndexMessage) else {}
    return builder.op("cf.assert", [condition.value], [], {"msg": message, **marks})


def index_errors(module: Operation) -> list[str]:
    """Return the messages of the checks that raise `IndexError`."""
    marked = [op for op in (module, *nested(module)) if INDEX_ERRORS in op.attributes]
    return sorted({text.value for op in marked for text in op.attributes[INDEX_ERRORS]})


# SPIR-V cannot carry a complex number out of a region, so it is passed as its bits.


def _values(scalars: Iterable[Scalar]) -> list[Value]:
    return [(scalar.bits() if scalar.dtype == C64 else scalar).value for scalar in scalars]


def _yield(scalars: Scalars, models: Scalars) -> None:
    pairs = zip(scalars, models, strict=True)
    builder.op("scf.yield", _values(scalar.splat(model.lanes) for scalar, model in pairs))


def _typed_as(models: Scalars, values: Sequence[Value]) -> list[Scalar]:
    return [
        Scalar(value, U64).bits_as(C64) if model.dtype == C64 else replace(model, value=value)
        for model, value in zip(models, values)
    ]
