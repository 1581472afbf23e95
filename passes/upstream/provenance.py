"""Finds where a tensor comes from, which decides how plain IREE treats the portable form."""

from ..ir import Operation, Value
from ..ir.bindings import body, made_by, operations, producer, through
from ..ir.torch_values import READ, TorchType, constant_of

CROSSINGS = ("torch_c.to_builtin_tensor", "torch_c.from_builtin_tensor")
FRESH = ("tm_tensor.scatter", "linalg.fill")

_FILLS = ("zeros", "ones", "full", "empty")
_UNIFORM = [f"torch.aten.{form}" for n in _FILLS for form in (n, f"{n}_like", f"new_{n}")]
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
    *("torch.prims.squeeze", "tensor.bitcast", *CROSSINGS),
)
_WEIGHTS = ("torch.vtensor.literal", "util.global.load")
_MAX_DEPTH = 6


def unconverted(value: Value) -> Value:
    return through(value, *CROSSINGS, "tensor.bitcast")


def is_argument(value: Value) -> bool:
    """Return whether this is an argument of the function, at most reshaped."""
    operation = producer(through(value, *_RESHAPES))
    return operation is None or operation.name == READ


def is_stored(value: Value) -> bool:
    """Return whether this is an argument, a weight or a part of one, and so not computed."""
    whole = through(value, *_RESHAPES, *_PARTS)
    return is_argument(whole) or made_by(whole, *_WEIGHTS) is not None


def viewed_tensor(value: Value) -> Value:
    """Return the tensor whose memory IREE uses for this one. It makes no copy for a `clone`."""
    return through(value, *_RESHAPES, *_PARTS, "torch.aten.clone")


def is_part(value: Value) -> bool:
    """Return whether this is a slice of a larger tensor."""
    return made_by(through(value, *_RESHAPES), *_PARTS) is not None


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
    while part := made_by(value := through(value, *_RESHAPES), *_PARTS):
        if not _takes_whole_rows(part):
            return True
        value = part.operands[0]
    operation = producer(value)
    if operation is None or depth > _MAX_DEPTH or operation.name in FRESH:
        return False
    steps = operations(body(operation)) if operation.name == "linalg.generic" else []
    if any(step.name == "tensor.extract" for step in steps):
        return True  # IREE turns a gather whose indices fold into a slice.
    alike = [tensor for tensor in _tensors(operation) if _rank(tensor) in range(_rank(value) + 1)]
    return any(may_have_gaps(tensor, depth + 1) for tensor in alike)


def _takes_whole_rows(part: Operation) -> bool:
    if part.name not in (_SELECT, _SLICE) or constant_of(part.operands[1]) != 0:
        return False
    return part.name == _SELECT or constant_of(part.operands[4]) == 1


def _tensors(operation: Operation) -> list[Value]:
    return [operand for operand in operation.operands if "tensor" in str(operand.type)]


def _rank(value: Value) -> int:
    """Return the rank, or -1 if it is unknown or the value is a list."""
    found = TorchType.parse(value.type)
    return len(found.shape) if found else getattr(value.type, "rank", -1)
