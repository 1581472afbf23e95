"""The tile that a group sorts or scans in threadgroup memory."""

from ...ir.scalar import Scalar
from ..machine import GROUP_SIZE

TILE_BITS = 11
TILE = 1 << TILE_BITS  # With 64-bit keys and their positions, 24 KiB of Metal's 32.
EACH = TILE // GROUP_SIZE
PADDED_TILE = TILE + TILE // 32


def padded(slot: Scalar) -> Scalar:
    """Leave a gap after every 32 slots, which avoids bank conflicts."""
    return slot + (slot >> 5)
