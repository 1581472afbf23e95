"""Finds the tensors that a piece of the portable form was made from."""

from ..analysis.views import RESHAPES, without_reshapes
from ..dialect.access import Access, Index
from ..dialect.hints import Hint, Note, hinted_producer
from ..ir import linalg
from ..ir.bindings import Operation, Value, made_by, nested, producer
from ..ir.builder import Builder
from ..ir.tensor import Shape, Tensor
from ..plan import Lookup, Plan


def inputs_of(generic: Operation) -> list[Value]:
    """Return the tensors that a `linalg.generic` takes as inputs, and uses."""
    count = generic.attributes["operandSegmentSizes"][0]
    pairs = zip(list(generic.operands)[:count], generic.regions[0].blocks[0].arguments)
    return [value for value, inside in pairs if hasattr(value.type, "shape") and any(inside.uses)]


def reads_of(generic: Operation) -> list[Value]:
    """Return the tensors that a generic's body reads by coordinates, in order."""
    return [op.operands[0] for op in nested(generic) if op.name == "tensor.extract"]


def source_of(generic: Operation) -> Value | None:
    """Return the one tensor that a generic is made from, or None if folding has changed that."""
    sources = [*inputs_of(generic), *reads_of(generic)]
    return sources[0] if len(sources) == 1 else None


def before_partials(value: Value | None) -> Value | None:
    """Return the tensor that the steps of a reduction began with, under its own shape."""
    while value is not None:
        step = hinted_producer(value := without_reshapes(value), Hint.PARTIAL)
        if step is None:
            break
        value = source_of(step)
    return value


def reduced_by(generic: Operation, source: Value, dims: tuple[int, ...] | None) -> Value | None:
    """Return the tensor that a reduction began with, if it still has those dimensions."""
    source = before_partials(source) if dims is None else source
    while source is not None and (step := hinted_producer(source, Hint.PARTIAL)):
        source = source_of(step)
    # Another pass may have dropped dimensions of size 1.
    is_lost = source is None or (dims and source.type.rank != generic.result.type.rank + len(dims))
    return None if is_lost else source


def unpadded(builder: Builder, value: Value) -> Tensor:
    """Return the tensor that `value` is the padded form of; or `value` itself."""
    padding = hinted_producer(value, Hint.PADDED)
    is_filled = padding is not None and padding.name == "tensor.insert_slice"
    return Tensor.of(builder, padding.operands[0] if is_filled else value)


def reshaped(builder: Builder, value: Value, shape: Shape) -> Tensor:
    """Reshape `value`, by undoing earlier reshapes where possible, since they stop fusion."""
    wanted = builder.static_sizes(shape)
    while value.type.shape != wanted and made_by(value, *RESHAPES):
        value = producer(value).operands[0]
    tensor = Tensor.of(builder, value)
    return tensor.with_shape(shape) if value.type.shape == wanted else tensor.reshape(shape)


def access_of(
    builder: Builder, note: Note, shape: Shape, inputs: list[Value], reads: list[Value]
) -> Access | None:
    """Rebuild the access from these inputs and reads. Return None if folding has changed them."""
    looked_up = [axis for axis in note.axes if isinstance(axis, Lookup)]
    is_input = [bool(inputs) and linalg.is_affine(lookup.axes) for lookup in looked_up]
    if (len(inputs), len(reads)) != (is_input.count(True), is_input.count(False)):
        return None
    remaining = iter(reads), iter(inputs)
    values = [next(remaining[kind]) for kind in is_input]
    if any(value.type.rank != len(lookup.axes) for value, lookup in zip(values, looked_up)):
        return None
    indices = [Index(Tensor.of(builder, v), rule) for v, rule in zip(values, note.indices)]
    return Access(Plan(shape, note.axes), tuple(indices))
