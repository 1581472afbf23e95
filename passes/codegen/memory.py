"""Gives kernels flat buffers. They hold integers, so that moving a float never changes it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce

from ..ir import DType, Scalar, Size, Value, builder
from ..ir.control import Scalars, choose
from ..ir.dtypes import I64, INDEX, U32, unsigned
from ..ir.scalar import as_scalar, index_value
from .machine import Family, Machine

ALIGNMENT = 16  # Bytes; of the start of each buffer whose loads say `is_aligned`.
# The value of arith's AtomicRMWKind for each atomic, by its name in PTX.
_ATOMIC_KINDS = {"add.f32": 0, "add.s32": 1, "add.u32": 1, "and.b32": 2}
_ATOMIC_KINDS |= {"max.s32": 6, "max.u32": 7, "min.s32": 10, "min.u32": 11}


class Pack(list[Scalar]):
    """The elements at adjacent positions: one for all, one vector (CPU), or one each (GPU)."""

    word: Value | None = None  # As they were loaded, so that a plain move never unpacks them.

    @staticmethod
    def map(function: Callable[..., Scalar], *packs: Pack) -> Pack:
        lanes = range(max(map(len, packs)))
        return Pack(function(*(pack[lane % len(pack)] for pack in packs)) for lane in lanes)

    @staticmethod
    def vector(scalars: Iterable[Scalar]) -> Scalar:
        first, *others = scalars
        result = first.splat(len(others) + 1)
        for lane, scalar in enumerate(others, 1):
            operands, at = [scalar.value, result.value], builder.integers([lane])
            value = builder.value("vector.insert", operands, result.value.type, static_position=at)
            result = replace(result, value=value)
        return result


def word_of(dtype: DType, lanes: int) -> tuple[DType, int]:
    """Return the integer type, and how many of it, that a GPU moves `lanes` elements in."""
    bits = dtype.bits * lanes
    part = min(bits, max(32, dtype.bits))
    return unsigned(part), bits // part


@dataclass(frozen=True)
class Buffer:
    machine: Machine
    memref: Value
    dtype: DType
    lanes: int = 1  # On a GPU, every access is to this many elements, and aligned.
    is_shared: bool = False

    def _index(self, address: Size) -> Value:
        return index_value(address // self.lanes)

    def __getitem__(self, address: Size) -> Scalar:
        return self.load(address, 1)[0]

    def __setitem__(self, address: Size, element: Scalar | int) -> None:
        self.store(address, Pack([as_scalar(element, self.dtype)]), 1)

    def load(self, address: Size, lanes: int) -> Pack:
        return self._unpacked(self._load_word(address, lanes))

    def load_if(self, condition: Scalar, address: Size) -> Pack:
        """Load if the condition holds, or else give zeros. Nothing in the branch waits for it."""
        part, count = self._word(self.lanes)
        zeros = as_scalar(0, part).splat(count)
        (word,) = choose(condition, lambda: [self._load_word(address, self.lanes)], [zeros])
        return self._unpacked(word)

    def prefetch(self, address: Size) -> None:
        """Prefetch on the CPU. Any address will do, since a prefetch never faults."""
        everywhere = builder.integer(3, "i32")  # Into every level of the cache.
        hints = {"isWrite": False, "isDataCache": True, "localityHint": everywhere}
        builder.op("memref.prefetch", [self.memref, self._index(address)], [], hints)

    def _load_word(self, address: Size, lanes: int) -> Scalar:
        name = "vector.load" if lanes > self.lanes else "memref.load"
        return Scalar.of(name, [self.memref, self._index(address)], *self._word(lanes))

    def _unpacked(self, word: Scalar) -> Pack:
        part, parts = word.dtype, [word]
        if self.machine.is_gpu and word.lanes > 1:
            parts = [word.lane(place) for place in range(word.lanes)]
        bits = unsigned(self.dtype.bits)
        shifts = range(0, part.bits, bits.bits)
        pack = Pack((p >> shift).to(bits).bits_as(self.dtype) for p in parts for shift in shifts)
        pack.word = word.value
        return pack

    def store(self, address: Size, pack: Pack, lanes: int, *, past_cache: bool = False) -> None:
        """Store a pack. With `past_cache` it must be aligned, and be followed by a fence."""
        word = pack.word
        if word is None or word.type != builder.scalar_type(*self._word(lanes)):
            word = self._packed(pack, lanes).value
        name = "vector.store" if lanes > self.lanes else "memref.store"
        hints = {"nontemporal": True, "alignment": ALIGNMENT} if past_cache else {}
        builder.op(name, [word, self.memref, self._index(address)], [], hints)

    def _word(self, lanes: int) -> tuple[DType, int]:
        if self.machine.is_gpu:
            return word_of(self.dtype, lanes)
        return unsigned(self.dtype.bits), lanes

    def _packed(self, pack: Pack, lanes: int) -> Scalar:
        bits = [element.bits() for element in pack]
        if not self.machine.is_gpu:
            return bits[0].splat(lanes)
        part, count = self._word(lanes)
        words: list[Scalar] = []
        for lane in range(lanes):
            shift = lane * self.dtype.bits % part.bits
            piece = bits[lane % len(bits)].to(part) << shift
            words.append(words.pop() | piece if shift else piece)
        return Pack.vector(words) if count > 1 else words[0]

    def atomic(self, combine: str, address: Size, update: Scalar) -> Scalar:
        """Apply "add", "and", "maximum" or "minimum" to 32 bits. Return their old value."""
        number = "f" if update.dtype.is_float else "s" if update.dtype.is_signed else "u"
        operation = "and.b32" if combine == "and" else f"{combine[:3]}.{number}32"
        if self.machine.family is Family.CUDA:
            return self._ptx_atomic(operation, address, update)
        operands = [update.value, self.memref, self._index(address)]
        return Scalar.of("memref.atomic_rmw", operands, update.dtype, kind=_ATOMIC_KINDS[operation])

    def _ptx_atomic(self, operation: str, address: Size, update: Scalar) -> Scalar:
        """Emit an atomic as PTX, since MLIR's become fenced, system-wide swap loops on CUDA."""
        base, offset = self.memref, as_scalar(address, I64)
        if not self.is_shared:
            types = [f"memref<{base.type.element_type}>", *["index"] * 3]
            base, first, *_ = builder.op("memref.extract_strided_metadata", [base], types).results
            offset = Scalar(first, INDEX).to(I64) + offset
        start = Scalar.of("memref.extract_aligned_pointer_as_index", [base], INDEX)
        operands = [(start.to(I64) + offset * U32.bytes).value, update.value]
        register = "f" if update.dtype.is_float else "r"
        space = "shared" if self.is_shared else "global"
        code = {
            "asm_string": f"atom.{space}.{operation} $0, [$1], $2;",
            "constraints": f"={register},l,{register},~{{memory}}",
        }
        return Scalar.of("llvm.inline_asm", operands, update.dtype, **code, has_side_effects=None)


def flags_as_bits(flags: Scalars, lanes: int) -> Scalar:
    """Pack bools into an integer, with a bit for each lane."""
    first = flags[0]
    if 1 < first.lanes < 8:  # With AVX-512, LLVM can fail to select a mask of less than a byte.
        flags = [first.lane(number) for number in range(lanes)]
    elif first.lanes > 1:
        word = builder.value("vector.bitcast", [first.value], f"vector<1xi{lanes}>")
        return Scalar(word, unsigned(lanes)).lane(0).to(U32)
    return reduce(Scalar.__or__, (flags[n % len(flags)].to(U32) << n for n in range(lanes)))


def padded(slot: Scalar) -> Scalar:
    """Leave a gap after every 32 slots of threadgroup memory, which avoids bank conflicts."""
    return slot + (slot >> 5)
