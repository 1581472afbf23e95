"""The back end's options, and where they put a graph."""

import os
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph

from ..compiler.job import Job
from ..targets import Target
from ..targets.registry import DESCRIPTIONS

_GRAPHS = ("shared", "whole")
# They tune Inductor. Libraries pass them to any back end.
_MODES = (None, "default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_OWN_OPTIONS = ("target", "graph", "programs")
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

    @classmethod
    def parse(cls, options: dict[str, Any] | None, mode: str | None = None) -> "Settings":
        given, known = dict(options or {}), [*_OWN_OPTIONS, *_COMPILE_OPTIONS]
        if unknown := sorted(set(given) - set(known)):
            raise ValueError(f"unknown option {unknown[0]!r}: the options are {', '.join(known)}")
        if mode not in _MODES:
            raise ValueError(f"mode must be one of {', '.join(map(str, _MODES[1:]))}, not {mode!r}")
        target, graph, programs = (given.pop(name, None) for name in _OWN_OPTIONS)
        if graph not in (None, *_GRAPHS):
            raise ValueError(f"graph must be 'shared' or 'whole', not {graph!r}")
        given.setdefault("deterministic", torch.are_deterministic_algorithms_enabled())
        chosen = _COMPILE_OPTIONS | given
        Job.asking(target, **chosen)
        chosen["flags"] = tuple(chosen["flags"])
        folder = None if programs is None else os.path.abspath(programs)
        return cls(target and Target(target), graph, folder, chosen)


@dataclass(frozen=True)
class Placement:
    device: torch.device  # Of the graph's tensors.
    target: Target | None  # None if we have none for that device.

    @classmethod
    def of(cls, graph: Graph, settings: Settings) -> "Placement":
        values = (node.meta.get("val") for node in graph.nodes)
        devices = Counter(value.device for value in values if isinstance(value, torch.Tensor))
        # A graph on a GPU may have numbers and indices on the CPU.
        device = max(
            devices, key=lambda d: (d.type != "cpu", devices[d]), default=torch.device("cpu")
        )
        own = (t for t, about in DESCRIPTIONS.items() if about.torch_device_type == device.type)
        return cls(device, settings.target or next(own, None))

    @property
    def shares_memory(self) -> bool:
        return not self.target or DESCRIPTIONS[self.target].torch_device_type == self.device.type
