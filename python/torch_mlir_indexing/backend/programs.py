"""Gets a compiled function for each region: from memory, from a folder, or from the compiler."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim
from torch.fx.traceback import preserve_node_meta

from .. import torch_compat
from ..errors import CompileError, LoadError
from ..program import NamedFunction, Program, load
from ..targets import Target
from ..targets.cpu import SMALL_WORK
from . import layouts
from .calls import warn_once
from .region import Region
from .settings import Settings

Outcome = NamedFunction | CompileError

_compiled: dict[str, Outcome] = {}  # By key, so that layers which are alike share a program.
_loaded: dict[tuple[Path, int, int], Program] = {}  # By a file's path, size and time of change.


def functions_for(regions: Sequence[Region], target: Target, settings: Settings) -> list[Outcome]:
    options, folder = (target.value, sorted(settings.compile_options.items())), settings.programs
    keys = [region.key(options) for region in regions]
    with torch_compat.compile_lock:  # Tracing has global state, which Dynamo guards with this lock.
        known = _read_folder(folder) if folder else _compiled
        # One compile serves many regions. On the CPU, a program uses either one thread or all.
        batches: dict[bool, dict[str, Region]] = {}
        for key, region in zip(keys, regions):
            if region.claimed_ops:  # Only the compiler's cache knows all that a pattern depends on.
                _compiled.pop(key, None)
            if isinstance(_compiled.get(key), CompileError):
                known.setdefault(key, _compiled[key])
            if key not in known:
                is_large = target is Target.CPU and region.work > SMALL_WORK
                batches.setdefault(is_large, {})[key] = region
        for batch in batches.values():
            outcomes = _compile(batch, target, settings)
            known.update(outcomes)
            _compiled.update(outcomes)
        return [known[key] for key in keys]


def _read_folder(folder: str) -> dict[str, Outcome]:
    found: dict[str, Outcome] = {}
    for path in sorted(Path(folder).glob("regions-*.vmfb")):
        try:
            stamp = path, path.stat().st_size, path.stat().st_mtime_ns
            program = _loaded[stamp] = _loaded.get(stamp) or load(path)
        except (LoadError, OSError) as error:
            warn_once(f"a saved program is left out, to be compiled again: {error}")
        else:
            found.update({name: program[name] for name in program.functions})
    return found


def _compile(regions: dict[str, Region], target: Target, settings: Settings) -> dict[str, Outcome]:
    try:
        from ..api.compile_source import compile
    except ModuleNotFoundError as error:
        missing = CompileError(f"no saved program fits, and compiling needs {error.name}")
        return dict.fromkeys(regions, missing)
    outcomes: dict[str, Outcome] = {}
    traces: dict[str, Any] = {}

    def build(names: list[str]) -> None:
        """Compile these regions together, and by halves if that fails."""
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
            Path(settings.programs).mkdir(parents=True, exist_ok=True)
            program.save(Path(settings.programs, f"regions-2-{digest}.vmfb"))

    with _outside_the_trace():
        for name, region in regions.items():
            try:
                traces[name] = _trace(region)
            except CompileError as error:
                outcomes[name] = error
        if traces:
            build(list(traces))
    return outcomes


@contextmanager
def _outside_the_trace() -> Iterator[None]:
    """Set aside the state of the trace that we may be called from, which would break an export."""
    with (
        torch_compat.disable_current_modes(),
        torch_compat.tracing(None),
        torch.inference_mode(False),
        torch.no_grad(),
    ):
        yield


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
