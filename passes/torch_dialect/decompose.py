"""The pass `torch-decompose-and-repair`: runs torch-mlir's decompositions, and then our repairs.

`layer_norm`, for one, comes apart into sums, which must be ours too.
"""

from ..errors import Refusal
from ..ir.bindings import Operation, run_pipeline
from ..options import Options
from ..patterns.registry import PATTERNS
from ..patterns.torch_to_tmi import apply_patterns
from ..upstream.torch_input import decomposition_steps, hiding_from_folders
from .blockers import naming_blockers


def decompose_and_repair(module: Operation, options: Options) -> list[Refusal]:
    whole = [name.removeprefix("torch.") for name, each in PATTERNS.items() if each.is_repair]
    with naming_blockers(module), hiding_from_folders(module):
        run_pipeline(module, decomposition_steps(module, [n for n in whole if n[-1] != "*"]))
    return apply_patterns(module, options, lambda pattern, name: pattern.is_repair)
