"""Finds where a tensor comes from, which decides how plain IREE treats the portable form."""

from ..ir.bindings import Operation, Value, body, made_by, operations, producer
from ..ir.mutation import READ
from ..ir.torch_values import TorchType, constant_of

CROSSINGS = ("torch_c.to_builtin_tensor", "torch_c.from_builtin_tensor")
FRESH = ("tm_tensor.scatter", "linalg.fill")

_UNIFORM = (
    "linalg.fill",
    *(
        f"torch.aten.{form}"
        for name in ("zeros", "ones", "full", "empty")
        for form in (name, f"{name}_like", f"new_{name}")
    ),
)
_SELECT, _SLICE = "torch.aten.select.int", "torch.aten.slice.Tensor"
_PARTS = (
    *(_SELECT, _SLICE, "torch.aten.narrow", "tensor.extract_slice"),
    *("torch.prim.ListUnpack", "torch.aten.__getitem__.t"),
)
_RESHAPES = (
    *(f"tensor.{name}" for name in ("cast", "expand_shape", "collapse_shape")),
    *(f"torch.aten.{name}" for name in ("view", "reshape", "_unsafe_view", "flatten.using_ints")),
    *(f"torch.aten.{name}" for name in ("unsqueeze", "squeeze", "squeeze.dim", "expand")),
    *(f"torch.aten.{name}" for name in ("permute", "transpose.int", "t")),
    "torch.prims.squeeze",
)
_WEIGHTS = ("torch.vtensor.literal", "util.global.load")
_MAX_DEPTH = 6


def unconverted(value: Value) -> Value:
    while crossing := made_by(value, *CROSSINGS, "tensor.bitcast"):
        value = crossing.operands[0]
    return value


def is_argument(value: Value) -> bool:
    """Return whether this is an argument of the function, at most reshaped."""
    operation = producer(_unshaped(value))
    return operation is None or operation.name == READ


def is_stored(value: Value) -> bool:
    """Return whether this is an argument, a weight or a part of one, and so not computed."""
    while part := made_by(value := _unshaped(value), *_PARTS):
        value = part.operands[0]
    return is_argument(value) or made_by(value, *_WEIGHTS) is not None


def viewed_tensor(value: Value) -> Value:
    """Return the tensor whose memory IREE uses for this one. It makes no copy for a `clone`."""
    while view := made_by(value := _unshaped(value), *_PARTS, "torch.aten.clone"):
        value = view.operands[0]
    return value


def is_part(value: Value) -> bool:
    """Return whether this is a slice of a larger tensor."""
    return made_by(_unshaped(value), *_PARTS) is not None


def is_computed_constant(value: Value, depth: int = 0) -> bool:
    """Return whether constants alone make this. IREE lets two scatters share such a buffer."""
    operation = producer(unconverted(value))
    if operation is None or depth > _MAX_DEPTH or operation.name in FRESH:
        return False
    return operation.name in _UNIFORM or (
        operation.name.startswith("torch.aten.")
        and all(is_computed_constant(tensor, depth + 1) for tensor in _tensors(operation))
    )


def may_have_gaps(value: Value, depth: int = 0) -> bool:
    """Return whether IREE may read this from a strided slice, after fusing elementwise work."""
    value = _unshaped(value)
    while part := made_by(value, *_PARTS):
        if not _takes_whole_rows(part):
            return True
        value = _unshaped(part.operands[0])
    operation = producer(value)
    if operation is None or depth > _MAX_DEPTH or operation.name in FRESH:
        return False
    if _is_gather(operation):
        return True  # IREE turns one whose indices fold into a slice.
    alike = [tensor for tensor in _tensors(operation) if _rank(tensor) in range(_rank(value) + 1)]
    return any(may_have_gaps(tensor, depth + 1) for tensor in alike)


def _is_gather(operation: Operation) -> bool:
    return operation.name == "linalg.generic" and any(
        inner.name == "tensor.extract" for inner in operations(body(operation))
    )


def _takes_whole_rows(part: Operation) -> bool:
    if part.name not in (_SELECT, _SLICE) or constant_of(part.operands[1]) != 0:
        return False
    return part.name == _SELECT or constant_of(part.operands[4]) == 1


def _unshaped(value: Value) -> Value:
    while reshape := made_by(value := unconverted(value), *_RESHAPES):
        value = reshape.operands[0]
    return value


def _tensors(operation: Operation) -> list[Value]:
    return [operand for operand in operation.operands if "tensor" in str(operand.type)]


def _rank(value: Value) -> int:
    """Return the rank, or -1 if it is unknown or the value is a list."""
    found = TorchType.parse(value.type)
    return len(found.shape) if found else getattr(value.type, "rank", -1)
