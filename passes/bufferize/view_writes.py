"""Folds an extract, a write and an insert into one strided write."""

from dataclasses import replace

from ..analysis import views
from ..analysis.expression import here
from ..analysis.poly import polys
from ..dialect import ops
from ..ir import Block, Operation, Value, builder
from ..ir.bindings import attributes, made_by, operations, producer
from ..ir.dtypes import BY_BUILTIN


def _insert_after_write(write: Operation) -> None:
    """Insert a written slice into its tensor right after the write, and let readers slice anew.

    A cache is read after it is written. While the slice has other readers, it cannot be widened.
    """
    target = write.operands[_target_of(write)]
    extract = made_by(views.without_reshapes(target), "tensor.extract_slice")
    final = extract and extract.block == write.block and _final_insert(write.result, extract)
    if not extract or not final:
        return
    if _sole_readers(write.result)[-1:] == [final]:
        return _insert_after_write(final)
    (whole, *sizes), settings = extract.operands, attributes(extract)
    with builder.replacing(write.result) as replace_with:
        part = _reshaped(write.result, extract.result)
        segments = builder.ir().DenseI32ArrayAttr.get([1, *settings["operandSegmentSizes"]])
        named = settings | {"operandSegmentSizes": segments}
        insert = builder.op(final.name, [part, whole, *sizes], [whole.type], named)
        again = builder.value(extract.name, [insert.result, *sizes], part.type, **settings)
        replace_with(_reshaped(again, target))
    final.operands[1] = insert.result
    if views.without_reshapes(final.operands[0]) == again:
        final.result.replace_all_uses_with(insert.result)
        builder.erase_with_inputs(final, *views.RESHAPES, extract.name)
    _insert_after_write(insert)


def _target_of(write: Operation) -> int:
    return int(write.name == "tensor.insert_slice")


def _final_insert(value: Value, extract: Operation) -> Operation | None:
    """Return the op that puts the slice back, after any further writes to it."""
    for reader in (op for op in views.readers(value) if op.block == extract.block):
        is_insert = reader.name == "tensor.insert_slice"
        if is_insert and reader.operands[0] == value and _undoes(reader, extract):
            return reader
        goes_on = is_insert or reader.name in views.RESHAPES or ops.is_a(reader, ops.Write)
        is_target = goes_on and reader.operands[_target_of(reader)] == value
        if is_target and (found := _final_insert(reader.result, extract)):
            return found
    return None


def _sole_readers(value: Value) -> list[Operation]:
    """Return the reshapes that alone read `value` in turn, and the one op that reads the last."""
    if len(found := views.readers(value)) != 1:
        return []
    if found[0].name not in views.RESHAPES:
        return found
    following = _sole_readers(found[0].result)
    return following and found + following


def _reshaped(value: Value, like: Value) -> Value:
    if value.type == like.type and like.type.has_static_shape:
        return value
    return views.reshaped_like(views.tensor_of(value), like, views.tensor_of(like).shape)


def join_views(block: Block) -> None:
    """Make each insert a write of ours, and aim each write through as many views as can be."""
    for operation in ops.among(operations(block), ops.Write):
        _insert_after_write(operation)
    erased: set[int] = set()  # Hashes of results, since touching an erased op crashes.
    for number, operation in [(hash(op.results[0]), op) for op in operations(block) if op.results]:
        if number not in erased:
            with builder.before(operation):
                undone = _widen(operation)
            erased.update(hash(step.result) for step in undone[1:])
            for step in reversed(undone):
                views.erase_unread(step)


def _widen(operation: Operation) -> list[Operation]:
    """Replace a write and the ops that put its result back by one write. Return those ops."""
    write = ops.read(operation, ops.Write)
    # IREE's insert would copy the target, or else race with a source that overlaps it.
    source = operation.operands[0].type if operation.name == "tensor.insert_slice" else None
    is_insert = source and 0 not in source.shape and str(source.element_type) in BY_BUILTIN
    if is_insert:
        values, target = map(views.tensor_of, operation.operands[:2])
        write = ops.Assign(ops.Origin(), target, ops.View(values.shape), values)
        at = views.Slice.of(operation).coordinates(here(polys(values.shape)))
    elif write and write.view is None:
        at = here(polys(write.shape))
    else:
        return []
    place, undone = views.Place(write.target.value, polys(write.target.shape), at), [operation]
    while wider := _put_back(place, undone[-1].result):
        place, undone = wider[0], undone + wider[1]
    if len(undone) == 1 and not is_insert:
        return []
    strides = tuple(place.address.step(dim).on_host() for dim in range(len(write.shape)))
    view = ops.View(write.shape, place.address.offset.on_host(), strides)
    target = replace(views.tensor_of(place.value), dtype=write.target.dtype)
    views.substitute(undone[-1].result, replace(write, target=target, view=view))
    return undone


def _put_back(place: views.Place, result: Value) -> tuple[views.Place, list[Operation]] | None:
    """Step out of one view, if `result` is only inserted back. Return the inserting ops too."""
    steps = _sole_readers(result)
    if not steps or steps[-1].operands[0] != (steps[-2].result if steps[1:] else result):
        return None
    while made_by(place.value, *views.RESHAPES):
        if (earlier := views.step_back(place)) is None:
            return None
        place = earlier
    view = producer(place.value)
    if view is None or not _undoes(steps[-1], view):
        return None
    outer = views.step_back(place)
    return (outer, steps) if outer else None


def _undoes(back: Operation, view: Operation) -> bool:
    if view.name == "tensor.extract_slice" and back.name == "tensor.insert_slice":
        whole, again = view.operands[0], back.operands[1]
        return bool(
            views.without_reshapes(whole) == views.without_reshapes(again)
            and whole.type == again.type
            and views.Slice.of(view).covers_the_same(views.Slice.of(back))
        )
    there, and_back = views.permutation(view), views.permutation(back)
    if there is None or and_back is None or back.operands[0].type != view.result.type:
        return False
    return [and_back[dim] for dim in there] == list(range(len(there)))
