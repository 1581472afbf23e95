"""Keeps totals in threadgroup memory, for any commutative combination of 32-bit numbers."""

from ...dialect.combine import Combine
from ...ir.control import Scalars, repeat_until
from ...ir.scalar import Scalar
from ..common.updates import Updates
from ..kernel import Kernel


class SharedTotals:
    """An array of totals. Where no atomic combines them, threads swap them by `and` and `max`.

    IREE lowers neither an exchange nor a compare-and-swap to SPIR-V. A slot holds its total's bits
    xor the identity's, so that zero means empty.
    """

    def __init__(self, kernel: Kernel, updates: Updates, count: int) -> None:
        self._combine, self._identity = updates.combine, updates.identity()
        self._is_native = updates.accumulator.is_integer and self._combine is not Combine.MULTIPLY
        self._slots = kernel.shared(count)

    def clear(self, slot: Scalar) -> None:
        self._slots[slot] = self._encoded(self._identity)

    def __getitem__(self, slot: Scalar) -> Scalar:
        return self._decoded(self._slots[slot])

    def add(self, slot: Scalar, total: Scalar) -> None:
        if self._is_native:
            self._slots.atomic(self._combine, slot, total)
            return

        def step(held: Scalars) -> tuple[Scalar, Scalars]:
            # Take what is there, and offer the sum. If another thread was quicker, the slot
            # keeps one of the two, and the other is ours to add.
            taken = self._decoded(self._slots.take(slot))
            offered = self._encoded(self._combine.apply(taken, self._decoded(held[0])))
            left = self._slots.atomic(Combine.MAXIMUM, slot, offered).min(offered)
            return left.eq(0), [left]

        repeat_until([self._encoded(total)], step)

    def _encoded(self, total: Scalar) -> Scalar:
        return total.bits() if self._is_native else total.bits() ^ self._identity.bits()

    def _decoded(self, bits: Scalar) -> Scalar:
        plain = bits if self._is_native else bits ^ self._identity.bits()
        return plain.bits_as(self._identity.dtype)
