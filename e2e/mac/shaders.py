"""`torch.mps.compile_shader` over the emulator.

It binds as torch/csrc/mps/Module.cpp does. PyTorch checks little there, and a mistake gives garbage
on a Mac; here it raises.
"""

import ctypes
import math
import re
import tempfile
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from torch_mlir_indexing.metal import msl
from torch_mlir_indexing.metal.clang import build_library
from torch_mlir_indexing.metal.session import emulating
from torch_mlir_indexing.metal.shaders import Shader
from torch_mlir_indexing.metal.translate import library_source

from .tensors import MpsTensors

MAX_BUFFERS = 31
MAX_THREADS = 256  # A pipeline's own limit can be under the device's 1,024.
_CASTS = {"int32": np.int32, "int16": np.int16, "int8": np.int8, "uint8": np.uint8}
_PARAMETER = re.compile(r"(device|constant) (\w+)([*&]) \w+ \[\[buffer\((\d+)\)\]\]")
# The size of a group comes with each launch, as it does in Metal.
_LAUNCH = """
extern "C" [[gnu::visibility("default")]] int emu_launch(int n, const emu::DispatchState* state) {
  const emu::Kernel* kernels[] = {%s};
  emu::Kernel kernel = *kernels[n];
  kernel.threadgroup_size[0] = state->size_x;
  kernel.threadgroup_size[1] = state->size_y;
  kernel.threadgroup_size[2] = state->size_z;
  return emu::dispatch(kernel, *state);
}
"""


class _Dispatch(ctypes.Structure):
    """Mirrors `DispatchState` in metal/include/library.h."""

    _fields_ = (
        *((f"size_{axis}", ctypes.c_uint32) for axis in "xy"),
        ("size_z", ctypes.c_uint16),
        ("constant_count", ctypes.c_uint16),
        *((f"count_{axis}", ctypes.c_uint32) for axis in "xy"),
        ("count_z", ctypes.c_uint16),
        ("max_concurrency", ctypes.c_uint8),
        ("binding_count", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("constants", "bindings", "binding_bytes")),
    )


@dataclass
class Compiler:
    tensors: MpsTensors
    fast_math: bool = False
    launches: int = 0
    _unbuilt: list["Kernel"] = field(default_factory=list)

    def compile_shader(self, source: str) -> "Library":
        if "[[id(" in source:
            raise SyntaxError("PyTorch cannot fill an argument buffer")
        if re.search(r"\* constant ?&", source):
            raise SyntaxError("a parameter cannot be cast to the constant address space")
        return Library(self, source)

    def build(self) -> None:
        """All kernels so far in one call of clang, which is most of the cost."""
        kernels, self._unbuilt = self._unbuilt, []
        places = ", ".join(f"&metal::shader{n}::emu_kernel" for n in range(len(kernels)))
        source = library_source([kernel.shader for kernel in kernels]) + _LAUNCH % places
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(build_library(source, self.fast_math))
            file.flush()
            launch = ctypes.CDLL(file.name).emu_launch
        for number, kernel in enumerate(kernels):
            kernel.built = launch, number


@dataclass
class Library:
    _compiler: Compiler
    _source: str

    def __getattr__(self, name: str) -> "Kernel":
        signature = re.search(rf"kernel void {name}\((.*)\)\n", self._source)
        if not signature:
            raise RuntimeError(f"Failed to create function state object for: {name}")
        kernel = Kernel(self._compiler, name, self._source, signature[1])
        self._compiler._unbuilt.append(kernel)
        return kernel


class Kernel:
    max_threads_per_threadgroup = MAX_THREADS

    def __init__(self, compiler: Compiler, name: str, source: str, parameters: str) -> None:
        self._compiler, self.built = compiler, None
        structs, found = msl.array_structs(source), _PARAMETER.findall(parameters)
        places = [int(place) for *_, place in found]
        if (
            sorted(places) != list(range(parameters.count("[[buffer(")))
            or len(places) > MAX_BUFFERS
        ):
            raise SyntaxError(f"{name}: buffers {places} are not 0, 1, 2 and so on, up to 30")
        by_place = {int(place): (form, structs[struct]) for _, struct, form, place in found}
        self._parameters = [by_place[place] for place in sorted(places)]
        constants = sum(array.length for form, array in self._parameters if form == "&")
        self.shader = Shader(name, "mps", name, source, None, (1, 1, 1), len(places), constants)

    def __call__(
        self, *args: Any, threads: Any = None, group_size: Any = None, arg_casts: Any = None
    ) -> None:
        if len(args) != len(self._parameters):
            raise TypeError(f"the kernel has {len(self._parameters)} buffers, and got {len(args)}")
        counts, sizes = _grid(threads, group_size)
        spans, constants = [], np.zeros(0, np.uint32)
        for place, (value, (form, array)) in enumerate(zip(args, self._parameters)):
            if form == "*":
                spans.append(self._span(place, value))
            else:
                cast = arg_casts.get(place) if isinstance(arg_casts, dict) else arg_casts
                constants = _packed(place, value, cast, array)
                spans.append((0, 0))
        starts, lengths = (np.array(column, np.uint64) for column in zip(*spans))
        pointers = (array.ctypes.data for array in (constants, starts, lengths))
        state = _Dispatch(*sizes, len(constants), *counts, 1, len(spans), *pointers)
        if not self.built:
            self._compiler.build()
        self._compiler.launches += 1
        with emulating():
            self.built[0](self.built[1], ctypes.byref(state))

    def _span(self, place: int, tensor: Any) -> tuple[int, int]:
        """From the tensor's start, whatever its strides; no further than its own bytes."""
        if not isinstance(tensor, torch.Tensor) or not self._compiler.tensors.holds(tensor):
            raise TypeError(f"buffer {place} needs an mps tensor")
        with torch._C.DisableTorchFunction():
            if not tensor.numel() or not tensor.is_contiguous():
                raise ValueError(f"buffer {place} is bound to an empty or a strided tensor")
            return tensor.data_ptr(), tensor.nbytes


def _packed(place: int, value: Any, cast: str | None, array: msl.Array) -> np.ndarray:
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not values or not all(isinstance(number, int) for number in values):
        raise TypeError(f"buffer {place} holds integers, and got {value!r}")
    if cast and cast not in _CASTS:
        raise RuntimeError(f"Unsupported cast instruction {cast}")
    packed = np.array(values, np.int64).astype(_CASTS.get(cast, np.int64))
    if (packed.itemsize, len(packed)) != (array.element_bytes, array.length):
        raise TypeError(
            f"buffer {place} holds {array.length} of {array.element}, "
            f"and got {len(packed)} of {packed.dtype}"
        )
    return packed


def _grid(threads: Any, group_size: Any) -> tuple[list[int], list[int]]:
    """The number of groups and their size, in three dimensions."""
    if threads is None or group_size is None:
        raise ValueError("PyTorch would choose the grid, which the shader has been compiled for")
    threads, sizes = ([n] if isinstance(n, int) else list(n) for n in (threads, group_size))
    if not 0 < len(threads) == len(sizes) < 4:
        raise RuntimeError("threads and group_size must have the same 1 to 3 dimensions")
    if math.prod(sizes) > MAX_THREADS:
        raise ValueError(f"Threadgroup size exceeds {MAX_THREADS} limit")
    if any(not 0 < count < 1 << 32 or count % size for count, size in zip(threads, sizes)):
        raise ValueError(f"{threads} threads are not whole groups of {sizes}")
    padding = [1] * (3 - len(sizes))
    return [count // size for count, size in zip(threads, sizes)] + padding, sizes + padding
