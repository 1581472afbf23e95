"""Lets a team of threads trade values in pairs, one bit of their numbers at a time."""

from collections.abc import Iterator

from ...analysis.poly import larger, smaller
from ...ir.control import Scalars, for_range
from ...ir.scalar import Scalar, Size
from ..kernel import Kernel
from ..machine import GROUP_SIZE


def butterfly(
    kernel: Kernel, low: Size, high: Size, carried: list[Scalar], sent: int
) -> Iterator[tuple[Scalar, Scalars]]:
    """Loop over the bits from `low` to `high`, as `for_range` does with `carried`.

    Each round gives the bit, and the first `sent` values of the thread that differs in that bit.
    They come by shuffles within a SIMD group, and through threadgroup memory beyond it.
    """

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
    near, far = (low, smaller(high, simd_bits) if simd_bits else 0), (larger(low, simd_bits), high)
    for trade, (first, stop) in [(shuffle, near), (exchange, far)]:
        if stop != 0 and (first >= stop) is not True:
            for bit in for_range(kernel.number(0) + first, stop, 1, carried):
                yield bit, trade(bit)
