"""Expression trees of loads and arithmetic, which a kernel evaluates at each position."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import dataclass_transform

from ..dialect.access import Check, Rule
from ..dialect.combine import Combine
from ..ir import DType, Scalar, Tensor, Value
from ..ir.bindings import reachable
from .poly import ONE, ZERO, Poly, Sizes

SEARCHED = -2  # The dimension along which a binary search moves. No kernel's space has it.


@dataclass(frozen=True)
class Address:
    """An offset, plus multiples of the position's coordinates, plus multiples of looked-up ones."""

    offset: Poly = ZERO
    steps: tuple[tuple[int, Poly], ...] = ()
    lookups: tuple[tuple[Coordinate, Poly], ...] = ()

    @staticmethod
    def along(dim: int) -> Address:
        return Address(steps=((dim, ONE),))

    @staticmethod
    def at(coordinate: Coordinate) -> Address:
        return Address(lookups=((coordinate, ONE),))

    def step(self, dim: int) -> Poly:
        return sum((step for along, step in self.steps if along == dim), ZERO)

    def __add__(self, other: Address) -> Address:
        dims = sorted({dim for dim, _ in self.steps + other.steps})
        steps = tuple((dim, self.step(dim) + other.step(dim)) for dim in dims)
        return Address(self.offset + other.offset, steps, self.lookups + other.lookups)

    def __mul__(self, factor: Poly) -> Address:
        return Address(
            self.offset * factor,
            tuple((dim, step * factor) for dim, step in self.steps),
            tuple((coordinate, step * factor) for coordinate, step in self.lookups),
        )


def here(shape: Sizes) -> list[Address]:
    """Return the address of each coordinate of the current position."""
    return [Address() if size == 1 else Address.along(dim) for dim, size in enumerate(shape)]


def row_major(coordinates: Sequence[Address], shape: Sequence[Poly]) -> Address:
    address = Address()
    for coordinate, size in zip(coordinates, shape, strict=True):
        address = address * size + coordinate
    return address


@dataclass_transform(eq_default=False, frozen_default=True)
@dataclass(frozen=True, eq=False)
class Expression:
    dtype: DType

    def __init_subclass__(cls) -> None:
        """Make each kind of node a dataclass. A node is equal only to itself."""
        dataclass(frozen=True, eq=False)(cls)

    def children(self) -> list[Expression]:
        """Return the expressions in the fields, and the coordinates that an address looks up."""
        found: list[Expression] = []
        for field in vars(self).values():
            if type(field) is Address:
                found += [coordinate for coordinate, _ in field.lookups]
            elif isinstance(field, Expression | tuple):
                found += field if isinstance(field, tuple) else [field]
        return found


class Number(Expression):
    value: int | float | Value  # A constant, or a scalar of the host's.


class Position(Expression):
    """Evaluates to the address itself, as a number."""

    address: Address


class Load(Position):
    """An element of the tensor `value`. It also says where a kernel stores."""

    value: Value
    is_aligned: bool = True  # The buffer is sure to start at a multiple of 16 bytes.


class Reduction(Position):
    """Combines `term` along the kernel's rows. Its address only shows what it varies along."""

    term: Expression
    combine: Combine


class Bisection(Expression):
    """Finds where `value` belongs among the `length` sorted edges along dimension SEARCHED."""

    value: Expression
    edge: Expression
    length: Poly
    right: bool


class Apply(Expression):
    function: Callable[..., Scalar]
    inputs: tuple[Expression, ...]
    vectorizes: bool = True
    cost: int = 1  # Roughly, in instructions.


class Coordinate(Expression):
    """Turns an index into a coordinate, by its rule for negative and out-of-range values."""

    index: Expression
    size: Poly
    rule: Rule


class Valid(Expression):
    """Is true if all these indices are in range."""

    coordinates: tuple[Coordinate, ...]


class Guarded(Expression):
    """Evaluates `inner` only if the indices are valid, and is zero otherwise."""

    valid: Valid
    inner: Expression


class Checked(Expression):
    """Evaluates to `inner`, and fails the call unless that passes the check."""

    inner: Expression
    check: Check


class After(Expression):
    """Makes the checks, and evaluates to `inner`, which may not use them, as in `ones(3)[i]`."""

    checks: tuple[Expression, ...]
    inner: Expression


def nodes(*roots: Expression) -> Iterator[Expression]:
    return reachable(roots, Expression.children)


def loads(*roots: Expression) -> list[Load]:
    return [node for node in nodes(*roots) if isinstance(node, Load)]


def element_of(tensor: Tensor, shape: Sizes, is_aligned: bool = True) -> Load:
    """Return the element that each position of `shape` has in a tensor, in row-major order."""
    return Load(tensor.dtype, row_major(here(shape), shape), tensor.value, is_aligned)


def cost_of(*roots: Expression) -> int:
    """Estimate the instructions that one position takes."""
    return sum(100 if isinstance(n, Bisection) else getattr(n, "cost", 1) for n in nodes(*roots))


def dims_of(addresses: Iterable[Address]) -> set[int]:
    """Return the dimensions of the position that these addresses follow directly."""
    return {dim for address in addresses for dim, step in address.steps if step != 0}


def varies_along(*roots: Expression) -> set[int]:
    return dims_of(node.address for node in nodes(*roots) if isinstance(node, Position))


def structure(part: object) -> object:
    """Return a key that is equal for expressions that are built alike, and so compute the same."""
    if isinstance(part, Rule):
        return part.wraps, part.bounds
    if isinstance(part, Expression | Address):
        return type(part), *map(structure, vars(part).values())
    return tuple(map(structure, part)) if isinstance(part, tuple) else part
