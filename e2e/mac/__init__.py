"""Stand-ins that let Linux run the lines that a Mac would; see docs/metal.md."""

import contextlib
import dataclasses
from collections.abc import Iterator
from unittest.mock import patch

import torch

import torch_mlir_indexing as tmi
from torch_mlir_indexing import device_table
from torch_mlir_indexing.targets import Target

from .driver import CountingDevice, local_device
from .shaders import Compiler
from .tensors import MpsTensors

_TENSORS = MpsTensors()


@dataclasses.dataclass
class Mac:
    tensors: MpsTensors
    shaders: Compiler
    driver: CountingDevice


@contextlib.contextmanager
def on_a_mac(fast_math: bool = False) -> Iterator[Mac]:
    """There are `mps` tensors, `compile_shader` and a `metal` device. Compile outside it."""
    tensors = _TENSORS  # Tensors and kernels outlive the block.
    mac = Mac(tensors, Compiler(tensors, fast_math), local_device())
    with (
        patch.object(torch.mps, "compile_shader", mac.shaders.compile_shader),
        patch.object(torch.mps, "synchronize", tensors.synchronize),
        patch.object(torch.mps, "current_stream", lambda: tensors, create=True),
        _as_the_metal_device(mac.driver),
        tensors,
    ):
        yield mac


@contextlib.contextmanager
def _as_the_metal_device(device: CountingDevice) -> Iterator[None]:
    key, devices = (Target.METAL, False), device_table._devices
    real, devices[key] = devices.get(key), device
    try:
        yield
    finally:
        del devices[key]
        devices.update({key: real} if real else {})


def as_metal(program: tmi.Program) -> tmi.Program:
    """A `metal-emulated` program differs from a `metal` one only in the executables for IREE."""
    manifest = dataclasses.replace(program._manifest, target="metal")
    return tmi.Program(program._module, manifest, [tensor for _, tensor in program._initial])
