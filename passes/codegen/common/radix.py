"""The parts of a least-significant-digit radix sort that the CPU and the GPUs share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType

from ...analysis.expression import Address, Number
from ...analysis.poly import Poly
from ...dialect.combine import Combine
from ...dialect.order import Order
from ...ir.control import Scalars, when
from ...ir.dtypes import U32, DType
from ...ir.scalar import Scalar, Size
from ...ir.tensor import Tensor
from ..kernel import Host, Kernel
from .move import Destination, move
from .sorted_rows import Sorted

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS  # This equals GROUP_SIZE: a GPU's thread keeps one digit's count.


@dataclass(frozen=True)
class Keys:
    rows: Size
    length: Size
    dtype: DType
    order: Order
    bits: int  # The low bits that a key can have set.
    read: Callable[[Kernel, Scalar, Scalars], Scalars]  # The keys at some columns of a row.
    extents: list[Poly]
    may_share_digits: bool = False  # The upper digits are often the same throughout.

    @property
    def passes(self) -> int:
        return max((self.bits + DIGIT_BITS - 1) // DIGIT_BITS, 1)


@dataclass(frozen=True)
class RadixPass:
    """One digit's pass. One kernel counts each part's digits, and another moves the keys."""

    keys: Keys
    parts: Size
    span: Size
    result: Sorted
    source: Sorted  # The first pass fills its elements as it counts, and has no positions.
    needed: Tensor | None = None  # How many digits differ. Further passes do nothing.
    number: int = 0  # Kernels get it as an argument, so that the middle passes share them.

    @property
    def units(self) -> Size:
        return self.keys.rows * self.parts

    def bounds(self, kernel: Kernel, unit: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        """Return the unit's row, and where its part starts and stops in the source."""
        row, part = kernel.divide(unit, kernel.size(self.parts))
        length, span = kernel.size(self.keys.length), kernel.size(self.span)
        start = (part * span).min(length)
        return row, row * length + start, row * length + (start + span).min(length)

    def digit(self, kernel: Kernel, element: Scalar) -> Scalar:
        key = self.keys.order.key(element)
        return (key >> (kernel.argument(self.number) * DIGIT_BITS).to(key.dtype)).to(
            U32
        ) & DIGITS - 1

    def _needed(self, kernel: Kernel) -> Scalar:
        assert self.needed
        return kernel.read(self.needed.value, U32)[0]

    def runs(self, kernel: Kernel, is_real: Scalar | bool = True) -> Scalar:
        """Return whether there are keys, and they differ in this digit or a later one."""
        has_keys = is_real & (kernel.number(self.keys.length) > 0)
        is_first = not (self.needed and self.number)
        return has_keys & (is_first or kernel.argument(self.number) < self._needed(kernel))

    def element(self, kernel: Kernel, place: Scalar) -> Scalar:
        assert self.source.elements
        return kernel.read(self.source.elements.value, self.keys.dtype)[place]

    def position(self, kernel: Kernel, row: Scalar, place: Scalar) -> Scalar:
        if self.source.positions:
            return kernel.read(self.source.positions.value, U32)[place]
        return (place - row * kernel.size(self.keys.length)).to(U32)

    def counting(self, kernel: Kernel, row: Scalar) -> Callable[[Scalars, list[Scalar]], Scalars]:
        """Return a function that reads digits, and collects the bits in which the keys differ."""
        keys, stored, start = self.keys, self.source.elements, row * kernel.size(self.keys.length)
        first = keys.order.key(keys.read(kernel, row, [row.like(0)])[0]) if self.measures else None

        def digits(places: Scalars, differing: list[Scalar]) -> Scalars:
            assert stored
            if self.number:
                return [self.digit(kernel, self.element(kernel, place)) for place in places]
            elements = keys.read(kernel, row, [place - start for place in places])
            for place, element in zip(places, elements):
                kernel.write(stored)[place] = element
                if first:
                    differing[0] |= keys.order.key(element) ^ first
            return [self.digit(kernel, element) for element in elements]

        return digits

    @property
    def measures(self) -> bool:
        return self.needed is not None and not self.number

    def digits_in(self, differing: Scalar) -> Scalar:
        count = differing.to(U32).like(1)
        for shift in range(DIGIT_BITS, self.keys.bits, DIGIT_BITS):
            count = (differing >> shift).ne(0).select(count.like(shift // DIGIT_BITS + 1), count)
        return count

    def note_digits(self, kernel: Kernel, count: Scalar) -> None:
        assert self.needed
        kernel.write(self.needed).atomic(Combine.MAXIMUM, 0, count)

    def counted(self, kernel: Kernel) -> "RadixPass":
        if self.number:
            return self
        needed = self.needed and kernel.result(self.needed)
        return replace(self, source=self.source.after(kernel), needed=needed)

    @property
    def _may_be_last(self) -> bool:
        return self.needed is not None or self.number == self.keys.passes - 1

    def spare(self) -> Sorted | None:
        """Return scratch tensors for the next pass's keys, or None in the last pass."""
        like = self.source.elements
        if like is None or self.number == self.keys.passes - 1:
            return None
        elements = replace(like, value=None)
        positions = self.result.positions and replace(elements, dtype=U32)
        return Sorted(elements, positions, self.keys.length)

    def storing(
        self, kernel: Kernel, row: Scalar, spare: Sorted | None
    ) -> Callable[[Scalar, Scalar, Scalar], None]:
        """Return a function that stores an element and its position at a slot of the row."""
        is_last: Scalar | bool = spare is None
        if spare and self.needed:
            is_last = kernel.argument(self.number) + 1 >= self._needed(kernel)
        is_kept = self.result.keep == self.keys.length

        def store(slot: Scalar, element: Scalar, position: Scalar) -> None:
            if spare:
                with when(~is_last if isinstance(is_last, Scalar) else True):
                    spare.store(kernel, row, slot, lambda: element, position)
            if self._may_be_last:
                fits = is_kept or slot.to(kernel.word) < kernel.size(self.result.keep)
                with when(is_last & fits):
                    self.result.store(kernel, row, slot, lambda: element, position)

        return store

    def placed(self, kernel: Kernel, spare: Sorted | None) -> "RadixPass":
        """Return the next pass, which reads what `kernel` has stored."""
        result = self.result.after(kernel) if self._may_be_last else self.result
        source = spare.after(kernel) if spare else self.source
        return replace(self, result=result, source=source, number=self.number + 1)


def radix_sort(host: Host, keys: Keys, result: Sorted, kernels: ModuleType) -> Sorted:
    """Sort stably with a machine's `kernels`. The first reads every key, and checks indices."""
    needed = None
    if keys.may_share_digits and keys.passes > 1:
        counter = Destination(host.scratch(1, U32), Address())
        needed = move(host, "fill", (), Number(U32, 1), counter)
    source = Sorted(host.scratch(keys.rows * keys.length, keys.dtype), None, keys.length)
    parts, span = kernels.parts_of(host, keys)
    step = RadixPass(keys, parts, span, result, source, needed)
    for _ in range(keys.passes):
        step = kernels.run(host, step)
    return step.result
