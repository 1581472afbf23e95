"""Runs one case of the self-test on one device, against PyTorch's own result or time."""

import platform
import statistics
import time
import warnings
from dataclasses import dataclass
from typing import Any

import torch

from ..api.compile_source import compile
from ..device_table import device_for, to_device
from ..errors import DeviceError
from ..metal.clang import find_clang
from ..metal.errors import EmulatorError
from ..metal.mps import MPS_DEVICE
from ..program import Program
from ..runtime.devices.base import DeviceTensor
from ..targets import Target
from ..targets.registry import DESCRIPTIONS
from ..torch_compat import pytree
from .selftest_cases import Case

NOT_TESTED = "not tested: "
_QUEUE, _ROUNDS = 10, 7


@dataclass(frozen=True)
class Route:
    """A way to a device. Metal has two: IREE's driver, and PyTorch's stream for `mps` tensors."""

    target: Target
    on_mps: bool = False

    def __str__(self) -> str:
        return f"{self.target}, mps" if self.on_mps else str(self.target)

    @property
    def peer(self) -> str | None:
        """The type of PyTorch's device for the same hardware, if it has one."""
        is_emulated = self.target is Target.METAL_EMULATED
        return None if is_emulated else DESCRIPTIONS[self.target].torch_device_type

    def on_device(self, tensor: torch.Tensor) -> Any:
        return tensor.to("mps") if self.on_mps else to_device(tensor, self.target)


def device_name(route: Route) -> str:
    """Return the device's name, or else `NOT_TESTED` and the reason."""
    if route.on_mps:
        is_there = torch.backends.mps.is_available()
        return MPS_DEVICE.name if is_there else f"{NOT_TESTED}PyTorch has no mps device here"
    try:
        if route.target is Target.METAL_EMULATED:
            find_clang()
        name = device_for(route.target, work=0).name
    except (DeviceError, EmulatorError) as error:
        return NOT_TESTED + str(error).splitlines()[0]
    return platform.machine() if route.target.runs_on_host else name


def run_case(case: Case, route: Route) -> str:
    if case.trains:
        _check_training(case, route)
    else:
        check(case, compiled(case, route.target), route)
    return "ok"


def time_case(case: Case, route: Route) -> str:
    """Return our time and PyTorch's, in microseconds, and the speed-up."""
    program = compiled(case, route.target)
    ours = [route.on_device(tensor) for tensor in case.args]
    theirs = [tensor.to(route.peer) for tensor in case.args]
    synchronize = getattr(torch, str(route.peer)).synchronize

    def timed(function: Any, args: list[Any], wait: Any) -> float:
        start = time.perf_counter()
        for _ in range(_QUEUE):
            function(*args)
        wait()
        return (time.perf_counter() - start) / _QUEUE * 1e6

    rounds = [
        (timed(program.enqueue, ours, program.wait), timed(case.function, theirs, synchronize))
        for _ in range(_ROUNDS)
    ]
    mine, its = map(statistics.median, zip(*rounds))
    return f"{mine:.0f} {its:.0f} {its / mine:.2f}"


def compiled(case: Case, target: str) -> Program:
    examples, shapes = case.args, None
    if case.is_dynamic:
        examples = tuple(tensor[: len(tensor) // 2] for tensor in case.args)
        shapes = ({0: torch.export.Dim.DYNAMIC},) * len(examples)
    return compile(case.function, examples, target, shapes, deterministic=case.deterministic)


def check(case: Case, program: Program, route: Route) -> None:
    """Call the program on CPU tensors, which are copied, and then on tensors on its device."""
    if not route.on_mps:
        _compare(case, program, [tensor.clone() for tensor in case.args], calls=1)
    _compare(case, program, [route.on_device(tensor) for tensor in case.args], calls=2)


def _check_training(case: Case, route: Route) -> None:
    def step(function: Any, device: str) -> tuple[torch.Tensor, Any]:
        weights, *rest = (tensor.to(device, copy=True) for tensor in case.args)
        loss = function(weights.requires_grad_(), *rest)
        return loss.detach(), torch.autograd.grad(loss, weights)

    torch.compiler.reset()
    options: Any = {"target": route.target.value}
    ours = torch.compile(case.function, backend="torch_mlir_indexing", options=options)
    uses_irees_driver = route.target is Target.METAL and not route.on_mps
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "PyTorch runs")  # That would test nothing of ours.
        found = step(ours, "cpu" if uses_irees_driver else route.peer or "cpu")
    torch.testing.assert_close(_on_cpu(found), step(case.function, "cpu"))


def _compare(case: Case, program: Program, ours: list[Any], calls: int) -> None:
    try:
        results = [program.enqueue(*ours) for _ in range(calls)]
        program.wait()
    except Exception as error:
        if type(error) is not case.raises:
            raise
        torch.testing.assert_close(_on_cpu(ours), list(case.args), rtol=0, atol=0)
        return
    if case.raises:
        raise AssertionError(f"no {case.raises.__name__}")
    places = {x.device.type for x in pytree.tree_leaves((results, ours)) if torch.is_tensor(x)}
    if len(places) > 1:
        raise AssertionError(f"the results and the arguments are on {sorted(places)}")
    theirs = [tensor.clone() for tensor in case.args]
    torch.use_deterministic_algorithms(case.deterministic)
    try:
        expected = [case.function(*theirs) for _ in range(calls)]
    finally:
        torch.use_deterministic_algorithms(False)
    found = _on_cpu((results, ours))
    torch.testing.assert_close(found, (expected, theirs), rtol=0, atol=0, equal_nan=True)


def _on_cpu(values: Any) -> Any:
    return pytree.tree_map_only((torch.Tensor, DeviceTensor), lambda x: x.cpu(), values)
