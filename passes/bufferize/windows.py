"""A write through a view comes as: take the view, write, put it back. This makes it one write."""

from dataclasses import replace

from ..analysis.expression import here
from ..analysis.poly import polys
from ..analysis.views import (
    RESHAPES,
    Place,
    Slice,
    Views,
    permutation,
    readers,
    without_reshapes,
)
from ..dialect import ops
from ..ir.bindings import Operation, Value, made_by, producer


def assign_slice(views: Views, insert: Operation, erased: set[int]) -> None:
    """Replace a `tensor.insert_slice` with a write of our own."""
    with views.builder.before(insert):
        values, target = (views.tensor(value) for value in list(insert.operands)[:2])
        at = Slice.of(insert).coordinates(here(polys(values.shape)))
        write = ops.Assign(ops.Origin(), target, ops.View(values.shape), values)
        place = Place(target.value, polys(target.shape), at)
        _replace(views, write, *_outermost(views, place, insert), erased)


def widen(views: Views, operation: Operation, write: ops.Write, erased: set[int]) -> None:
    """Aim the write at the largest tensor that its result is only put back into."""
    with views.builder.before(operation):
        whole = polys(write.shape)
        place, undone = _outermost(views, Place(write.target.value, whole, here(whole)), operation)
        if len(undone) > 1:
            _replace(views, write, place, undone, erased)


def _outermost(views: Views, place: Place, operation: Operation) -> tuple[Place, list[Operation]]:
    """Where the written elements end up, and the ops that take them there."""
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
    """Go one view outward, if `result` only goes back there; give the ops that take it back."""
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
