"""Represents sizes as polynomials in the dynamic sizes, so that they can be compared."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable

from ..ir import Scalar, Size, Value
from ..ir.bindings import made_by
from ..ir.dtypes import INDEX
from ..ir.scalar import known_number, product

Monomial = tuple[Value, ...]


class Poly:
    def __init__(self, terms: dict[Monomial, int]) -> None:
        self._terms = {atoms: factor for atoms, factor in terms.items() if factor}

    @staticmethod
    def of(size: Poly | Size | Value) -> Poly:
        if isinstance(size, Poly):
            return size
        if isinstance(size, int):
            return Poly({(): size})
        value = size.value if isinstance(size, Scalar) else size
        if (number := known_number(value)) is not None:
            return Poly.of(int(number))
        if plus := made_by(value, "arith.addi"):
            return Poly.of(plus.operands[0]) + Poly.of(plus.operands[1])
        if times := made_by(value, "arith.muli"):
            return Poly.of(times.operands[0]) * Poly.of(times.operands[1])
        return Poly({(value,): 1})

    @property
    def static(self) -> int | None:
        return None if any(self._terms) else self._terms.get((), 0)

    def is_multiple_of(self, number: int) -> bool:
        return all(factor % number == 0 for factor in self._terms.values())

    def is_zero_with(self, other: Poly) -> bool:
        """Return whether `other` is sure to be zero whenever this one is."""
        if len(self._terms) != 1:
            return self == other
        return all(set(*self._terms) <= set(atoms) for atoms in other._terms)

    def __add__(self, other: Poly | int) -> Poly:
        terms = Counter(self._terms)
        terms.update(Poly.of(other)._terms)
        return Poly(terms)

    def __mul__(self, other: Poly | int) -> Poly:
        terms: Counter[Monomial] = Counter()
        for atoms, factor in self._terms.items():
            for more, by in Poly.of(other)._terms.items():
                # Equal products keep one spelling, whatever order they were multiplied in.
                terms[tuple(sorted(atoms + more, key=hash))] += factor * by
        return Poly(terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly | int) and self._terms == Poly.of(other)._terms

    def __hash__(self) -> int:
        return hash(frozenset(self._terms.items()))

    def evaluate(self, atom: Callable[[Value], Scalar]) -> Size:
        return sum(product([factor, *map(atom, atoms)]) for atoms, factor in self._terms.items())

    def on_host(self) -> Size:
        return self.evaluate(lambda value: Scalar(value, INDEX))


Sizes = tuple[Poly, ...]
ZERO, ONE = Poly.of(0), Poly.of(1)


def polys(shape: Iterable[Poly | Size]) -> Sizes:
    return tuple(map(Poly.of, shape))


def volume(sizes: Iterable[Poly]) -> Poly:
    return math.prod(sizes, start=ONE)


def ceil_div(number: Size, divisor: Size) -> Size:
    return (number + (divisor - 1)) // divisor


def clamp(number: Size, low: int, high: int) -> Size:
    return max(low, min(number, high)) if isinstance(number, int) else number.min(high).max(low)


def smaller(one: Size, other: Size) -> Size:
    if isinstance(one, Scalar):
        return one.min(other)
    return other.min(one) if isinstance(other, Scalar) else min(one, other)


def larger(one: Size, other: Size) -> Size:
    if isinstance(one, Scalar):
        return one.max(other)
    return other.max(one) if isinstance(other, Scalar) else max(one, other)


def log2_up(number: Size, most: int) -> Size:
    """Return `ceil(log2(number))`, but no more than `most`."""
    if isinstance(number, int):
        return min(max(number - 1, 0).bit_length(), most)
    found = number.like(0)
    for exponent in range(most):
        found = (number > 1 << exponent).select(number.like(exponent + 1), found)
    return found
