"""A compiled program, with its state."""

import ctypes
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import saved
from ..errors import DeviceError
from ..files import replacing
from ..manifest import Manifest, StateEntry
from ..targets import Target, processor_features
from ..versions import warn_if_untested
from .device import Device, HalDevice, Resident, bytes_of
from .device_features import require_features
from .devices import device_for
from .forks import renew_in_children
from .function import Function
from .mps import MPS_DEVICE, has_mps_tensor
from .runner import Runner
from .streamed import StreamRunner, is_recorded
from .vm import VmRunner


@dataclass(frozen=True)
class _Loaded:
    device: Device
    runner: Runner
    state: dict[str, Resident]
    functions: dict[str, Function]


class Program:
    """Call it as the source is called. Made by `compile` and `load`."""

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
        # A Metal program has two ways to the GPU. A call's arguments choose, and the state follows.
        self._may_use_mps = manifest.target == Target.METAL and is_recorded(manifest)
        self._set_aside: _Loaded | None = None
        names = list(manifest.functions)
        self._main = names[0] if len(names) == 1 else "main"
        self._inherited: dict[str, Resident] = {}  # In a forked child, the state so far.
        renew_in_children(self)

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
                self._loaded.runner.finish()
                self._loaded.runner.check()

    def wait_for_checks(self) -> None:
        """Raise for the first chained call that failed. Work after the checks goes on running."""
        with self._lock:
            if self._loaded and self._manifest.faults:
                self._loaded.runner.reach_checks()
                self._loaded.runner.check()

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
        """Copies of the parameters, buffers and constants as they are now, on the CPU."""
        with self._lock:
            copies = [(entry, tensor.clone()) for entry, tensor in self._current_state()]
        return {name: tensor for entry, tensor in copies for name in entry.names}

    def reset(self) -> None:
        """Give the buffers the values that they had when the program was compiled or loaded."""
        with self._lock:
            if loaded := self._current():
                loaded.runner.finish()
                for entry, tensor in self._initial:
                    if entry.is_written:
                        loaded.device.assign(loaded.state[entry.names[0]], tensor)
                if not self._initial and not self._manifest.fresh_results:
                    # MLIR keeps its state in globals, which loading sets.
                    self._loaded = self._set_aside = None

    def kernels(self) -> dict[str, str]:
        """The Metal Shading Language text of each kernel; empty for other targets."""
        return dict(self._manifest.kernels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program, with its state as it is now."""
        with self._lock, replacing(path) as file:
            state = (bytes_of(tensor.contiguous()) for _, tensor in self._current_state())
            saved.write(file, self._module, self._manifest, state)

    def _call(
        self, name: str, args: Sequence[Any], kwargs: dict[str, Any], wait: bool | None
    ) -> Any:
        with self._lock:
            if self._may_use_mps:
                self._follow(has_mps_tensor((args, kwargs)))
            function = (self._loaded or self._load()).functions.get(name)
            if function is None:
                raise TypeError(f"call one of the program's functions by name: {self.functions}")
            return function.call(args, kwargs, wait)

    def _follow(self, on_mps: bool) -> None:
        old = self._loaded
        if old and (old.device is MPS_DEVICE) != on_mps:
            old.runner.finish()
            old.runner.check()
            new = self._set_aside or self._load(on_mps)
            for name in (entry.names[0] for entry, _ in self._initial if entry.is_written):
                new.device.assign(new.state[name], old.device.get(old.state[name]))
            self._loaded, self._set_aside = new, old
        elif not old:
            self._load(on_mps)

    def _current_state(self) -> Iterator[tuple[StateEntry, torch.Tensor]]:
        loaded = self._current()
        if loaded:
            loaded.runner.finish()
        for entry, tensor in self._initial:
            if loaded and entry.is_written:
                yield entry, loaded.device.get(loaded.state[entry.names[0]])
            else:
                yield entry, tensor

    def _current(self) -> _Loaded | None:
        return self._loaded or (self._load() if self._inherited else None)

    def _after_fork(self) -> None:
        """The next call loads the program again. What the parent loaded must never be released."""
        self._lock = threading.Lock()
        if self._loaded:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._loaded))
            self._inherited, self._loaded = self._loaded.state, None

    def _load(self, on_mps: bool = False) -> _Loaded:
        manifest = self._manifest
        if missing := [name for name in manifest.processor if name not in processor_features()]:
            raise DeviceError(
                f"the program was compiled for a processor with {', '.join(missing)}, "
                "which this one lacks: compile it again on this machine"
            )
        device = MPS_DEVICE if on_mps else device_for(Target(manifest.target), manifest.work)
        require_features(device, manifest.device_features)
        runner = self._runner_on(device)
        state = {}
        for entry, tensor in self._initial:
            is_shareable = not entry.is_written and device.is_resident(tensor)
            state[entry.names[0]] = tensor if is_shareable else device.put(tensor)
        state, self._inherited = state | self._inherited, {}
        functions = {
            name: Function(signature, device, runner, state, manifest.fresh_results)
            for name, signature in manifest.functions.items()
        }
        self._loaded = _Loaded(device, runner, state, functions)
        return self._loaded

    def _runner_on(self, device: Device) -> Runner:
        if is_recorded(self._manifest) and (stream := device.stream(self._manifest.launches)):
            return StreamRunner(stream, self._manifest)
        assert isinstance(device, HalDevice)
        return VmRunner(device, self._module, self._manifest, self._parameters)


@dataclass(frozen=True)
class NamedFunction:
    """One function of a program that has several."""

    program: Program
    name: str

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.program._call(self.name, args, kwargs, True)

    def enqueue(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.program._call(self.name, args, kwargs, False)

    def chain(self, /, *args: Any) -> Any:
        """A call whose results PyTorch may use at once: `enqueue`, if we run on its stream."""
        return self.program._call(self.name, args, {}, None)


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
