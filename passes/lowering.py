"""The pass `torch-lower-indexing`: from the torch dialect to the portable form."""

from .cancel_masks import cancel_masks
from .dialect.remarks import drop_remarks
from .errors import Refusal
from .ir.bindings import Operation
from .mutable_views import functionalize_views
from .options import Options
from .patterns.torch_to_tmi import torch_to_tmi
from .portable.tmi_to_portable import tmi_to_portable

__all__ = ["Refusal", "lower_tmi", "run_pass"]


def run_pass(root: Operation, options: Options) -> list[Refusal]:
    """Lower every indexing op inside `root`, in place."""
    if refusals := functionalize_views(root):
        return refusals
    cancel_masks(root)
    refusals = torch_to_tmi(root, options)
    lower_tmi(root, options)
    return refusals


def lower_tmi(root: Operation, options: Options) -> None:
    """The pass `tmi-to-portable`."""
    tmi_to_portable(root, guards=options.guards)
    drop_remarks(root)
