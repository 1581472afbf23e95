"""Calls one function of a program: checks and copies the arguments, and assembles the results."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ...manifest import Signature
from ...torch_compat import increment_version
from ..devices.base import Device
from ..executors.base import Executor
from . import arguments, overlap, trees
from .sizes import SizeRules
from .specialization import Specialization, key_of, never

_MAX_SPECIALIZATIONS = 256


class Function:
    def __init__(
        self, signature: Signature, device: Device, executor: Executor, state: Mapping[str, Any]
    ) -> None:
        self._signature, self._device, self._executor = signature, device, executor
        self._state, self._fresh_results = state, executor.manifest.fresh_results
        inputs, outputs = signature.inputs, signature.outputs
        forms = [signature, signature.on_bases()]
        self._entry_points = [
            executor.entry_point(form, [state[name] for name in signature.state])
            for form in (forms if signature.has_bases and device.torch_device else forms[:1])
        ]
        self._sizes = SizeRules(signature)
        self._written = [number for number, spec in enumerate(inputs) if spec.is_written]
        is_flat = all(tree is None for tree in signature.parameters.values())
        self._flat_count = len(inputs) if is_flat and signature.positional == len(inputs) else -1
        self._is_one_result = signature.returns is None and outputs[0].kind == "result"
        self._copies_results = not self._fresh_results or any(o.kind == "state" for o in outputs)
        # A guard covers neither numbers nor offsets, so functions with those check every call.
        is_guardable = all(spec.kind == "tensor" and spec.offset is None for spec in inputs)
        self._may_skip_checks = bool(inputs) and is_guardable and not self._copies_results
        self._specializations: dict[Any, Specialization] = {}
        self._latest: Specialization | None = None

    def call(self, args: Sequence[Any], kwargs: dict[str, Any], wait: bool) -> Any:
        """Queue a call. With `wait`, raise if a check failed, and let the results be used."""
        leaves = args
        if kwargs or len(args) != self._flat_count:
            leaves = arguments.bind(self._signature, args, kwargs)
        if self._written and torch.is_grad_enabled():
            arguments.refuse_gradients(self._signature.inputs, self._written, leaves)
        known = self._latest
        if not (known and known.matches(*leaves)):
            known = self._latest = self._specialize(leaves)
        results = None if known.matches is never else known.run_without_copies(leaves)
        if results is None:
            return self._call_with_copies(known, leaves, wait)
        if self._written and self._device.torch_device:
            increment_version([leaves[number] for number in self._written])
        if wait:
            self._executor.check()
        return results[0] if self._is_one_result else self._assemble(leaves, results, None)

    def _specialize(self, leaves: Sequence[Any]) -> Specialization:
        """Find or make the specialization for these arguments. Raise if they are not valid."""
        key, inputs = key_of(leaves), self._signature.inputs
        known = self._specializations.get(key)
        if known and known.matches(*leaves):
            return known
        for spec, leaf in zip(inputs, leaves):
            arguments.check(spec, leaf)
            arguments.refuse_other_gpu(spec, leaf, self._device.torch_device)
        self._sizes.check(leaves)
        if not known:
            if len(self._specializations) >= _MAX_SPECIALIZATIONS:
                self._specializations.clear()
            known = Specialization(inputs, leaves, self._device, self._entry_points)
            self._specializations[key] = known
        if self._may_skip_checks:
            known.trust(leaves)
        return known

    def _call_with_copies(self, known: Specialization, leaves: Sequence[Any], wait: bool) -> Any:
        device, executor, inputs = self._device, self._executor, self._signature.inputs
        copied = overlap.to_snapshot(inputs, leaves) if self._written else set()
        form, prepared = known.contiguous, list(leaves)
        may_use_bases = not any(inputs[number].base for number in copied)
        if known.bases and may_use_bases and (found := known.bases.of(leaves)):
            form, prepared = known.strided, found
        for number, spec in enumerate(inputs):
            if spec.kind == "tensor" and not device.can_bind(prepared[number]):
                copied.add(number)
        if copied and not executor.shares_stream:
            executor.finish()  # A queued call may still be writing what is about to be copied.
        for number in copied:
            prepared[number] = device.put(leaves[number])
        passed = [value for value, spec in zip(prepared, inputs) if spec.kind != "constant"]
        results = form.launch(passed).run(passed)

        home = self._home(leaves)
        copies_back = home or self._copies_results or not copied.isdisjoint(self._written)
        if copies_back and not executor.shares_stream:
            executor.finish()
        # This comes before the check: as in eager, the writes ahead of a failing op have happened.
        for number in self._written:
            if number in copied:
                self._copy_back(prepared[number], leaves[number])
            elif isinstance(leaves[number], torch.Tensor):
                increment_version([leaves[number]])
        if wait:
            executor.check()
        if home or not self._fresh_results:
            results = [self._copy_out(result, home) for result in results]
        return self._assemble(leaves, results, home)

    def _home(self, leaves: Sequence[Any]) -> torch.device | None:
        """Return the device to copy the results to, or None if they stay where they are."""
        if self._device.target.runs_on_host or any(map(self._device.holds, leaves)):
            return None
        places = (leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor))
        same = self._device.same_hardware
        return next((place for place in places if place.type == same), torch.device("cpu"))

    def _copy_back(self, value: Any, argument: Any) -> None:
        if isinstance(argument, torch.Tensor):
            with torch.inference_mode(argument.is_inference()):
                self._device.read_into(value, argument.detach())
        else:
            argument._device.assign(argument, value.cpu())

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
