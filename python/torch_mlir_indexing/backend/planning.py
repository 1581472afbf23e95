"""Decides who runs each op of a graph, and compiles our share."""

import functools
import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim
from torch.fx import Graph, GraphModule, Node
from torch.fx.traceback import preserve_node_meta

from .. import torch_compat
from ..errors import CompileError, LoadError
from ..fx_nodes import packet, tensors_of
from ..program import NamedFunction, Program, load
from ..targets import Target
from ..targets.cpu import SMALL_WORK
from . import layouts, ops
from .partition import Partitioner, whole
from .region import Region
from .rewrites import canonicalize, repeat_writes_on_host
from .schedule import InPlaceWrites, Step, schedule
from .settings import Settings

Outcome = NamedFunction | CompileError
_compiled: dict[str, Outcome] = {}  # By key, so that layers which are alike share a program.


@dataclass
class Split:
    """A graph, split between our regions and PyTorch."""

    graph: Graph
    settings: Settings
    is_whole: bool
    steps: list[Step]
    writes: InPlaceWrites | None  # None if the device writes to mirrors of the inputs.
    refused: dict[Node, str]  # The indexing ops that PyTorch runs, and why.
    functions: dict[Region, NamedFunction] = field(default_factory=dict)  # PyTorch runs any others.

    @property
    def programs(self) -> list[Program]:
        return list(dict.fromkeys(function.program for function in self.functions.values()))


def plan(module: GraphModule, settings: Settings) -> Split:
    """Make one region of the whole graph, or share the graph with PyTorch."""
    if settings.graph == "whole" or not (settings.graph or settings.shares_memory):
        try:
            return _plan_whole(canonicalize(module, settings), settings)
        except CompileError as error:
            if settings.graph == "whole":
                raise
            shared = f"the graph is shared with PyTorch, with copies to {settings.target}"
            ops.warn_once(f"{shared}: {ops.first_line(error)}")
    return _plan_shared(canonicalize(module, settings), settings)


def _plan_whole(graph: Graph, settings: Settings) -> Split:
    finals = {} if settings.shares_memory else repeat_writes_on_host(graph)
    regions = [Region(group, finals) for group in whole(graph)]
    steps = schedule(graph, regions)
    writes = None if finals else InPlaceWrites(steps, settings)
    found = Split(graph, settings, True, steps, writes, {})
    for region, outcome in functions_for(regions, settings).items():
        if isinstance(outcome, CompileError):
            raise outcome
        found.functions[region] = outcome
    return found


def _plan_shared(graph: Graph, settings: Settings) -> Split:
    """A region that does not compile is cut into its ops. An op that does not goes to PyTorch."""
    refused, alone = dict[Node, str](), set[Node]()
    while True:
        regions = [*map(Region, Partitioner(graph, settings, refused, alone).groups())]
        steps = schedule(graph, regions)
        found = Split(graph, settings, False, steps, InPlaceWrites(steps, settings), refused)
        regions = [region for region in regions if region.members[0] not in refused]
        for region, outcome in functions_for(regions, settings).items():
            if not isinstance(outcome, CompileError):
                found.functions[region] = outcome
            elif len(region.ops) > 1:
                alone.update(region.members)
            else:
                refused[region.ops[0]] = ops.first_line(outcome)
        if len(found.functions) == len(regions):
            return found


def functions_for(regions: list[Region], settings: Settings) -> dict[Region, Outcome]:
    """Find each region's function in memory or in the folder, and compile the missing ones."""
    if not (target := settings.target):
        return dict.fromkeys(regions, CompileError(f"there is no target for {settings.device}"))
    options = target.value, sorted(settings.compile_options.items())
    keys = {region: region.key(options) for region in regions}
    with torch_compat.compile_lock:  # Tracing has global state, which Dynamo guards with this lock.
        known = _read_folder(settings.programs) if settings.programs else _compiled
        batches: dict[bool, dict[str, Region]] = {}
        for region, key in keys.items():
            if region.claimed_ops:  # Only the compiler's cache knows all that a pattern depends on.
                _compiled.pop(key, None)
            if key not in known:  # On the CPU, a program uses either one thread or all.
                batches.setdefault(target is Target.CPU and _is_large(region), {})[key] = region
        for batch in batches.values():
            known.update(_compile(batch, settings))
        return {region: known[key] for region, key in keys.items()}


def _is_large(region: Region) -> bool:
    """Whether any one kernel may visit enough elements to be worth more threads."""
    visited: list[Node] = region.returned
    for node in region.members:
        old = ops.updated_operand(node)
        reads_all = old or packet(node) in ops.REDUCTIONS
        visited += [n for n in node.all_input_nodes if n is not old] if reads_all else [node]
    counts = [layouts.fixed(x.numel()) for x in tensors_of(*visited)]
    return any(count is None or count > SMALL_WORK for count in counts)


def _read_folder(folder: Path) -> dict[str, Outcome]:
    found: dict[str, Outcome] = {k: x for k, x in _compiled.items() if isinstance(x, CompileError)}
    for path in sorted(folder.glob("regions-*.vmfb")):
        try:
            program = _load(path, path.stat().st_size, path.stat().st_mtime_ns)
            found.update({name: program[name] for name in program.functions})
        except (LoadError, OSError) as error:
            ops.warn_once(f"a saved program is left out, to be compiled again: {error}")
    return found


@functools.cache
def _load(path: Path, *version: int) -> Program:
    return load(path)


def _compile(regions: dict[str, Region], settings: Settings) -> dict[str, Outcome]:
    """Compile these regions into one program, or by halves if that fails."""
    # We may be called from inside a trace, whose state would break an export.
    with (
        torch_compat.disable_current_modes(),
        torch_compat.tracing(None),
        torch.inference_mode(False),
        torch.no_grad(),
    ):
        try:
            from ..api.compile_source import compile

            traces = {name: _trace(region) for name, region in regions.items()}
            program = compile(traces, target=settings.target, **settings.compile_options)
        except ModuleNotFoundError as error:
            missing = CompileError(f"no saved program fits, and compiling needs {error.name}")
            return dict.fromkeys(regions, missing)
        except CompileError as error:
            if len(regions) == 1:
                return {name: _compiled.setdefault(name, error) for name in regions}
            first, second = (dict([*regions.items()][start::2]) for start in (0, 1))
            return _compile(first, settings) | _compile(second, settings)
    if settings.programs:
        digest = hashlib.sha256("".join(regions).encode()).hexdigest()[:20]
        settings.programs.mkdir(parents=True, exist_ok=True)
        program.save(settings.programs / f"regions-2-{digest}.vmfb")
    return {name: program[name] for name in regions}


def _trace(region: Region) -> Any:
    from ..frontend.exporting import as_compile_error, export, quietly, tracing_lock

    interpreter = torch.fx.Interpreter(region.function(torch.device("cpu")))
    interpreter.extra_traceback = False

    def run(*inputs: Any) -> Any:
        with preserve_node_meta():  # It keeps the user's lines.
            return interpreter.run(*inputs)

    examples, dynamic = list[Any](), list[Any]()
    for dtype, sizes in region.parameters():
        example = [*map(layouts.example_of, sizes)]
        dims = {dim: Dim.AUTO for dim, size in enumerate(sizes) if layouts.fixed(size) is None}
        examples.append(torch.empty(example, dtype=dtype, device="cpu") if dtype else example[0])
        dynamic.append((dims if dtype else dims.get(0)) or None)
    with tracing_lock, as_compile_error(), quietly():
        traced = export(run, examples, {}, (tuple(dynamic),) if any(dynamic) else None)
    traced.example_inputs = tuple((dict(enumerate(examples)) | region.views()).values()), {}
    return traced
