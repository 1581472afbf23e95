"""Removes the threads of an IREE 3.14 SPIR-V kernel that repeat another's work.

IREE can size a group along an axis that it then spreads no work over, as in some batched products
and 3-D convolutions. Each thread along that axis adds the same terms to the same sums.
"""

from ..analysis.functions import kernels_in, outermost, symbol_name
from ..ir import Operation, builder
from ..ir.bindings import nested, users

_AXES = {0, 1, 2}
# The ops that hold a group's size, with their attributes for the kernel's name and for that size.
_SIZES = {
    "spirv.ExecutionMode": ("fn", "values"),
    "hal.executable.export": ("sym_name", "workgroup_size"),
}


def drop_duplicate_threads(module: Operation) -> None:
    for variant in outermost(module, "hal.executable.variant"):
        for function in kernels_in(variant, "spirv.func", ours=False):
            if idle := _AXES - _axes_in_use(function):
                _shrink(variant, symbol_name(function), idle)


def _axes_in_use(function: Operation) -> set[int]:
    found = set()
    for operation in nested(function):
        if "Group" in operation.name:  # The threads of a subgroup work together.
            return _AXES
        if operation.name == "spirv.mlir.addressof":
            variable = operation.attributes["variable"].value
            if "LocalInvocationId" in variable:
                parts = [part for load in users(operation.result) for part in users(load.result)]
                if any(part.name != "spirv.CompositeExtract" for part in parts):
                    return _AXES
                found |= {part.attributes["indices"][0].value for part in parts}
            elif any(word in variable for word in ("Invocation", "Subgroup", "WorkgroupSize")):
                return _AXES
    return found


def _shrink(variant: Operation, name: str, idle: set[int]) -> None:
    """Set the group size to 1 along the idle axes, in both the shader and its launch."""
    named = [(op, *_SIZES[op.name]) for op in nested(variant, "spirv.func") if op.name in _SIZES]
    places = [(op, key) for op, symbol, key in named if op.attributes[symbol].value == name]
    assert len(places) == 2, f"the group size of {name} is not where IREE 3.14 has it"
    for operation, key in places:
        sizes = enumerate(operation.attributes[key])
        shrunk = [builder.integer(1, str(n.type)) if axis in idle else n for axis, n in sizes]
        operation.attributes[key] = builder.to_attribute(shrunk)
