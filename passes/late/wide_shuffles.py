"""IREE 3.14 cannot shuffle 64 bits on CUDA, yet plans to if a sum's terms are narrower.

So the sum of 4,096 int32 does not compile. Call at the `executable-sources` phase.
"""

from ..ir.bindings import Operation, nested, outermost
from ..ir.builder import Builder
from ..ir.linalg import is_generic_reduction

_VARIANT = "hal.executable.variant"
_LIMITS = "wgp = <"
_NO_WIDE_LOADS = "max_load_instruction_bits = 4"


def forbid_wide_shuffles(module: Operation) -> None:
    """Tell such a kernel that the device cannot load a whole term at once.

    IREE's `setReductionConfig` then declines it. Saying that there are no shuffles does nothing.
    """
    for variant in outermost(module, _VARIANT):
        if any(map(_is_wide, nested(variant))):
            _respell_target(variant, _LIMITS, f"{_LIMITS}{_NO_WIDE_LOADS}, ")


def restore_targets(module: Operation) -> None:
    """Call at `executable-targets`. Kernels for two targets are linked as two variants of one
    executable, of which the driver loads only the first.
    """
    for variant in outermost(module, _VARIANT):
        _respell_target(variant, f", {_NO_WIDE_LOADS}", "")


def _respell_target(variant: Operation, old: str, new: str) -> None:
    """The bindings cannot take this attribute apart."""
    with variant.context:
        target = str(variant.attributes["target"]).replace(old, new)
        variant.attributes["target"] = Builder(variant).attribute(target)


def _is_wide(operation: Operation) -> bool:
    return is_generic_reduction(operation) and any(
        str(result.type.element_type) in ("i64", "f64") for result in operation.results
    )
