"""NVIDIA's GPUs, from sm_80 on."""

import functools
import os
from collections.abc import Sequence

from ..passes.codegen.machine import Family, Machine
from .description import REPLAYABLE, Description


class Cuda(Description):
    flags = (
        "--iree-hal-target-device=cuda",
        "--iree-cuda-target=sm_80",
        *REPLAYABLE,
    )
    torch_device_type = "cuda"

    def machine(self) -> Machine:
        return Machine(Family.CUDA, has_float_atomics=True, compares_exactly=True, simd_bits=5)

    def why_not_compilable(self) -> str | None:
        return why_not_built("cuda")

    def device_features(self, flags: Sequence[str]) -> list[str]:
        given = [flag.partition("=") for flag in (*self.flags, *flags)]
        chosen = [value for name, _, value in given if name == "--iree-cuda-target"][-1]
        return [chosen] if chosen.startswith("sm_") else []


def why_not_built(backend: str) -> str | None:
    """Say so if IREE's compiler lacks a back end. TMI_HIDDEN_BACKENDS=cuda imitates a Mac's."""
    if backend in _built() and backend not in os.environ.get("TMI_HIDDEN_BACKENDS", "").split(","):
        return None
    return f"{backend}: this build of IREE's compiler lacks that target, as the one for macOS does"


@functools.cache
def _built() -> list[str]:
    from iree.compiler import query_available_targets  # A saved program runs with no compiler.

    return list(query_available_targets())
