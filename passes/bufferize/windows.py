"""A write through a view comes as: take the view, write, put it back. This makes it one write."""

from dataclasses import replace

from ..analysis.expression import here
from ..analysis.poly import polys
from ..analysis.views import RESHAPES, Place, Slice, Views, permutation, without_reshapes
from ..codegen.fusion import readers
from ..ir.bindings import Operation, Value, made_by, producer
from ..tune.requests import Assign, Story, Window, Write


def assign_slice(views: Views, insert: Operation, story: Story) -> Operation:
    """Replace a `tensor.insert_slice` with a write of our own."""
    with views.builder.before(insert):
        values, target = (views.tensor(value) for value in list(insert.operands)[:2])
        at = Slice.of(insert).coordinates(here(polys(values.shape)))
        write = Assign(story, target, values.shape, Window(polys(target.shape), at), values)
        placed = views.substitute(insert.result, write)
    insert.erase()
    return placed


def widen(views: Views, operation: Operation, write: Write, erased: set[int]) -> None:
    """Aim the write at the largest tensor that its result is only put back into."""
    with views.builder.before(operation):
        whole = polys(write.shape)
        window = write.window or Window(whole, here(whole))
        place = Place(write.target.value, window.shape, window.at)
        result, undone = operation.result, [operation]
        while wider := _put_back(views, place, result):
            place, steps = wider
            result, undone = steps[-1].result, undone + steps
        if len(undone) == 1:
            return
        target = replace(views.tensor(place.value), dtype=write.target.dtype)
        widened = replace(write, target=target, window=Window(place.shape, place.at))
        views.substitute(result, widened)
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
