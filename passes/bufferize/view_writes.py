"""Folds an extract, a write and an insert into one strided write."""

from dataclasses import replace

from ..analysis.expression import here
from ..analysis.poly import polys
from ..analysis.views import RESHAPES, Place, Slice, Views, permutation, readers, without_reshapes
from ..dialect import ops
from ..ir.bindings import Operation, Value, attributes, made_by, producer
from ..ir.tensor import dynamic_sizes


def insert_after_write(views: Views, write: Operation) -> None:
    """Insert a written slice into its tensor right after the write, and let readers slice anew.

    A cache is read after it is written. While the slice has other readers, it cannot be widened.
    """
    target = write.operands[_target_of(write)]
    extract = made_by(without_reshapes(target), "tensor.extract_slice")
    final = extract and extract.block == write.block and _final_insert(write.result, extract)
    if not extract or not final:
        return
    if _only_leads_to(write.result, final):
        return insert_after_write(views, final)
    builder, uses = views.builder, [(use.owner, use.operand_number) for use in write.result.uses]
    whole, *sizes = extract.operands
    with builder.after(write):
        part = _reshaped(views, write.result, extract.result)
        segments = [1, *extract.attributes["operandSegmentSizes"]]
        settings = attributes(extract) | {
            "operandSegmentSizes": builder.ir.DenseI32ArrayAttr.get(segments)
        }
        insert = builder.op("tensor.insert_slice", [part, whole, *sizes], [whole.type], settings)
        again = builder.value(
            extract.name, [insert.result, *sizes], extract.result.type, **attributes(extract)
        )
        written = _reshaped(views, again, target)
    for user, number in uses:
        user.operands[number] = written
    final.operands[1] = insert.result
    if without_reshapes(final.operands[0]) == again:
        final.result.replace_all_uses_with(insert.result)
        _erase_with_views(final)
    insert_after_write(views, insert)


def _target_of(write: Operation) -> int:
    return int(write.name == "tensor.insert_slice")


def _final_insert(value: Value, extract: Operation) -> Operation | None:
    """Return the op that puts the slice back, after any further writes to it."""
    for reader in (op for op in readers(value) if op.block == extract.block):
        is_insert = reader.name == "tensor.insert_slice"
        if is_insert and reader.operands[0] == value and _undoes(reader, extract):
            return reader
        goes_on = is_insert or reader.name in RESHAPES or ops.is_a(reader, ops.Write)
        is_target = goes_on and reader.operands[_target_of(reader)] == value
        if is_target and (found := _final_insert(reader.result, extract)):
            return found
    return None


def _only_leads_to(value: Value, final: Operation) -> bool:
    while len(following := readers(value)) == 1 and following[0].name in RESHAPES:
        value = following[0].result
    return following == [final]


def _reshaped(views: Views, value: Value, like: Value) -> Value:
    if value.type == like.type and like.type.has_static_shape:
        return value
    sizes = [dynamic_sizes(views.tensor(each).shape) for each in (value, like)]
    return views.builder.segmented("flow.tensor.reshape", [[value], *sizes], [like.type]).result


def _erase_with_views(operation: Operation) -> None:
    """Erase an unused op, and the views that only it used."""
    source = made_by(operation.operands[0], *RESHAPES, "tensor.extract_slice")
    operation.erase()
    if source and not any(source.result.uses):
        _erase_with_views(source)


def assign_slice(views: Views, insert: Operation, erased: set[int]) -> None:
    """Replace a `tensor.insert_slice` with a write of our own."""
    with views.builder.before(insert):
        values, target = (views.tensor(value) for value in list(insert.operands)[:2])
        at = Slice.of(insert).coordinates(here(polys(values.shape)))
        write = ops.Assign(ops.Origin(), target, ops.View(values.shape), values)
        place = Place(target.value, polys(target.shape), at)
        _replace(views, write, *_outermost(views, place, insert), erased)


def widen(views: Views, operation: Operation, write: ops.Write, erased: set[int]) -> None:
    """Fold an extract, a write and an insert into one write, through as many views as can be."""
    with views.builder.before(operation):
        whole = polys(write.shape)
        place, undone = _outermost(views, Place(write.target.value, whole, here(whole)), operation)
        if len(undone) > 1:
            _replace(views, write, place, undone, erased)


def _outermost(views: Views, place: Place, operation: Operation) -> tuple[Place, list[Operation]]:
    """Return where the written elements end up, and the ops that insert them there."""
    undone = [operation]
    while wider := _put_back(views, place, undone[-1].result):
        place, undone = wider[0], undone + wider[1]
    return place, undone


def _replace(
    views: Views, write: ops.Write, place: Place, undone: list[Operation], erased: set[int]
) -> None:
    address, builder = place.address, views.builder
    strides = tuple(address.step(dim).on_host(builder) for dim in range(len(write.shape)))
    view = ops.View(write.shape, address.offset.on_host(builder), strides)
    target = replace(views.tensor(place.value), dtype=write.target.dtype)
    views.substitute(undone[-1].result, replace(write, target=target, view=view))
    erased.update(hash(step.result) for step in undone[1:])
    for step in reversed(undone):
        views.erase(step)


def _put_back(views: Views, place: Place, result: Value) -> tuple[Place, list[Operation]] | None:
    """Step out of one view, if `result` is only inserted back. Return the inserting ops too."""
    steps: list[Operation] = []
    while len(following := readers(result)) == 1 and following[0].operands[0] == result:
        steps.append(following[0])
        if following[0].name not in RESHAPES:
            break
        result = following[0].result
    else:
        return None
    while made_by(place.value, *RESHAPES):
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
            without_reshapes(whole) == without_reshapes(again)
            and whole.type == again.type
            and Slice.of(view).covers_the_same(Slice.of(back))
        )
    there, and_back = permutation(view), permutation(back)
    if there is None or and_back is None or back.operands[0].type != view.result.type:
        return False
    return [and_back[dim] for dim in there] == list(range(len(there)))
