"""Runs a module in IREE's virtual machine."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import iree.runtime as rt
import torch

from ...errors import DeviceError
from ...manifest import Manifest, Signature
from ..devices.hal import HalDevice
from ..devices.host import HostDevice
from .base import STATUS_WORDS, EntryPoint, Executor, Launch, Run

_NUMBERS = {"int": int, "float": float, "bool_": bool}
_FAILED_ASSERTION = "FAILED_PRECONDITION; "


class VmExecutor(Executor):
    def __init__(
        self, device: HalDevice, module: bytes, manifest: Manifest, parameters: str | None
    ) -> None:
        super().__init__(manifest)
        self.device, instance = device, device.instance
        modules = [rt.create_hal_module(instance, device.hal), *device.imports]
        if manifest.parameter_scopes:
            modules.append(_parameters_module(instance, parameters, manifest.parameter_scopes))
        try:
            self.module = rt.VmModule.copy_buffer(instance, module)
            self.context = self.guarded(rt.VmContext)(instance, [*modules, self.module])
        except (RuntimeError, ValueError) as error:
            raise DeviceError(f"{device.name} cannot load this program: {error}") from None
        self.queued: deque[tuple[Any, Any, None]] = deque()  # Each call's fence and arguments.
        self.owner = object()  # It stands for us in the device's backlog, which outlives us.
        self.no_fence = rt.HalFence(0)
        self.report_view, self._report = device.shared_words(STATUS_WORDS)
        self._reset()

    def entry_point(self, signature: Signature, state: Sequence[Any]) -> EntryPoint:
        launch = _VmLaunch(self, signature, state)
        return lambda _: launch  # The module works out its own sizes in each call.

    def finish(self) -> None:
        if self.queued:
            self.wait(self.queued[-1][0])
            self.queued.clear()

    def wait(self, fence: Any) -> None:
        try:
            self.guarded(fence.wait)()
        except (RuntimeError, ValueError):
            self._reset()  # A semaphore that has failed stays so.
            raise

    def check(self) -> None:
        if self.queued:
            self.finish()
        if self._report[0]:
            error = self.reported(self._report)
            self._reset()
            raise error

    def recover(self, error: BaseException) -> BaseException:
        """Clean up after a call that stopped half way, and return the exception to raise."""
        self.finish()
        self.guarded(self.device.drain)()
        _, is_assertion, rest = str(error).partition(_FAILED_ASSERTION)
        if self._report[0]:  # An earlier failure on the device may be the cause.
            error = self.reported(self._report)
        elif "\nKeyboardInterrupt: " in str(error):  # IREE was calling our pool, and quotes it.
            error = KeyboardInterrupt()
        elif is_assertion:
            message = rest.partition("\n")[0].partition("; while ")[0].rstrip("; ")
            error = self.error_type(message)(message)
        self._reset()
        return error

    def guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        around = self.device.around_launch
        if around is None:
            return function

        def guarded(*arguments: Any) -> Any:
            with around():
                return function(*arguments)

        return guarded

    def _reset(self) -> None:
        self.queued.clear()
        zeros = torch.zeros(STATUS_WORDS, dtype=torch.int32, device="cpu")
        halt = self.device.view(self.device.put(zeros))
        timeline, signal = self.device.hal.create_semaphore(0), rt.HalFence(1)
        self.halt, self.timeline, self.time, self.shared_signal = halt, timeline, 0, signal
        self._report[0] = 0


class _VmLaunch(Launch):
    def __init__(self, executor: VmExecutor, signature: Signature, state: Sequence[Any]) -> None:
        self._executor, device = executor, executor.device
        self._is_queued = is_queued = signature.symbol in executor.manifest.queued
        self._function = executor.module.lookup_function(signature.symbol + "$queued" * is_queued)
        self._view = device.view if is_queued else device.fillable_view
        self._state = [self._view(value) for value in state]
        self._kinds = [spec.kind for spec in signature.inputs if spec.kind != "constant"]
        self._readers = [_reader(device, dtype) for dtype in signature.results]
        self._must_wait = not device.can_queue or (device.allocates_late and bool(self._readers))
        self._invoke = executor.guarded(executor.context.invoke)
        self._enqueue = executor.guarded(executor.queued.extend)
        self._seconds = 0.0  # How long the last call took.

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        executor, view, readers = self._executor, self._view, self._readers
        queued, backlog = executor.queued, executor.device.backlog
        if backlog:
            backlog.finish(but=executor.owner)
        executor.device.free_cores(self._seconds)
        start = time.perf_counter()
        inputs = rt.VmVariantList(len(arguments) + len(self._state) + 4)
        outputs, push = rt.VmVariantList(len(readers)), inputs.push_ref
        for kind, argument in zip(self._kinds, arguments):
            if kind == "tensor":
                push(view(argument))
            elif kind == "float":
                inputs.push_float(float(argument))
            else:
                inputs.push_int(int(argument))
        for value in self._state:
            push(value)
        try:
            if self._is_queued:
                self._queue(inputs, outputs)
            else:
                self._invoke(self._function, inputs, outputs)
        except Exception as error:
            raise executor.recover(error) from None
        finally:
            if backlog and queued:
                backlog.note(executor.owner, queued[-1][0])
        if self._must_wait:
            executor.finish()
        elif len(queued) > executor.device.most_running:
            executor.wait(queued[0][0])
            queued.popleft()
        self._seconds = time.perf_counter() - start
        return [read(outputs, number) for number, read in enumerate(readers)]

    def _queue(self, inputs: Any, outputs: Any) -> None:
        executor, queued = self._executor, self._executor.queued
        executor.time += 1
        signal = rt.HalFence.create_at(executor.timeline, executor.time)
        wait = queued[-1][0] if queued and not executor.manifest.is_in_order else executor.no_fence
        for value in (executor.halt, executor.report_view, wait, signal):
            inputs.push_ref(value)
        # No Python code runs between the launch and its entry in the queue, so nor can Ctrl-C.
        launch = map(executor.context.invoke, [self._function], [inputs], [outputs])
        self._enqueue(zip([signal], [inputs], launch))

    def at_addresses(self, arguments: Sequence[Any]) -> Run:
        """Pack the arguments once, which costs more than a small call on the CPU does."""
        executor, device, function = self._executor, self._executor.device, self._function
        is_immediate = isinstance(device, HostDevice) and device.is_immediate
        if not (is_immediate and self._is_queued and all(x.numel() for x in arguments)):
            return self.run
        assert isinstance(device, HostDevice)
        views = [*map(device.borrow, arguments), *self._state]
        invoke, readers, new_list = self._invoke, self._readers, rt.VmVariantList
        inputs = signal = None

        def run(_: Sequence[Any]) -> list[Any]:
            nonlocal inputs, signal
            if signal is not executor.shared_signal:  # A failure replaces the status and the fence.
                status = [executor.halt, executor.report_view, executor.no_fence]
                inputs = new_list(len(views) + 4)
                for value in (*views, *status, executor.shared_signal):
                    inputs.push_ref(value)
                signal = executor.shared_signal
            executor.time += 1
            executor.shared_signal.insert(executor.timeline, executor.time)
            outputs = new_list(len(readers))
            try:
                invoke(function, inputs, outputs)
            except Exception as error:
                raise executor.recover(error) from None
            return [read(outputs, n) for n, read in enumerate(readers)] if readers else []

        return run


def _reader(device: HalDevice, dtype: str) -> Callable[[Any, int], Any]:
    if dtype in _NUMBERS:
        return lambda outputs, number: _NUMBERS[dtype](outputs.get_variant(number))
    wrap, torch_dtype, kind = device.wrap, getattr(torch, dtype), rt.HalBufferView
    return lambda outputs, number: wrap(outputs.get_as_object(number, kind), torch_dtype)


def _parameters_module(instance: Any, path: str | None, scopes: Sequence[str]) -> Any:
    if path is None:
        raise ValueError("the program has external parameters: pass their file as `parameters=`")
    index = rt.ParameterIndex()
    index.load(path)
    providers = [index.create_provider(scope=scope) for scope in scopes]
    return rt.create_io_parameters_module(instance, *providers)
