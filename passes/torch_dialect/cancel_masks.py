"""The pass `torch-cancel-masks`: turns `out[mask] = f(x[mask])` into a select, with no count."""

from ..ir import Operation, Value, builder, torch_values
from ..ir.bindings import attributes, made_by, ops_named, producer
from ..ir.torch_values import TorchType
from ..options import Options

_READS = ("torch.aten.index.Tensor", "torch.aten.index.Tensor_hacked_twin")
_WRITES = ("torch.aten.index_put", "torch.aten.index_put.hacked_twin", "torch.aten._index_put_impl")
_ALIGNED = "torch.aten.index_put.aligned"
# Elementwise ops that cannot fail, since they now see the unselected elements too.
_ELEMENTWISE = """
    add sub rsub mul neg abs relu exp log sqrt rsqrt tanh sigmoid reciprocal clamp clamp_min
    clamp_max maximum minimum clone floor ceil round sin cos bitwise_and bitwise_or bitwise_xor
    bitwise_not logical_not eq ne lt le gt ge where to _to_copy convert_element_type
""".split()
_ON_FLOATS = {"div", "pow"}
_MAX_DEPTH = 16


def cancel_masks(root: Operation, options: Options) -> None:
    for write in builder.visit(ops_named(root, *_WRITES) if options.covers("index_put") else ()):
        _cancel(write)


def _cancel(write: Operation) -> None:
    """Rewrite `write` if its values are computed from reads through its own mask."""
    target, indices, values, accumulate = list(write.operands)[:4]
    whole, selected = TorchType.parse(target.type), TorchType.parse(values.type)
    if not whole or not selected or whole.is_mutable or whole.element != selected.element:
        return
    trailing = _rank_after_mask(indices, whole)
    if trailing is None:
        return
    steps: list[Operation] = []

    def is_selection(value: Value, depth: int) -> bool:
        """Return whether `value` is made, element by element, of reads through the same mask."""
        operation, found = producer(value), TorchType.parse(value.type)
        if not operation or not found or found.shape != selected.shape or depth > _MAX_DEPTH:
            return False
        if operation in steps:
            return True
        if operation.name in _READS:
            source = TorchType.parse(operation.operands[0].type)
            fits = source is not None and source.shape == whole.shape
            fits = fits and _equivalent(operation.operands[1], indices, 0)
        else:
            varying = [v for v in operation.operands if not _is_the_same_for_all(v, trailing)]
            fits = _is_elementwise(operation, found) and bool(varying)
            fits = fits and all(is_selection(operand, depth + 1) for operand in varying)
        if fits:
            steps.append(operation)
        return fits

    if not is_selection(values, 0):
        return
    widened = {step.result: step.operands[0] for step in steps if step.name in _READS}
    for step in [step for step in steps if step.name not in _READS]:
        result = TorchType(whole.shape, TorchType.of(step.result).element).build()
        operands = [widened.get(operand, operand) for operand in step.operands]
        widened[step.result] = builder.value(step.name, operands, result)
    operands = [target, indices, widened[values], accumulate]
    aligned = builder.value("torch.operator", operands, write.result.type, name=_ALIGNED)
    write.result.replace_all_uses_with(aligned)
    builder.erase_with_inputs(write, *(step.name for step in steps))


def _rank_after_mask(indices: Value, whole: TorchType) -> int | None:
    """Count the dimensions after the mask. Return None unless the indices are one mask."""
    if not made_by(indices, "torch.prim.ListConstruct"):
        return None
    listed = torch_values.items(indices)
    present = [(first, item) for first, item in enumerate(listed) if not torch_values.is_none(item)]
    mask = TorchType.parse(present[0][1].type) if len(present) == 1 else None
    if not mask or mask.element != "i1" or not mask.shape:
        return None
    first, rank = present[0][0], len(mask.shape)
    if mask.shape != whole.shape[first : first + rank] or len(listed) - 1 + rank > len(whole.shape):
        return None
    return len(whole.shape) - first - rank


def _is_the_same_for_all(operand: Value, trailing: int) -> bool:
    found = TorchType.parse(operand.type)
    return len(found.shape) <= trailing if found else "tensor" not in str(operand.type)


def _is_elementwise(operation: Operation, result: TorchType) -> bool:
    if not operation.name.startswith(("torch.aten.", "torch.prims.")):
        return False
    name = operation.name.split(".")[2]
    return name in _ELEMENTWISE or (name in _ON_FLOATS and "f" in result.element)


def _equivalent(left: Value, right: Value, depth: int) -> bool:
    """Return whether two values are computed the same way, as in `x[x > 0]` written twice."""
    if left == right:
        return True
    one, other = producer(left), producer(right)
    if not one or not other or one.name != other.name or left.type != right.type or depth > 4:
        return False
    found = TorchType.parse(left.type)
    is_pure = one.name.startswith("torch.constant.") or one.name == "torch.prim.ListConstruct"
    return (
        (is_pure or (found is not None and _is_elementwise(one, found)))
        and attributes(one) == attributes(other)
        and len(one.operands) == len(other.operands)
        and all(_equivalent(a, b, depth + 1) for a, b in zip(one.operands, other.operands))
    )
