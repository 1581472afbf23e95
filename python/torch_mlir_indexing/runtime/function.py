"""One function of a program: from a call's arguments to the runner, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._C import _increment_version

from ..manifest import Signature
from . import arguments, overlap, trees
from .bases import Bases
from .device import Device, Resident
from .runner import Runner
from .shortcut import Shortcut
from .sizes import SizeRules


class Function:
    def __init__(
        self,
        signature: Signature,
        device: Device,
        runner: Runner,
        state: Mapping[str, Resident],
        fresh_results: bool,
    ) -> None:
        self._signature, self._device, self._runner, self._state = signature, device, runner, state
        self._fresh_results = fresh_results
        residents = [state[name] for name in signature.state]
        self._launch = runner.entry_point(signature, residents)
        self._launch_on_bases = None
        if signature.has_bases and device.torch_device:
            self._launch_on_bases = runner.entry_point(signature.on_bases(), residents)
        inputs, outputs = signature.inputs, signature.outputs
        self._sizes = SizeRules(signature) or None
        self._written = [number for number, spec in enumerate(inputs) if spec.is_written]
        is_flat = all(tree is None for tree in signature.parameters.values())
        self._flat_count = len(inputs) if is_flat and signature.positional == len(inputs) else -1
        self._is_one_result = signature.returns is None and outputs[0].kind == "result"
        self._shortcuts = []
        if fresh_results and Shortcut.suits(signature):
            if self._launch_on_bases:
                shortcut = Shortcut(signature, device, on_bases=True)
                self._shortcuts.append((shortcut.prepare, self._launch_on_bases))
            self._shortcuts.append((Shortcut(signature, device).prepare, self._launch))
        self._versioned = self._written if device.torch_device else []

    def call(self, args: Sequence[Any], kwargs: dict[str, Any], wait: bool | None) -> Any:
        """With no `wait`, it waits unless PyTorch's later work comes after ours anyway."""
        if wait is None:
            wait = not self._runner.shares_stream
            self._runner.start_marking()
        leaves = args
        if kwargs or len(args) != self._flat_count:
            leaves = arguments.bind(self._signature, args, kwargs)
        if self._written and torch.is_grad_enabled():
            arguments.refuse_gradients(self._signature.inputs, self._written, leaves)
        for prepare, launch in self._shortcuts:
            if prepared := prepare(leaves):
                results = launch(prepared)
                break
        else:
            return self._prepare_and_call(leaves, wait)
        if self._versioned:
            _increment_version([leaves[number] for number in self._versioned])
        if wait:
            self._runner.finish()
            self._runner.check()
        return results[0] if self._is_one_result else self._assemble(leaves, results, None)

    def _prepare_and_call(self, leaves: Sequence[Any], wait: bool) -> Any:
        device, runner, inputs = self._device, self._runner, self._signature.inputs
        for spec, leaf in zip(inputs, leaves):
            arguments.check(spec, leaf)
            arguments.refuse_other_gpu(spec, leaf, device.torch_device)
        if self._sizes:
            self._sizes.check(leaves)
        tensors = [number for number, spec in enumerate(inputs) if spec.kind == "tensor"]
        staged = {number for number in tensors if not device.is_resident(leaves[number])}
        snapshots = overlap.to_snapshot(inputs, leaves) if self._written else set()
        prepared, launch = list(leaves), self._launch
        if (
            self._launch_on_bases
            and not any(inputs[number].base for number in snapshots)
            and (on_bases := Bases(inputs, leaves, device).of(leaves))
        ):
            prepared, launch = on_bases, self._launch_on_bases
            staged = {number for number in staged if not inputs[number].base}
        staged |= snapshots
        if staged and not runner.shares_stream:
            runner.finish()  # A queued call may still be writing what is about to be copied.
        for number in staged:
            prepared[number] = device.put(leaves[number])
        results = launch([v for v, spec in zip(prepared, inputs) if spec.kind != "constant"])

        home = self._home(leaves)
        copied = [number for number in self._written if number in staged]
        reads_state = any(output.kind == "state" for output in self._signature.outputs)
        copies = copied or reads_state or home or not self._fresh_results
        if wait or (copies and not runner.shares_stream):
            runner.finish()
        # Before the check: as in eager, the writes ahead of a failing op have happened.
        for number in self._written:
            if number in staged:
                self._copy_back(prepared[number], leaves[number])
            elif isinstance(leaves[number], torch.Tensor):
                _increment_version([leaves[number]])
        if wait:
            runner.check()
        if home or not self._fresh_results:
            results = [self._copy_out(result, home) for result in results]
        return self._assemble(leaves, results, home)

    def _home(self, leaves: Sequence[Any]) -> torch.device | None:
        """Where results go, if they do not stay on the device."""
        places = [leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if self._device.target.runs_on_host or any(map(self._device.holds, leaves)):
            return None
        return next((p for p in places if p.type == self._device.torch_kin), torch.device("cpu"))

    def _copy_back(self, resident: Resident, target: Any) -> None:
        if isinstance(target, torch.Tensor):
            with torch.inference_mode(target.is_inference()):
                self._device.read_into(resident, target.detach())
        else:
            target._device.assign(target, self._device.get(resident))

    def _copy_out(self, value: Any, home: torch.device | None) -> Any:
        if isinstance(value, int | float):
            return value
        if home is None:
            return self._device.put(value)
        copy = torch.empty(value.shape, dtype=value.dtype, device=home)
        self._device.read_into(value, copy)
        return copy

    def _assemble(
        self, leaves: Sequence[Any], results: Sequence[Any], home: torch.device | None
    ) -> Any:
        values = []
        for output in self._signature.outputs:
            if output.kind == "result":
                values.append(results[output.value])
            elif output.kind in ("input", "contiguous"):
                leaf = leaves[output.value]
                may_copy = output.kind == "contiguous" and isinstance(leaf, torch.Tensor)
                values.append(leaf.contiguous() if may_copy else leaf)
            elif output.kind == "state":
                values.append(self._copy_out(self._state[output.value], home))
            else:
                values.append(output.value)
        returns = self._signature.returns
        return values[0] if returns is None else trees.unflatten(returns, iter(values))
