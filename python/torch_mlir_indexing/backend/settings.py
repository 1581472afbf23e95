"""The back end's options, and what they mean for one of Dynamo's graphs."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph

from .. import torch_compat
from ..compiler.job import Job
from ..targets import Target
from ..targets.registry import DESCRIPTIONS
from .ops import first_line, warn_once

_OWN_OPTIONS = ("target", "graph", "programs", "inductor", "mode", "constant_weights")
_COMPILE_OPTIONS = ("bounds", "deterministic", "tune", "flags")
_FIRST_FORMAT = f"regions-{'?' * 20}.vmfb"  # Later files have a version in their names.
# With `fallback_random`, a seed gives the random numbers that it gives in eager.
_FOR_INDUCTOR = {"fallback_random": True}
if torch.__version__ < "2.13":  # It views a padded tensor, and may then store it in another layout.
    _FOR_INDUCTOR["comprehensive_padding"] = False
NO_INDUCTOR = "Inductor cannot run, so the ops between our regions are not fused"


@dataclass(frozen=True)
class Settings:
    device: torch.device  # The device of the graph's tensors.
    target: Target | None  # None if we have none for that device.
    shares_memory: bool  # Whether the target works on those tensors directly.
    graph: str | None
    programs: Path | None  # A folder of saved programs.
    is_first_format: bool  # Version 0.1 filled that folder, so the graph is cut as it was then.
    compile_options: dict[str, Any]
    inductor: dict[str, Any] | None  # Inductor's own options, or None if it is not used.
    constant_weights: bool
    has_custom_gradients: bool  # A `Function` or a custom op may add code to the backward graph.

    @classmethod
    def parse(cls, source: Graph, options: Any, mode: str | None = None) -> "Settings":
        given, known = dict(options or {}), [*_OWN_OPTIONS, *_COMPILE_OPTIONS]
        if unknown := sorted(set(given) - set(known)):
            raise ValueError(f"unknown option {unknown[0]!r}: the options are {', '.join(known)}")
        name, graph, programs, inductor, own_mode, promise = map(given.get, _OWN_OPTIONS)
        mode, modes = own_mode or mode or "default", torch_compat.list_mode_options()
        if mode not in modes:
            raise ValueError(f"mode must be one of {', '.join(modes)}, not {mode!r}")
        if not isinstance(inductor, bool | dict | None):
            raise ValueError(f"inductor must be a bool or a dict of its options, not {inductor!r}")
        if graph not in (None, "shared", "whole"):
            raise ValueError(f"graph must be 'shared' or 'whole', not {graph!r}")
        defaults = "error", torch.are_deterministic_algorithms_enabled(), True, ()
        chosen = {key: given.get(key, value) for key, value in zip(_COMPILE_OPTIONS, defaults)}
        Job.asking(name, **chosen)  # It raises for a wrong value.
        chosen["flags"] = tuple(chosen["flags"])

        device = _device_of(source)
        native = [t for t, about in DESCRIPTIONS.items() if about.torch_device_type == device.type]
        target = Target(name) if name else next(iter(native), None)
        shares = not target or target in native
        folder = None if programs is None else Path(os.path.abspath(programs))
        is_old = bool(folder and any(folder.glob(_FIRST_FORMAT)))
        tuning = None
        if inductor is not False and shares and not folder and graph != "whole":
            own = inductor if isinstance(inductor, dict) else {}
            tuning = {**_FOR_INDUCTOR, **modes[mode], **own} if _can_run(device) else None
        spaces = {getattr(node.target, "namespace", "aten") for node in source.nodes}
        rest = bool(promise), spaces != {"aten"}
        return cls(device, target, shares, graph, folder, is_old, chosen, tuning, *rest)


def _device_of(graph: Graph) -> torch.device:
    """Return the graph's main device. One on a GPU may have numbers and indices on the CPU."""
    values = (node.meta.get("example_value") for node in graph.nodes)
    counts = Counter(value.device for value in values if isinstance(value, torch.Tensor))
    return max(counts, key=lambda d: (d.type != "cpu", counts[d]), default=torch.device("cpu"))


def _can_run(device: torch.device) -> bool:
    """Whether Inductor has the tools for this device. If not, warn once."""
    try:
        if device.type == "cuda" and not torch_compat.has_triton():
            raise RuntimeError("Triton is not installed, or does not support this GPU")
        return device.type != "cpu" or bool(torch_compat.get_cpp_compiler())
    except RuntimeError as error:
        warn_once(f"{NO_INDUCTOR}: {first_line(error)}")
        return False
