"""The names of the targets."""

import sys
from enum import StrEnum


class Target(StrEnum):
    CPU = "cpu"
    VULKAN = "vulkan"
    CUDA = "cuda"
    METAL = "metal"
    METAL_EMULATED = "metal-emulated"

    @classmethod
    def parse(cls, name: str | None) -> "Target":
        if name is None:
            return cls.METAL if sys.platform == "darwin" else cls.CPU
        if name not in tuple(cls):
            raise ValueError(f"target must be one of {', '.join(cls)}, not {name!r}")
        return cls(name)

    @property
    def is_metal(self) -> bool:
        return self in (Target.METAL, Target.METAL_EMULATED)

    @property
    def runs_on_host(self) -> bool:
        return self in (Target.CPU, Target.METAL_EMULATED)
