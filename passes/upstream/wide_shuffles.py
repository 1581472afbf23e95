"""IREE 3.14 cannot shuffle 64 bits on CUDA, yet plans to if a sum's terms are narrower.

So the sum of 4,096 int32 does not compile. Call at the `executable-sources` phase.
"""

from ..ir.bindings import Operation, nested
from ..ir.builder import Builder

_LIMITS = "wgp = <"
_NO_WIDE_LOADS = "max_load_instruction_bits = 4, "


def forbid_wide_shuffles(module: Operation) -> None:
    """Tell such a kernel that the device cannot load a whole term at once.

    IREE's `setReductionConfig` then declines it. Saying that there are no shuffles does nothing.
    """
    builder = Builder(module)
    for variant in list(nested(module, opaque="hal.executable.variant")):
        if variant.name == "hal.executable.variant" and any(map(_is_wide, nested(variant))):
            target = str(variant.attributes["target"]).replace(_LIMITS, _LIMITS + _NO_WIDE_LOADS)
            with module.context:
                variant.attributes["target"] = builder.attribute(target)


def _is_wide(operation: Operation) -> bool:
    return (
        operation.name == "linalg.generic"
        and "reduction" in str(operation.attributes["iterator_types"])
        and any(str(result.type.element_type) in ("i64", "f64") for result in operation.results)
    )
