"""The registry of passes and pipelines. The commands and the Python functions all run these."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from .passes.errors import Declined, Refusal, Refused
from .passes.ir.bindings import Operation, bindings, pass_manager
from .passes.options import PASS_NAME, Options

TUNER_NAME = "torch-tune-indexing"
CROSSED_READS = "tmi-separate-crossed-reads"
# Those of IREE's phases that a compile can stop after, in order, named as in `--compile-to`.
IREE_PHASES = ("input", "flow", "stream", "executable-sources", "executable-targets", "hal", "vm")

_MEANING = ("bounds", "deterministic")
_TARGET = ("target", "index_bits", "for_driver")


@dataclass(frozen=True)
class NamedPass:
    name: str
    summary: str
    options: tuple[str, ...] = ()  # The fields of `Options` that it reads.
    function: str = ""  # As `module:name`. It is imported when the pass runs.
    steps: tuple[str, ...] = ()  # Instead of a function: the passes that it consists of.
    needs_iree: bool = False  # It runs on a whole module, of IREE's bindings.
    phase: str = ""  # A late pass takes the IR that IREE has after this phase.
    runs_after_refusal: bool = False

    def run(self, root: Operation, options: Options) -> list[Refusal]:
        """Rewrite `root` in place, and return the ops that had to be left as they were."""
        return run_steps([self.name], root, options)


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
    """Run passes on MLIR's pass manager. `after` is called with each one that succeeds.

    A pass that refuses an op fails. Then only those that have `runs_after_refusal` still run.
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
    rest = [name for name in waiting if PASSES[name].runs_after_refusal]
    return refusals + (run_steps(rest, root, options, managers=managers) if rest else [])


def _call(named: NamedPass, root: Operation, options: Options) -> list[Refusal]:
    module, _, name = named.function.partition(":")
    function = getattr(importlib.import_module(f".{module}", __package__), name)
    try:
        return (function(root, options) if named.options else function(root)) or []
    except Declined as reason:
        return [Refusal(reason.location or root.location, str(reason))]
    except Refused as refused:
        return refused.refusals


_TO_TMI = ("torch-functionalize-views", "torch-cancel-masks", "torch-indexing-to-tmi")
_PIPELINES = (
    NamedPass(
        PASS_NAME,
        "Lower PyTorch's indexing ops to tm_tensor and linalg",
        (*_MEANING, "guards", "ops"),
        steps=(*_TO_TMI, "tmi-to-portable"),
    ),
    NamedPass(
        TUNER_NAME,
        "Lower to what iree-compile takes, with writes in place and kernels of our own",
        (*_MEANING, *_TARGET, "fresh_results", "late_passes"),
        steps=(
            "tmi-prepare-input",
            *_TO_TMI,
            "tmi-raise-portable",
            "torch-decompose-and-repair",
            "tmi-to-iree-input",
            "tmi-share-work",
            "tmi-split-reductions",
            "tmi-join-accumulations",
            "tmi-place-buffers",
            "tmi-make-kernels",
            CROSSED_READS,
            "tmi-run-late-passes",
        ),
        needs_iree=True,
    ),
)

_SPIRV = (
    "tmi-drop-barriers",
    "tmi-allocate-on-host",
    "tmi-fuse-casts",
    "tmi-bfloat16-as-integers",
    "tmi-finish-spirv",
    "tmi-drop-threads",
    "tmi-add-barriers",
)
_METAL = (
    *_SPIRV,
    "tmi-decide-on-bits",
    "tmi-keep-argument-slots",
    "tmi-check-shaders",
    "tmi-guard-empty-dispatches",
    "tmi-use-pool",
)
# The late passes of each target. IREE's phases run between them, up to the one that each needs.
LATE_PIPELINES = {
    "cpu": (
        "tmi-drop-barriers",
        "tmi-pool-large-results",
    ),
    "cuda": (
        "tmi-drop-barriers",
        "tmi-forbid-wide-shuffles",
        "tmi-restore-targets",
        "tmi-record-launches",
        "tmi-guard-empty-dispatches",
    ),
    "vulkan": (
        *_SPIRV,
        "tmi-declare-writable",
        "tmi-note-features",
        "tmi-guard-empty-dispatches",
        "tmi-note-queue-order",
        "tmi-wait-where-needed",
        "tmi-use-pool",
    ),
    "metal": _METAL,
    "metal-emulated": (*_METAL, "tmi-emulate-metal"),
}

_STEPS = (
    NamedPass(
        "tmi-prepare-input",
        "Inline calls, convert ONNX ops, and drop symbolic shapes",
        _MEANING,
        "passes.torch_dialect.prepare:prepare_input",
        needs_iree=True,
    ),
    NamedPass(
        "torch-functionalize-views",
        "Turn writes through views of mutable tensors into ops on values",
        function="passes.torch_dialect.mutable_views:functionalize_views",
    ),
    NamedPass(
        "torch-cancel-masks",
        "Turn out[mask] = f(x[mask]) into a select",
        ("ops",),
        "passes.torch_dialect.cancel_masks:cancel_masks",
    ),
    NamedPass(
        "torch-indexing-to-tmi",
        "Run the patterns, which rewrite PyTorch's ops as tmi ops",
        (*_MEANING, "ops"),
        "passes.patterns.torch_to_tmi:torch_to_tmi",
    ),
    NamedPass(
        "tmi-to-portable",
        "Lower tmi ops to tm_tensor and linalg",
        ("guards",),
        "passes.portable.tmi_to_portable:lower_tmi",
        runs_after_refusal=True,  # The caller keeps the module, and no other tool knows our ops.
    ),
    NamedPass(
        "tmi-raise-portable",
        "Raise scatters, and the rest of the portable form, to tmi ops",
        _MEANING,
        "passes.portable.raising:raise_portable",
    ),
    NamedPass(
        "torch-decompose-and-repair",
        "Run torch-mlir's decompositions, and our patterns on the sums and the like that they make",
        _MEANING,
        "passes.torch_dialect.decompose:decompose_and_repair",
        needs_iree=True,
    ),
    NamedPass(
        "tmi-to-iree-input",
        "Lower everything but the tmi ops to IREE's input",
        (*_MEANING, "target", "fresh_results"),
        "compiler.tuner_steps:convert",
        needs_iree=True,
    ),
    NamedPass(
        "tmi-share-work",
        "Count, sort and check once for all ops, and drop checks that cannot fail",
        function="passes.optimize.share_work:share_work",
        needs_iree=True,
    ),
    NamedPass(
        "tmi-split-reductions",
        "Reduce few long rows in parts, and then the parts",
        function="passes.optimize.split_reductions:split_reductions",
    ),
    NamedPass(
        "tmi-join-accumulations",
        "Make one scatter of like accumulations into one target",
        ("target",),
        "passes.optimize.join_accumulations:join_accumulations",
    ),
    NamedPass(
        "tmi-place-buffers",
        "Decide which buffer each write goes to",
        function="passes.bufferize.place_buffers:place_buffers",
        needs_iree=True,
    ),
    NamedPass(
        "tmi-make-kernels",
        "Turn tmi ops into kernels for a target",
        _TARGET,
        "compiler.tuner_steps:generate",
        needs_iree=True,
    ),
    NamedPass(
        CROSSED_READS,
        "Keep IREE from fusing a product with an op that reads it in two directions",
        function="passes.upstream.crossed_reads:separate_crossed_reads",
        needs_iree=True,
    ),
    NamedPass(
        "tmi-run-late-passes",
        "For Metal and Vulkan, run IREE's phases up to hal, with the late passes between them",
        ("target", "for_driver", "late_passes"),
        "compiler.tuner_steps:run_late_passes",
        needs_iree=True,
    ),
)

# By the phase that they follow: the name, the function and the summary of each late pass.
_LATE = {
    "flow": [
        (
            "tmi-drop-barriers",
            "passes.upstream.barriers:drop_barriers",
            "Remove the barriers that kept IREE from fusing or hoisting",
        ),
    ],
    "stream": [
        (
            "tmi-allocate-on-host",
            "passes.late.allocations:allocate_on_host",
            "Allocate on the host, and not on the queue",
        ),
    ],
    "executable-sources": [
        (
            "tmi-fuse-casts",
            "passes.late.spirv_products:fuse_casts",
            "Fuse a widening cast into the product that reads it",
        ),
        (
            "tmi-bfloat16-as-integers",
            "passes.late.spirv_products:pass_bfloat16_as_integers",
            "Have products load and store bfloat16 as integers",
        ),
        (
            "tmi-forbid-wide-shuffles",
            "passes.late.wide_shuffles:forbid_wide_shuffles",
            "Keep IREE from planning 64-bit shuffles on CUDA",
        ),
    ],
    "executable-targets": [
        (
            "tmi-restore-targets",
            "passes.late.wide_shuffles:restore_targets",
            "Undo tmi-forbid-wide-shuffles, so that the kernels link as one",
        ),
        (
            "tmi-finish-spirv",
            "passes.late.spirv_kernels:finish_kernels",
            "Take the fences off atomics, and divide offsets by shifting",
        ),
        (
            "tmi-drop-threads",
            "passes.late.duplicate_threads:drop_duplicate_threads",
            "Remove the threads of IREE's kernels that repeat another's work",
        ),
        (
            "tmi-add-barriers",
            "passes.late.missing_barriers:add_missing_barriers",
            "Add the barriers that IREE's kernels lack",
        ),
        (
            "tmi-decide-on-bits",
            "passes.late.fast_math:decide_on_bits",
            "Compare and select floats as integers, safe from fast math",
        ),
        (
            "tmi-keep-argument-slots",
            "passes.late.argument_slots:keep_argument_slots",
            "Give each Metal shader an argument slot for every binding of its dispatch",
        ),
        (
            "tmi-declare-writable",
            "passes.late.vulkan_queue:declare_buffers_writable",
            "Remove the NonWritable mark from buffers",
        ),
        (
            "tmi-note-features",
            "passes.late.vulkan_queue:note_features",
            "Note the optional Vulkan features that the shaders use",
        ),
    ],
    "hal": [
        (
            "tmi-pool-large-results",
            "passes.late.allocations:pool_large_results",
            "Take large buffers from the caching allocator",
        ),
        (
            "tmi-record-launches",
            "compiler.late_passes:record_cuda_launches",
            "Record the CUDA launches, to replay them on PyTorch's stream",
        ),
        (
            "tmi-check-shaders",
            "compiler.late_passes:check_shaders",
            "Hold the shaders against Metal's limits, and record their launches",
        ),
        (
            "tmi-guard-empty-dispatches",
            "passes.late.empty_dispatches:guard_empty_tensors",
            "Skip empty launches, and give empty bindings a length",
        ),
        (
            "tmi-note-queue-order",
            "passes.late.vulkan_queue:note_queue_order",
            "Note whether the device keeps calls in order with no fence",
        ),
        (
            "tmi-wait-where-needed",
            "passes.late.vulkan_queue:wait_where_needed",
            "Wait after staged transfers, and in branches and loops",
        ),
        (
            "tmi-use-pool",
            "passes.late.allocations:use_runtime_pool",
            "Take buffers and fences from the runtime's pool, if it is there",
        ),
        (
            "tmi-emulate-metal",
            "compiler.late_passes:emulate_metal",
            "Build the Metal shaders for the CPU",
        ),
    ],
}

PASSES = {each.name: each for each in (*_PIPELINES, *_STEPS)} | {
    name: NamedPass(name, summary, function=function, needs_iree=True, phase=phase)
    for phase, passes in _LATE.items()
    for name, function, summary in passes
}
