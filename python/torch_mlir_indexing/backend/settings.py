"""The back end's options, and what they mean for one graph."""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph

from ..compiler.job import Job
from ..targets import Target
from ..targets.registry import DESCRIPTIONS
from ..torch_compat import list_mode_options

_GRAPHS = ("shared", "whole")
_OWN_OPTIONS = ("target", "graph", "programs", "inductor", "mode", "constant_weights")
_FIRST_FORMAT = f"regions-{'?' * 20}.vmfb"  # Later files have a version in their names.
_COMPILE_OPTIONS: dict[str, Any] = {
    "bounds": "error",
    "deterministic": False,
    "tune": True,
    "flags": (),
}


@dataclass(frozen=True)
class Settings:
    target: Target | None = None
    graph: str | None = None
    programs: str | None = None  # A folder of saved programs.
    compile_options: dict[str, Any] = field(default_factory=dict)
    inductor: dict[str, Any] | None = None  # Inductor's own options; None if it is not to be used.
    trusts_weights: bool = False  # Every change to a parameter moves its version counter.

    @classmethod
    def parse(cls, options: dict[str, Any] | None, mode: str | None = None) -> "Settings":
        given, known = dict(options or {}), [*_OWN_OPTIONS, *_COMPILE_OPTIONS]
        if unknown := sorted(set(given) - set(known)):
            raise ValueError(f"unknown option {unknown[0]!r}: the options are {', '.join(known)}")
        target, graph, programs, inductor, own_mode, promise = (
            given.pop(name, None) for name in _OWN_OPTIONS
        )
        mode, modes = own_mode or mode or "default", list_mode_options()
        if mode not in modes:
            raise ValueError(f"mode must be one of {', '.join(modes)}, not {mode!r}")
        if not isinstance(inductor, bool | dict | None):
            raise ValueError(f"inductor must be a bool or a dict of its options, not {inductor!r}")
        if graph not in (None, *_GRAPHS):
            raise ValueError(f"graph must be 'shared' or 'whole', not {graph!r}")
        given.setdefault("deterministic", torch.are_deterministic_algorithms_enabled())
        chosen = _COMPILE_OPTIONS | given
        Job.asking(target, **chosen)
        chosen["flags"] = tuple(chosen["flags"])
        folder = None if programs is None else os.path.abspath(programs)
        # With `fallback_random`, a seed gives the random numbers that it gives in eager.
        own = inductor if isinstance(inductor, dict) else {}
        tuning = {"fallback_random": True, **modes[mode], **own}
        used = None if inductor is False or folder or graph == "whole" else tuning
        return cls(target and Target(target), graph, folder, chosen, used, bool(promise))


@dataclass(frozen=True)
class Placement:
    """Where a graph runs, and how it is to be cut."""

    device: torch.device  # The device of the graph's tensors.
    target: Target | None  # None if we have none for that device.
    uses_inductor: bool
    has_simple_regions: bool  # It is cut as it was for a `programs` folder of the first format.

    @classmethod
    def of(cls, graph: Graph, settings: Settings, uses_inductor: bool = False) -> "Placement":
        values = (node.meta.get("val", node.meta.get("example_value")) for node in graph.nodes)
        devices = Counter(value.device for value in values if isinstance(value, torch.Tensor))
        # A graph on a GPU may have numbers and indices on the CPU.
        device = max(
            devices, key=lambda d: (d.type != "cpu", devices[d]), default=torch.device("cpu")
        )
        own = (t for t, about in DESCRIPTIONS.items() if about.torch_device_type == device.type)
        is_simple = any(Path(settings.programs).glob(_FIRST_FORMAT)) if settings.programs else False
        return cls(device, settings.target or next(own, None), uses_inductor, is_simple)

    @property
    def shares_memory(self) -> bool:
        return not self.target or DESCRIPTIONS[self.target].torch_device_type == self.device.type
