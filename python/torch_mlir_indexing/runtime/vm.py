"""Running a module in IREE's virtual machine."""

import functools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import iree.runtime as rt
import torch

from ..errors import DeviceError
from ..manifest import Manifest, Signature
from . import faults
from .device import HalDevice, Resident
from .direct import HostDevice
from .runner import Launch

_MAX_PACKED = 256
_Reader = Callable[[Any, int], Any]
_NUMBERS = {"int": int, "float": float, "bool_": bool}


class VmRunner:
    shares_stream = False
    _halt: Any  # The device's own copy of "a check has failed".
    _last: Any  # The fence that the latest call signals.

    def __init__(
        self, device: HalDevice, module: bytes, manifest: Manifest, parameters: str | None
    ) -> None:
        self._device, self._manifest = device, manifest
        instance = _instance()
        modules = [rt.create_hal_module(instance, device.hal), *device.imports]
        if manifest.parameter_scopes:
            modules.append(_parameters_module(parameters, manifest.parameter_scopes))
        try:
            self._module = rt.VmModule.copy_buffer(instance, module)
            self._context = self._guarded(rt.VmContext)(instance, [*modules, self._module])
        except (RuntimeError, ValueError) as error:
            raise DeviceError(f"{device.name} cannot load this program: {error}") from None
        self._invoke = self._guarded(self._context.invoke)
        self._queued: deque[tuple[Any, Any]] = deque()  # The fence and the arguments of each.
        self._packed: list[dict[tuple[int, ...], Any]] = []
        self._owner = object()  # Stands for us in the device's backlog, which outlives us.
        self._nothing = rt.HalFence(0)
        self._report_view, self._report = device.shared_words(faults.STATUS_WORDS)
        self._start_afresh()

    def entry_point(self, signature: Signature, state: Sequence[Resident]) -> Launch:
        device, queued = self._device, self._queued
        is_queued = signature.symbol in self._manifest.queued
        function = self._module.lookup_function(signature.symbol + "$queued" * is_queued)
        view = device.view if is_queued else device.fillable_view
        state_views = [view(resident) for resident in state]
        kinds = [spec.kind for spec in signature.inputs if spec.kind != "constant"]
        capacity = len(kinds) + len(state) + 4
        readers = [self._reader(dtype) for dtype in signature.results]
        must_wait = not device.can_queue or (device.allocates_late and bool(readers))
        before_launch, new_list = device.before_launch, rt.VmVariantList
        backlog, owner, needs_fence = device.backlog, self._owner, not self._manifest.is_in_order

        def launch(arguments: Sequence[Any]) -> list[Any]:
            if before_launch:
                before_launch()
            if backlog:
                backlog.finish(but=owner)
            inputs, outputs = new_list(capacity), new_list(len(readers))
            push = inputs.push_ref
            for kind, argument in zip(kinds, arguments):
                if kind == "tensor":
                    push(view(argument))
                elif kind == "float":
                    inputs.push_float(float(argument))
                else:
                    inputs.push_int(int(argument))
            for state_view in state_views:
                push(state_view)
            if is_queued:
                signal = rt.HalFence.create_at(self._timeline, self._time + 1)
                push(self._halt)
                push(self._report_view)
                push(self._last if queued and needs_fence else self._nothing)
                push(signal)
            try:
                self._invoke(function, inputs, outputs)
            except BaseException as error:
                raise self._recover(error) from None
            if is_queued:
                self._time += 1
                self._last = signal
                queued.append((signal, inputs))
                if backlog:
                    backlog.note(owner, signal)
                if must_wait:
                    self.finish()
                elif len(queued) > device.most_running:
                    self._wait(queued[0][0])
                    queued.popleft()
            return [read(outputs, number) for number, read in enumerate(readers)]

        is_fixed = all(
            spec.kind == "tensor" and all(isinstance(size, int) and size for size in spec.shape)
            for spec in signature.inputs
            if spec.kind != "constant"
        )
        if device.is_immediate and is_fixed and is_queued and self._manifest.fresh_results:
            return self._reusing_lists(launch, function, state_views, readers)
        return launch

    def _reusing_lists(
        self, launch: Launch, function: Any, state_views: list[Any], readers: list[_Reader]
    ) -> Launch:
        """Packing arguments costs more than a small call. A loop passes the same addresses."""
        device = self._device
        assert isinstance(device, HostDevice)
        packed: dict[tuple[int, ...], Any] = {}
        self._packed.append(packed)
        address, new_list, count = torch.Tensor.data_ptr, rt.VmVariantList, len(readers)

        def relaunch(arguments: Sequence[Any]) -> list[Any]:
            key = tuple(map(address, arguments))
            inputs = packed.get(key)
            if inputs is None:
                if key not in packed:  # Most addresses that come once do not come again.
                    if len(packed) >= _MAX_PACKED:
                        packed.clear()
                    packed[key] = None
                    return launch(arguments)
                status = [self._halt, self._report_view, self._nothing, self._moving_signal]
                inputs = packed[key] = new_list(len(arguments) + len(state_views) + len(status))
                for item in [*map(device.borrow, arguments), *state_views, *status]:
                    inputs.push_ref(item)
            outputs = new_list(count)
            self._time += 1
            self._moving_signal.insert(self._timeline, self._time)
            try:
                self._invoke(function, inputs, outputs)
            except BaseException as error:
                raise self._recover(error) from None
            return [read(outputs, number) for number, read in enumerate(readers)] if count else []

        return relaunch

    def finish(self) -> None:
        if self._queued:
            self._wait(self._last)
            self._queued.clear()

    def start_marking(self) -> None:
        pass

    reach_checks = finish

    def _wait(self, fence: Any) -> None:
        try:
            self._guarded(fence.wait)()
        except (RuntimeError, ValueError):
            self._start_afresh()  # A semaphore that has failed stays so.
            raise

    def check(self) -> None:
        if self._report[0]:
            error = faults.from_report(self._report, self._manifest)
            self._start_afresh()
            raise error

    def _recover(self, error: BaseException) -> BaseException:
        """The call stopped half way, so its fence will never be signalled."""
        self.finish()
        self._device.drain()
        if self._report[0]:  # An earlier failure on the device may be the cause.
            error = faults.from_report(self._report, self._manifest)
        elif isinstance(error, Exception):
            error = faults.from_iree(error, self._manifest) or error
        self._start_afresh()
        return error

    def _start_afresh(self) -> None:
        self._queued.clear()
        self._timeline, self._time = self._device.hal.create_semaphore(0), 0
        self._last, self._moving_signal = self._nothing, rt.HalFence(1)
        for packed in self._packed:
            packed.clear()
        zeros = torch.zeros(faults.STATUS_WORDS, dtype=torch.int32, device="cpu")
        self._halt = self._device.view(self._device.put(zeros))
        for word in range(faults.STATUS_WORDS):
            self._report[word] = 0

    def _reader(self, dtype: str) -> _Reader:
        if dtype in _NUMBERS:
            return lambda outputs, number: _NUMBERS[dtype](outputs.get_variant(number))
        wrap, torch_dtype, kind = self._device.wrap, getattr(torch, dtype), rt.HalBufferView
        return lambda outputs, number: wrap(outputs.get_as_object(number, kind), torch_dtype)

    def _guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        around = self._device.around_launch
        if around is None:
            return function

        def guarded(*arguments: Any) -> Any:
            with around():
                return function(*arguments)

        return guarded


@functools.cache
def _instance() -> Any:
    return rt.VmInstance()


def _parameters_module(path: str | None, scopes: Sequence[str]) -> Any:
    if path is None:
        raise ValueError("the program has external parameters: pass their file as `parameters=`")
    index = rt.ParameterIndex()
    index.load(path)
    providers = [index.create_provider(scope=scope) for scope in scopes]
    return rt.create_io_parameters_module(_instance(), *providers)
