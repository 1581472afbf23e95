"""A compiled function for each region: remembered, loaded from a folder, or compiled."""

import hashlib
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim
from torch.fx.traceback import preserve_node_meta

from ..errors import CompileError
from ..program import NamedFunction, load
from ..targets import Target
from ..targets.cpu import SMALL_WORK
from . import layouts
from .region import Region
from .settings import Settings

Outcome = NamedFunction | CompileError

_lock = threading.RLock()
_known: dict[tuple[str | None, str], Outcome] = {}  # By folder and key, so layers share a program.
_read: set[Path] = set()


def functions_for(regions: Sequence[Region], target: Target, settings: Settings) -> list[Outcome]:
    options, folder = (target.value, sorted(settings.compile_options.items())), settings.programs
    keys = [region.key(options) for region in regions]
    with _lock:
        if folder:
            _read_folder(folder)
        missing = {key: region for key, region in zip(keys, regions) if (folder, key) not in _known}
        # One compile serves many regions. On the CPU, a program is for one thread or for all.
        batches: dict[bool, dict[str, Region]] = {}
        for key, region in missing.items():
            batches.setdefault(target is Target.CPU and region.work > SMALL_WORK, {})[key] = region
        for batch in batches.values():
            for key, outcome in _compile(batch, target, settings).items():
                _known[folder, key] = outcome
        return [_known[folder, key] for key in keys]


def _read_folder(folder: str) -> None:
    for path in sorted(set(Path(folder).glob("regions-*.vmfb")) - _read):
        program = load(path)
        _known.update({(folder, name): program[name] for name in program.functions})
        _read.add(path)


def _compile(regions: dict[str, Region], target: Target, settings: Settings) -> dict[str, Outcome]:
    try:
        from ..api.compile_source import compile
    except ModuleNotFoundError as error:
        missing = CompileError(f"no saved program fits, and compiling needs {error.name}")
        return dict.fromkeys(regions, missing)
    outcomes: dict[str, Outcome] = {}
    traces: dict[str, Any] = {}

    def build(names: list[str]) -> None:
        try:
            source = {name: traces[name] for name in names}
            program = compile(source, target=target, **settings.compile_options)
        except CompileError as error:
            if len(names) == 1:
                outcomes[names[0]] = error
            else:
                build(names[: len(names) // 2])
                build(names[len(names) // 2 :])
            return
        outcomes.update({name: program[name] for name in names})
        if settings.programs:
            digest = hashlib.sha256("".join(names).encode()).hexdigest()[:20]
            path = Path(settings.programs, f"regions-{digest}.vmfb")
            path.parent.mkdir(parents=True, exist_ok=True)
            program.save(path)
            _read.add(path)

    with torch.inference_mode(False), torch.no_grad():
        for name, region in regions.items():
            try:
                traces[name] = _trace(region)
            except CompileError as error:
                outcomes[name] = error
        if traces:
            build(list(traces))
    return outcomes


def _trace(region: Region) -> Any:
    from ..frontend.exporting import as_compile_error, export, quietly, tracing_lock

    function = region.function(torch.device("cpu"))

    def run(*inputs: Any) -> Any:
        with preserve_node_meta():  # It keeps the user's lines.
            interpreter = torch.fx.Interpreter(function)
            interpreter.extra_traceback = False
            return interpreter.run(*inputs)

    examples: list[Any] = []
    dynamic: list[Any] = []
    for dtype, sizes in region.parameters():
        example = [*map(layouts.example_of, sizes)]
        dims = {dim: Dim.AUTO for dim, size in enumerate(sizes) if layouts.fixed(size) is None}
        examples.append(torch.empty(example, dtype=dtype, device="cpu") if dtype else example[0])
        dynamic.append((dims if dtype else dims.get(0)) or None)
    with tracing_lock, as_compile_error(), quietly():
        traced = export(run, examples, {}, (tuple(dynamic),) if any(dynamic) else None)
    traced.example_inputs = tuple((dict(enumerate(examples)) | region.views()).values()), {}
    return traced
