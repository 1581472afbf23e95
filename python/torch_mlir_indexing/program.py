"""A compiled program, with its state."""

import ctypes
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from . import saved
from .device_table import device_for, executor_for
from .errors import DeviceError
from .files import replacing
from .manifest import Manifest, StateEntry
from .metal.mps import MPS_DEVICE, has_mps_tensor
from .runtime.call.function import Function
from .runtime.devices.base import Device, bytes_of
from .runtime.executors.base import Executor
from .runtime.executors.stream import is_recorded
from .targets import Target
from .targets.cpu import processor_features
from .versions import warn_if_untested

_programs: "weakref.WeakSet[Program]" = weakref.WeakSet()


def _after_fork() -> None:
    for program in _programs:
        program._after_fork()


os.register_at_fork(after_in_child=_after_fork)


@dataclass(frozen=True)
class _Loaded:
    device: Device
    executor: Executor
    state: dict[str, Any]
    functions: dict[str, Function]


class Program:
    """A program is made by `compile` or `load`, and is called as its source is."""

    def __init__(
        self,
        module: bytes,
        manifest: Manifest,
        initial_state: Sequence[torch.Tensor],
        parameters: str | os.PathLike[str] | None = None,
    ) -> None:
        self._module, self._manifest = module, manifest
        self._initial = list(zip(manifest.state, initial_state))
        self._parameters = None if parameters is None else os.path.abspath(parameters)
        if self._parameters:
            os.stat(self._parameters)  # A wrong path is reported now, not at the first call.
        self._lock = threading.Lock()
        self._loaded: _Loaded | None = None  # Only a call needs the device.
        self._may_use_mps = manifest.target == Target.METAL and is_recorded(manifest)
        self._set_aside: _Loaded | None = None  # The Metal path that the last call did not take.
        names = list(manifest.functions)
        self._main = names[0] if len(names) == 1 else "main"
        self._inherited: dict[str, Any] = {}  # In a forked child, the state so far.
        _programs.add(self)

    @property
    def target(self) -> str:
        return self._manifest.target

    @property
    def functions(self) -> list[str]:
        return list(self._manifest.functions)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._main, args, kwargs, True)

    def enqueue(self, /, *args: Any, **kwargs: Any) -> Any:
        """Start a call. Its results and writes are not to be touched until `wait` returns."""
        return self._call(self._main, args, kwargs, False)

    def wait(self) -> None:
        """Wait for the queued calls, and raise for the first one that failed."""
        with self._lock:
            if self._loaded:
                self._loaded.executor.finish()
                self._loaded.executor.check()

    def wait_for_checks(self) -> None:
        """Raise for the first chained call that failed. Work after the checks goes on running."""
        with self._lock:
            if self._loaded and self._manifest.faults:
                self._loaded.executor.check()

    @property
    def has_checks(self) -> bool:
        return bool(self._manifest.faults)

    def has_failed(self, *, wait_for_mark: bool = False) -> bool:
        """Whether a queued call is known to have failed a check. By default this never waits."""
        return bool(self._loaded and self._loaded.executor.has_failed(wait_for_mark))

    def prepare_for_capture(self) -> bool:
        """Allocate what calls keep, outside any CUDA graph. Say whether calls can be captured."""
        with self._lock:
            return (self._loaded or self._load()).executor.shares_stream

    def __getitem__(self, name: str) -> "NamedFunction":
        if name not in self._manifest.functions:
            raise KeyError(f"the program has no function {name!r}, only {self.functions}")
        return NamedFunction(self, name)

    def __getattr__(self, name: str) -> "NamedFunction":
        if name.startswith("_") or name not in self._manifest.functions:
            raise AttributeError(f"the program has no function or attribute {name!r}")
        return NamedFunction(self, name)

    def __repr__(self) -> str:
        return f"Program({', '.join(self.functions)}; target={self.target!r})"

    def state(self) -> dict[str, torch.Tensor]:
        """Return copies of the parameters, buffers and constants as they are now, on the CPU."""
        with self._lock:
            copies = [(entry, tensor.clone()) for entry, tensor in self._current_state()]
        return {name: tensor for entry, tensor in copies for name in entry.names}

    def reset(self) -> None:
        """Give the buffers the values that they had when the program was compiled or loaded."""
        with self._lock:
            if loaded := self._current():
                loaded.executor.finish()
                for entry, tensor in self._initial:
                    if entry.is_written:
                        loaded.device.assign(loaded.state[entry.names[0]], tensor)
                if not self._initial and not self._manifest.fresh_results:
                    # MLIR keeps its state in globals, which loading sets.
                    self._loaded = self._set_aside = None

    def kernels(self) -> dict[str, str]:
        """Return the Metal Shading Language text of each kernel, or nothing for other targets."""
        return dict(self._manifest.kernels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program, with its state as it is now."""
        with self._lock, replacing(path) as file:
            state = (bytes_of(tensor.contiguous()) for _, tensor in self._current_state())
            saved.write(file, self._module, self._manifest, state)

    def _call(
        self,
        name: str,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        wait: bool,
        marks: bool | None = None,
    ) -> Any:
        with self._lock:
            if self._may_use_mps:
                self._choose_path(has_mps_tensor((args, kwargs)))
            loaded = self._loaded or self._load()
            function = loaded.functions.get(name)
            if function is None:
                raise TypeError(f"call one of the program's functions by name: {self.functions}")
            if loaded.executor.shares_stream:
                loaded.executor.marks_checks, wait = marks is True, wait and marks is None
            return function.call(args, kwargs, wait)

    def _choose_path(self, on_mps: bool) -> None:
        """Use PyTorch's stream or IREE's Metal driver, and move the state when that changes."""
        old = self._loaded
        if not old:
            self._load(on_mps)
        elif (old.device is MPS_DEVICE) != on_mps:
            old.executor.check()
            new = self._set_aside or self._loaded_on(on_mps)
            for name in (entry.names[0] for entry, _ in self._initial if entry.is_written):
                new.device.assign(new.state[name], old.state[name].cpu())
            self._loaded, self._set_aside = new, old

    def _current_state(self) -> Iterator[tuple[StateEntry, torch.Tensor]]:
        loaded = self._current()
        if loaded:
            loaded.executor.finish()
        for entry, tensor in self._initial:
            if loaded and entry.is_written:
                yield entry, loaded.state[entry.names[0]].cpu()
            else:
                yield entry, tensor

    def _current(self) -> _Loaded | None:
        return self._loaded or (self._load() if self._inherited else None)

    def _after_fork(self) -> None:
        """Have the next call load the program again, and never release what the parent loaded."""
        self._lock = threading.Lock()
        if self._loaded:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._loaded))
            self._inherited, self._loaded = self._loaded.state, None

    def _load(self, on_mps: bool = False) -> _Loaded:
        self._loaded, self._inherited = self._loaded_on(on_mps), {}
        return self._loaded

    @torch.inference_mode(False)  # What is made here is also written by calls outside that mode.
    def _loaded_on(self, on_mps: bool) -> _Loaded:
        manifest = self._manifest
        if missing := [name for name in manifest.processor if name not in processor_features()]:
            raise DeviceError(
                f"the program was compiled for a processor with {', '.join(missing)}, "
                "which this one lacks: compile it again on this machine"
            )
        device = MPS_DEVICE if on_mps else device_for(Target(manifest.target), manifest.work)
        if missing := [name for name in manifest.device_features if not device.has_feature(name)]:
            raise DeviceError(f"{device.name} lacks {', '.join(missing)}, which this program needs")
        executor = executor_for(device, self._module, manifest, self._parameters)
        state = {}
        for entry, tensor in self._initial:
            is_shareable = not entry.is_written and device.can_bind(tensor)
            state[entry.names[0]] = tensor if is_shareable else device.put(tensor)
        state |= self._inherited
        functions = {
            name: Function(signature, device, executor, state)
            for name, signature in manifest.functions.items()
        }
        return _Loaded(device, executor, state, functions)


@dataclass(frozen=True)
class NamedFunction:
    """One function of a program that has several."""

    program: Program
    name: str

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.program._call(self.name, args, kwargs, True)

    def enqueue(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.program._call(self.name, args, kwargs, False)

    def chain(self, /, *args: Any, marks: bool = True) -> Any:
        """Call so that PyTorch may use the results at once. On its stream this does not wait.

        `marks` costs the host a little, and lets `wait_for_checks` skip the work after this call.
        """
        return self.program._call(self.name, args, {}, True, marks)


def load(
    path: str | os.PathLike[str], *, parameters: str | os.PathLike[str] | None = None
) -> Program:
    """Read a saved program. `parameters` is the .irpa file of its external parameters, if any."""
    warn_if_untested("torch", "iree-base-runtime")
    state: list[torch.Tensor] = []

    def room_for(entry: StateEntry) -> memoryview:
        state.append(torch.empty(entry.shape, dtype=getattr(torch, entry.dtype), device="cpu"))
        return bytes_of(state[-1])

    module, manifest = saved.read(path, room_for)
    return Program(module, manifest, state, parameters)
