"""The one list of passes. The opt command, `lower`, `tune` and `compile` all run these."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

from .passes.errors import Declined, Refusal
from .passes.ir.bindings import Operation
from .passes.options import PASS_NAME, Options

TUNER_NAME = "torch-tune-indexing"
CROSSED_READS = "tmi-separate-crossed-reads"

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

    def run(self, root: Operation, options: Options) -> list[Refusal]:
        """Rewrite `root` in place. Gives what had to be left as it was."""
        if self.steps:
            return run_steps(self.steps, root, options)
        module, _, name = self.function.partition(":")
        function = getattr(importlib.import_module(f".{module}", __package__), name)
        try:
            return (function(root, options) if self.options else function(root)) or []
        except Declined as reason:
            return [Refusal(reason.location or root.location, str(reason))]


def run_steps(
    names: tuple[str, ...],
    root: Operation,
    options: Options,
    after: Callable[[str], None] = lambda name: None,
) -> list[Refusal]:
    """Stops after the first step that refuses anything."""
    for name in names:
        if refusals := PASSES[name].run(root, options):
            return refusals
        after(name)
    return []


_TO_TMI = ("torch-functionalize-views", "torch-cancel-masks", "torch-indexing-to-tmi")
PASSES = {
    each.name: each
    for each in (
        NamedPass(
            PASS_NAME,
            "Lower PyTorch's indexing ops to tm_tensor and linalg",
            (*_MEANING, "guards"),
            "passes.lowering:run_pass",
        ),
        NamedPass(
            TUNER_NAME,
            "Lower to IREE's input, with writes in place and kernels of our own",
            (*_MEANING, *_TARGET, "fresh_results"),
            steps=(
                "tmi-prepare-input",
                *_TO_TMI,
                "tmi-raise-portable",
                "tmi-to-iree-input",
                "tmi-share-work",
                "tmi-place-buffers",
                "tmi-make-kernels",
                CROSSED_READS,
            ),
            needs_iree=True,
        ),
        NamedPass(
            "tmi-prepare-input",
            "Inline calls, convert ONNX ops, and drop symbolic shapes",
            function="passes.prepare:prepare_input",
            needs_iree=True,
        ),
        NamedPass(
            _TO_TMI[0],
            "Turn writes through views of mutable tensors into ops on values",
            function="passes.mutable_views:functionalize_views",
        ),
        NamedPass(
            _TO_TMI[1],
            "Turn out[mask] = f(x[mask]) into a select",
            function="passes.cancel_masks:cancel_masks",
        ),
        NamedPass(
            _TO_TMI[2],
            "Rewrite PyTorch's indexing ops as tmi ops",
            _MEANING,
            "passes.patterns.torch_to_tmi:torch_to_tmi",
        ),
        NamedPass(
            "tmi-to-portable",
            "Lower tmi ops to tm_tensor and linalg",
            ("guards",),
            "passes.lowering:lower_tmi",
        ),
        NamedPass(
            "tmi-raise-portable",
            "Raise scatters, and the rest of the portable form, to tmi ops",
            _MEANING,
            "passes.portable.raising:raise_portable",
        ),
        NamedPass(
            "tmi-to-iree-input",
            "Lower everything but the tmi ops to IREE's input",
            (*_MEANING, "target", "fresh_results"),
            "compiler.tuning:convert",
            needs_iree=True,
        ),
        NamedPass(
            "tmi-share-work",
            "Count, sort and check once for all ops, and drop checks that cannot fail",
            function="passes.share_work:share_work",
            needs_iree=True,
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
            "compiler.tuning:generate",
            needs_iree=True,
        ),
        NamedPass(
            CROSSED_READS,
            "Keep IREE from fusing a reduction with an op that reads it in two directions",
            function="passes.upstream.crossed_reads:separate_crossed_reads",
            needs_iree=True,
        ),
    )
}
