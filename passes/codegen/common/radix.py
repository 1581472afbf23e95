"""The parts of a least-significant-digit radix sort that the CPU and the GPUs share."""

from collections.abc import Callable
from dataclasses import dataclass

from ...analysis.expression import Number, element_of
from ...analysis.poly import Poly, ceil_div, larger
from ...dialect.order import Order
from ...ir import DType, Scalar, Size, Tensor
from ...ir.control import Scalars, when
from ...ir.dtypes import U32
from ..kernel import Host, Kernel
from ..machine import GROUP_SIZE, TILE
from .loops import CPU_GRAIN, split_row
from .move import Store, move
from .rows import Sorted

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS  # This equals GROUP_SIZE: a GPU's thread keeps one digit's count.
MAX_PARTS = 4 * GROUP_SIZE  # Of a row, on a GPU.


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


@dataclass(frozen=True)
class RadixPass:
    """One digit's pass. One kernel counts each part's digits, and another moves the keys."""

    keys: Keys
    parts: Size
    span: Size
    result: Sorted
    # The keys as the pass before left them. The first pass fills in the elements as it counts.
    elements: Tensor
    positions: Tensor | None
    spare: Sorted | None  # For the next pass's keys; None in the last pass.
    needed: Tensor | None  # How many digits differ. Further passes do nothing.
    number: int  # Kernels get it as an argument, so that the middle passes share them.

    @property
    def units(self) -> Size:
        return self.keys.rows * self.parts

    def bounds(self, kernel: Kernel, unit: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        """Return the unit's row, and where its part starts and stops in the source."""
        row, part = divmod(unit, kernel.size(self.parts))
        length, span = kernel.size(self.keys.length), kernel.size(self.span)
        start = (part * span).min(length)
        return row, row * length + start, row * length + (start + span).min(length)

    def digit(self, kernel: Kernel, element: Scalar) -> Scalar:
        key = self.keys.order.key(element)
        shift = (kernel.argument(self.number) * DIGIT_BITS).to(key.dtype)
        return (key >> shift).to(U32) & DIGITS - 1

    def runs(self, kernel: Kernel, is_real: Scalar | bool = True) -> Scalar:
        """Return whether there are keys, and they differ in this digit or a later one."""
        has_keys = is_real & (kernel.number(self.keys.length) > 0)
        if self.needed and self.number:
            return has_keys & (kernel.argument(self.number) < kernel.read(self.needed)[0])
        return has_keys

    def position(self, kernel: Kernel, row: Scalar, place: Scalar) -> Scalar:
        if self.positions:
            return kernel.read(self.positions)[place]
        return (place - row * kernel.size(self.keys.length)).to(U32)

    def counting(self, kernel: Kernel, row: Scalar) -> Callable[[Scalars, list[Scalar]], Scalars]:
        """Return a function that reads digits, and collects the bits in which the keys differ."""
        keys, start = self.keys, row * kernel.size(self.keys.length)
        first = keys.order.key(keys.read(kernel, row, [row.like(0)])[0]) if self.measures else None

        def digits(places: Scalars, differing: list[Scalar]) -> Scalars:
            if self.number:
                return [self.digit(kernel, kernel.read(self.elements)[place]) for place in places]
            elements = keys.read(kernel, row, [place - start for place in places])
            for place, element in zip(places, elements):
                kernel.write(self.elements)[place] = element
                if first:
                    differing[0] |= keys.order.key(element) ^ first
            return [self.digit(kernel, element) for element in elements]

        return digits

    @property
    def measures(self) -> Tensor | None:
        """The counter of the digits that differ, if this is the pass that sets it."""
        return None if self.number else self.needed

    def digits_in(self, differing: Scalar) -> Scalar:
        count = differing.to(U32).like(1)
        for shift in range(DIGIT_BITS, self.keys.bits, DIGIT_BITS):
            count = (differing >> shift).ne(0).select(count.like(shift // DIGIT_BITS + 1), count)
        return count

    def storing(self, kernel: Kernel, row: Scalar) -> Callable[[Scalar, Scalar, Scalar], None]:
        """Return a function that stores an element and its position at a slot of the row."""
        is_last: Scalar | bool = self.spare is None
        if self.spare and self.needed:
            is_last = kernel.argument(self.number) + 1 >= kernel.read(self.needed)[0]
        is_kept = self.result.keep == self.keys.length

        def store(slot: Scalar, element: Scalar, position: Scalar) -> None:
            if self.spare:
                with when(~is_last if isinstance(is_last, Scalar) else True):
                    self.spare.store(kernel, row, slot, lambda: element, position)
            if is_last is not False:
                fits = is_kept or slot.to(kernel.word) < kernel.size(self.result.keep)
                with when(is_last & fits):
                    self.result.store(kernel, row, slot, lambda: element, position)

        return store


Pass = Callable[[Host, RadixPass], None]  # It builds a machine's kernels for one pass.


def radix_sort(host: Host, keys: Keys, result: Sorted, run: Pass) -> None:
    """Sort stably, with `run` for each pass. Its first kernel reads and checks every key."""
    needed, passes = None, (max(keys.bits, 1) + DIGIT_BITS - 1) // DIGIT_BITS
    if keys.may_share_digits and passes > 1:
        needed = Tensor.empty([1], U32)
        move(host, "fill", (), Store(Number(U32, 1), element_of(needed, ())))
    elements, positions = Tensor.empty([keys.rows * keys.length], keys.dtype), None
    machine, least = host.machine, TILE if host.machine.is_gpu else CPU_GRAIN
    units = min(machine.tuning.row_groups, MAX_PARTS) if machine.is_gpu else machine.cores
    parts, span = split_row(keys.length, ceil_div(units, larger(keys.rows, 1)), least)
    for number in range(passes):
        following = elements.blank(), result.positions and Tensor.empty(elements.shape, U32)
        spare = Sorted(*following, keys.length) if number < passes - 1 else None
        run(host, RadixPass(keys, parts, span, result, elements, positions, spare, needed, number))
        elements, positions = following
