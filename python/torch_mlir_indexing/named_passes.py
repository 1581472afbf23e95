"""The registry of passes and pipelines. The commands and the Python functions all run these."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from .passes.errors import Declined, Refusal, Refused
from .passes.ir.bindings import Operation, bindings, pass_manager
from .passes.ir.builder import working_on
from .passes.options import PASS_NAME, Options

TUNER_NAME = "torch-tune-indexing"
CROSSED_READS = "tmi-separate-crossed-reads"
# Those of IREE's phases that a compile can stop after, in order, named as in `--compile-to`.
IREE_PHASES = ("input", "flow", "stream", "executable-sources", "executable-targets", "hal", "vm")
# This runs even after a refusal: the caller keeps the module, and no other tool knows our ops.
_TO_PORTABLE = "tmi-to-portable"


@dataclass(frozen=True)
class NamedPass:
    name: str
    place: str = ""  # Its function, as `module:name` relative to `passes/`. It is imported on use.
    options: tuple[str, ...] = ()  # The fields of `Options` that it reads.
    steps: tuple[str, ...] = ()  # A pipeline has these passes instead of a function.
    summary: str = ""  # Only a pipeline needs one. Other passes have their docstrings.
    phase: str = ""  # A late pass takes the IR that IREE has after this phase.
    targets: tuple[str, ...] = ()  # A late pass runs for these.

    def function(self) -> Any:
        module, _, name = self.place.partition(":")
        return getattr(importlib.import_module(f".{module}", f"{__package__}.passes"), name)


# It is given a pass's name, and then the op and the `ExternalPass` that MLIR passes.
PassBody = Callable[[str, Operation, Any], None]


def _one_manager(root: Operation, names: Sequence[str], body: PassBody) -> Iterator[Any]:
    manager = pass_manager(root)
    for name in names:
        manager.add(partial(body, name), name, name)
    yield manager


def run_steps(
    names: Sequence[str],
    root: Operation,
    options: Options,
    after: Callable[[str], None] = lambda name: None,
    managers: Callable[[Operation, Sequence[str], PassBody], Iterator[Any]] = _one_manager,
) -> list[Refusal]:
    """Run passes on MLIR's pass manager, until one refuses ops, and return its refusals.

    `after` is called with each pass that succeeds.
    """
    refusals: list[Refusal] = []
    raised: list[BaseException] = []
    waiting = list(names)

    def body(name: str, _: Operation, running: Any) -> None:
        waiting.remove(name)
        try:
            if steps := PASSES[name].steps:
                refusals.extend(run_steps(steps, root, options, managers=managers))
            else:
                refusals.extend(_call(PASSES[name], root, options))
            if not refusals:
                after(name)
        except BaseException as error:  # It must not unwind through MLIR's C++ frames.
            raised.append(error)
        if refusals or raised:
            running.signal_pass_failure()

    try:
        for manager in managers(root, names, body):
            manager.run(root)
    except bindings(root).MLIRError:
        if not (refusals or raised):
            raise
    if raised:
        raise raised.pop()
    if _TO_PORTABLE in waiting:
        refusals += run_steps([_TO_PORTABLE], root, options, managers=managers)
    return refusals


def _call(named: NamedPass, root: Operation, options: Options) -> list[Refusal]:
    function = named.function()
    try:
        with working_on(root):
            return (function(root, options) if named.options else function(root)) or []
    except Declined as reason:
        return [Refusal(reason.location or root.location, str(reason))]
    except Refused as refused:
        return refused.refusals


_MEANING = ("bounds", "deterministic")
_TARGET = ("target", "index_bits", "for_driver")

_TO_TMI = (
    NamedPass("torch-functionalize-views", "torch_dialect.mutable_views:functionalize_views"),
    NamedPass("torch-cancel-masks", "torch_dialect.cancel_masks:cancel_masks", ("ops",)),
    NamedPass("torch-indexing-to-tmi", "patterns.torch_to_tmi:torch_to_tmi", (*_MEANING, "ops")),
)
_LOWERING = (*_TO_TMI, NamedPass(_TO_PORTABLE, "portable.tmi_to_portable:lower_tmi", ("guards",)))
_TUNING = (
    NamedPass("tmi-prepare-input", "torch_dialect.prepare:prepare_input", _MEANING),
    *_TO_TMI,
    NamedPass("tmi-raise-portable", "portable.raising:raise_portable", _MEANING),
    NamedPass("torch-decompose-and-repair", "torch_dialect.prepare:decompose_and_repair", _MEANING),
    NamedPass(
        "tmi-to-iree-input",
        ".compiler.target_passes:convert",
        (*_MEANING, "target", "fresh_results"),
    ),
    NamedPass("tmi-share-work", "optimize.share_work:share_work"),
    NamedPass("tmi-split-reductions", "optimize.split_reductions:split_reductions"),
    NamedPass(
        "tmi-join-accumulations", "optimize.join_accumulations:join_accumulations", ("target",)
    ),
    NamedPass("tmi-place-buffers", "bufferize.placement:place_buffers"),
    NamedPass("tmi-make-kernels", ".compiler.target_passes:generate", _TARGET),
    NamedPass(CROSSED_READS, "upstream.crossed_reads:separate_crossed_reads"),
    NamedPass(
        "tmi-run-late-passes",
        ".compiler.target_passes:run_late_passes",
        ("target", "for_driver", "late_passes"),
    ),
)
_LOWER = NamedPass(
    PASS_NAME,
    options=(*_MEANING, "guards", "ops"),
    steps=tuple(each.name for each in _LOWERING),
    summary="Lower PyTorch's indexing ops to tm_tensor and linalg",
)
_TUNE = NamedPass(
    TUNER_NAME,
    options=(*_MEANING, *_TARGET, "fresh_results", "late_passes"),
    steps=tuple(each.name for each in _TUNING),
    summary="Lower to what iree-compile takes, with writes in place and kernels of our own",
)

_CPU, _CUDA, _VULKAN, _EMULATED = ("cpu",), ("cuda",), ("vulkan",), ("metal-emulated",)
_METAL = ("metal", *_EMULATED)
_SPIRV = _VULKAN + _METAL
_GPUS = _CUDA + _SPIRV
# By the phase that they follow, and in order: each late pass, its function and its targets.
_LATE: dict[str, list[tuple[str, str, tuple[str, ...]]]] = {
    "flow": [("tmi-drop-barriers", "upstream.barriers:drop_barriers", _CPU + _GPUS)],
    "stream": [("tmi-allocate-on-host", "late.allocations:allocate_on_host", _SPIRV)],
    "executable-sources": [
        ("tmi-fuse-casts", "late.spirv_products:fuse_casts", _SPIRV),
        ("tmi-bfloat16-as-integers", "late.spirv_products:pass_bfloat16_as_integers", _SPIRV),
        ("tmi-forbid-wide-shuffles", "late.wide_shuffles:forbid_wide_shuffles", _CUDA),
    ],
    "executable-targets": [
        ("tmi-restore-targets", "late.wide_shuffles:restore_targets", _CUDA),
        ("tmi-finish-spirv", "late.spirv_kernels:finish_kernels", _SPIRV),
        ("tmi-drop-threads", "late.duplicate_threads:drop_duplicate_threads", _SPIRV),
        ("tmi-add-barriers", "late.missing_barriers:add_missing_barriers", _SPIRV),
        ("tmi-decide-on-bits", "late.fast_math:decide_on_bits", _METAL),
        ("tmi-keep-argument-slots", "late.argument_slots:keep_argument_slots", _METAL),
        ("tmi-declare-writable", "late.vulkan_queue:declare_buffers_writable", _VULKAN),
        ("tmi-note-features", "late.vulkan_queue:note_features", _VULKAN),
    ],
    "hal": [
        ("tmi-pool-large-results", "late.allocations:pool_large_results", _CPU),
        ("tmi-record-launches", ".compiler.recorder:record_cuda_launches", _CUDA),
        ("tmi-check-shaders", ".compiler.target_passes:check_shaders", _METAL),
        ("tmi-guard-empty-dispatches", "late.empty_dispatches:guard_empty_tensors", _GPUS),
        ("tmi-note-queue-order", "late.vulkan_queue:note_queue_order", _VULKAN),
        ("tmi-wait-where-needed", "late.vulkan_queue:wait_where_needed", _VULKAN),
        ("tmi-use-pool", "late.allocations:use_runtime_pool", _SPIRV),
        ("tmi-emulate-metal", ".metal.emulator:retarget", _EMULATED),
    ],
}
LATE_PASSES = [
    NamedPass(name, place, phase=phase, targets=targets)
    for phase, rows in _LATE.items()
    for name, place, targets in rows
]

PASSES = {each.name: each for each in (_LOWER, _TUNE, *_LOWERING, *_TUNING, *LATE_PASSES)}
# These run on any op, of either wheel's bindings. The others need a whole module of IREE's.
ON_ANY_OP = {PASS_NAME, *_LOWER.steps}
ON_ANY_OP |= {"tmi-raise-portable", "tmi-split-reductions", "tmi-join-accumulations"}
