"""Divides a group's threads into teams, each of which reduces or scans one row."""

from collections.abc import Iterator

from ...analysis.poly import larger, smaller
from ...ir import Scalar, Size
from ...ir.control import Scalars, for_range
from ..kernel import Kernel
from ..machine import GROUP_BITS, GROUP_SIZE


class Team:
    """The `2**bits` threads of one unit of work. They are adjacent, unless rows are interleaved."""

    def __init__(self, kernel: Kernel, bits: Size, units: Scalar, is_interleaved: bool) -> None:
        bits, thread = kernel.size(bits), kernel.thread
        self.kernel, self.size, teams = kernel, 1 << bits, GROUP_SIZE >> bits
        self._low = GROUP_BITS - bits if is_interleaved else 0
        self._high = self._low + bits
        self.member = thread >> self._low & self.size - 1
        self.number = thread & teams - 1 if is_interleaved else thread >> bits
        self.group_has_work = kernel.group * teams < units
        unit = kernel.group * teams + self.number
        self.is_real, self.unit = unit < units, unit.min(units - 1)  # All must reach the barriers.

    def butterfly(self, carried: list[Scalar], sent: int) -> Iterator[tuple[Scalar, Scalars]]:
        """Loop over the bits in which the members differ, as `for_range` does with `carried`.

        Each round gives the bit, and the first `sent` values of the member that differs in it.
        They come by shuffles within a SIMD group, and through threadgroup memory beyond it.
        """
        kernel, low, high = self.kernel, self._low, self._high

        def shuffle(bit: Scalar) -> Scalars:
            return [kernel.shuffled(value, 1 << bit) for value in carried[:sent]]

        def exchange(bit: Scalar) -> Scalars:
            slots = [kernel.shared(GROUP_SIZE, value.dtype) for value in carried[:sent]]
            for shared, value in zip(slots, carried):
                shared[kernel.thread] = value
            kernel.barrier()
            others = [shared[kernel.thread ^ 1 << bit] for shared in slots]
            kernel.barrier()
            return others

        simd_bits = kernel.machine.simd_bits
        near = low, smaller(high, simd_bits) if simd_bits else 0
        far = larger(low, simd_bits), high
        for trade, (first, stop) in [(shuffle, near), (exchange, far)]:
            if stop != 0 and (first >= stop) is not True:
                for bit in for_range(kernel.number(0) + first, stop, 1, carried):
                    yield bit, trade(bit)
