"""Keeps IREE 3.14 from planning 64-bit shuffles on CUDA, which it cannot compile.

It plans them for a 64-bit sum of narrower terms, such as that of 4,096 int32.
"""

from ..analysis.functions import outermost
from ..ir import Operation, builder
from ..ir.bindings import nested
from ..ir.linalg import is_generic_reduction

_VARIANT = "hal.executable.variant"
_LIMITS = "wgp = <"
_NO_WIDE_LOADS = "max_load_instruction_bits = 4"


def forbid_wide_shuffles(module: Operation) -> None:
    """Keep IREE from using shuffles in a 64-bit reduction on CUDA.

    The kernel's target is made to say that it cannot load a whole term at once, so IREE's
    `setReductionConfig` declines it. Saying that there are no shuffles does nothing.
    """
    for variant in outermost(module, _VARIANT):
        if any(map(_is_wide, nested(variant))):
            _respell_target(variant, _LIMITS, f"{_LIMITS}{_NO_WIDE_LOADS}, ")


def restore_targets(module: Operation) -> None:
    """Give all CUDA kernels the same target again, since the driver loads those of only one."""
    for variant in outermost(module, _VARIANT):
        _respell_target(variant, f", {_NO_WIDE_LOADS}", "")


def _respell_target(variant: Operation, old: str, new: str) -> None:
    """Edit the target attribute as text, since the bindings cannot take it apart."""
    target = str(variant.attributes["target"]).replace(old, new)
    variant.attributes["target"] = builder.attribute(target)


def _is_wide(operation: Operation) -> bool:
    return is_generic_reduction(operation) and any(
        str(result.type.element_type) in ("i64", "f64") for result in operation.results
    )
