"""The options of our passes. Each pass reads those that `named_passes.py` lists for it."""

from dataclasses import dataclass
from enum import StrEnum

PASS_NAME = "torch-lower-indexing"


class Bounds(StrEnum):
    """Says what an index out of range does."""

    ERROR = "error"  # The call fails, and the op writes nothing.
    CLIP = "clip"  # The nearest valid index is used.
    DROP = "drop"  # A write is skipped; a read gives zero.
    UNCHECKED = "unchecked"  # The caller promises that there is none.


@dataclass(frozen=True)
class Options:
    bounds: Bounds = Bounds.ERROR
    deterministic: bool = False
    guards: bool = True  # Whether the portable form steps round the faults of IREE's folder.
    ops: tuple[str, ...] = ()  # If there are any, only these ops are lowered.
    target: str | None = None
    index_bits: int | None = None
    fresh_results: bool = False
    for_driver: bool = False  # Our own driver compiles the output, and not plain `iree-compile`.
    late_passes: bool = True  # Whether the tuner runs them, for a target that needs them.

    def __post_init__(self) -> None:
        if self.index_bits not in (None, 32, 64):
            raise ValueError(f"the index bits must be 32 or 64, not {self.index_bits!r}")

    def covers(self, name: str) -> bool:
        """Return whether an op is to be lowered. "sort" covers every overload, also in place."""
        words = _words(name)
        return not self.ops or any(words[: len(own)] == own for own in map(_words, self.ops))

    @classmethod
    def parse(cls, bounds: str = "error", deterministic: bool = False) -> "Options":
        if bounds not in tuple(Bounds):
            raise ValueError(f"bounds must be one of {', '.join(Bounds)}, not {bounds!r}")
        if not isinstance(deterministic, bool):
            raise TypeError(f"deterministic must be True or False, not {deterministic!r}")
        return cls(Bounds(bounds), deterministic)


def _words(name: str) -> list[str]:
    """Split "torch.aten.sort_.stable" or "aten::sort.stable" into ["sort", "stable"]."""
    dotted = name.replace("::", ".").removeprefix("torch.").removeprefix("aten.")
    return [word.removesuffix("_") for word in dotted.split(".")]
