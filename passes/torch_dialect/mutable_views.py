"""The pass `torch-functionalize-views`: removes writes through views of a `!torch.tensor`.

In a block that has such a write, each mutable tensor gets one read and one overwrite. In between,
a view is taken anew from the current contents wherever it is used, and a write puts it back.
"""

from dataclasses import replace

from ..errors import Declined, Refusal, declining_at
from ..ir import Block, Operation, Value, builder, torch_values
from ..ir.bindings import attributes, made_by, nested, operations, producer, through
from ..ir.torch_values import OVERWRITE, READ, TorchType, cast, constant_of, literal, torch_name

_SAME = ("torch.tensor_static_info_cast", "torch.derefine", "torch.aten.alias", "torch.aten.detach")
_PUT_BACK = {
    "torch.aten.select.int": "torch.aten.select_scatter",
    "torch.aten.slice.Tensor": "torch.aten.slice_scatter",
}
_OWN_INVERSE = ("torch.aten.transpose.int", "torch.aten.t")
_RESHAPES = [f"torch.aten.{n}" for n in "view unsqueeze squeeze squeeze.dim unflatten.int".split()]
_VIEWS = (*_PUT_BACK, *_OWN_INVERSE, *_RESHAPES, "torch.aten.permute")
# Views that cannot be put back, or that may be copies.
_OTHER_VIEWS = [
    *(f"torch.aten.{n}" for n in "expand expand_as diagonal unfold as_strided narrow".split()),
    *(f"torch.aten.{n}" for n in "reshape flatten.using_ints contiguous movedim.int".split()),
    "torch.aten.view_as",
]
_LIST, _NEW = "torch.prim.ListConstruct", "torch.copy.to_tensor"


def functionalize_views(root: Operation) -> list[Refusal]:
    refusals = []
    for block in dict.fromkeys(op.block for op in nested(root) if _writes_through_a_view(op)):
        try:
            _check(block)
            _Functionalizer().run(block)
        except Declined as reason:
            refusals.append(Refusal(reason.location, str(reason)))
    return refusals


def _is_mutable(value: Value) -> bool:
    return str(torch_values.plain(value).type).startswith("!torch.tensor")


def _written(operation: Operation) -> Value | None:
    if operation.name == OVERWRITE:
        return operation.operands[1]
    parts = torch_name(operation).split(".")
    is_in_place = parts[1:2] == ["aten"] and parts[2].endswith("_") and not parts[2].endswith("__")
    is_in_place = is_in_place and len(operation.operands) > 0
    return operation.operands[0] if is_in_place and _is_mutable(operation.operands[0]) else None


def _writes_through_a_view(operation: Operation) -> bool:
    target = _written(operation)
    return target is not None and bool(made_by(through(target, *_SAME), *_VIEWS, *_OTHER_VIEWS))


def _check(block: Block) -> None:
    """Decline a block that cannot be functionalized, before anything is changed."""
    for operation in operations(block):
        inside = [value for inner in nested(operation) for value in inner.operands]
        uses_mutable = any(map(_is_mutable, operation.operands))
        with declining_at(operation.location):
            if uses_mutable and operation.name in _VIEWS:
                TorchType.of(torch_values.plain(operation.operands[0]))
                TorchType.of(operation.result)
            elif any(map(_is_mutable, inside)) or (
                uses_mutable and (operation.name in _OTHER_VIEWS or operation.name[:5] == "func.")
            ):
                raise Declined(
                    f"{operation.name} cannot take a mutable tensor beside a write through a view:"
                    " give it a value tensor (torch.copy.to_vtensor)"
                )


class _Functionalizer:
    def __init__(self) -> None:
        self._views: dict[Value, Operation] = {}  # By their results.
        self._contents: dict[Value, Value] = {}  # Of each base, as they are now.
        self._changed: dict[Value, None] = {}

    def run(self, block: Block) -> None:
        *steps, last = operations(block)
        spent = [operation for operation in builder.visit(steps) if self._rewrite(operation)]
        with builder.before(last):
            for base in self._changed:
                if not made_by(base, _NEW):
                    builder.op(OVERWRITE, [self._contents[base], base])
        for operation in reversed(spent):
            operation.erase()

    def _rewrite(self, operation: Operation) -> bool:
        """Rewrite one op, and return whether it can be erased."""
        name, operands = operation.name, list(operation.operands)
        if name == _NEW:
            self._contents[operation.result] = operands[0]
            return True
        if not any(self._holds_mutable(value) for value in operands):
            return False
        if name in _SAME:
            operation.result.replace_all_uses_with(operands[0])
        elif name in _VIEWS:
            self._views[operation.result] = operation
        elif name == READ:
            contents = cast(self._read(operands[0]), operation.result.type)
            operation.result.replace_all_uses_with(contents)
        elif name == OVERWRITE:
            self._write(operands[1], operands[0])
        elif _written(operation) is not None:
            self._write(operands[0], self._out_of_place(operation))
            operation.result.replace_all_uses_with(operands[0])
        elif name != _LIST:
            for number, value in enumerate(operands):
                operation.operands[number] = self._by_value(value)
            return False
        return True

    def _holds_mutable(self, value: Value) -> bool:
        listed = made_by(value, _LIST)
        return any(map(_is_mutable, listed.operands)) if listed else _is_mutable(value)

    def _by_value(self, value: Value) -> Value:
        if not self._holds_mutable(value):
            return value
        if listed := made_by(value, _LIST):
            kind = builder.type(str(value.type).replace("<tensor>", "<vtensor>"))
            return builder.value(_LIST, [*map(self._by_value, listed.operands)], kind)
        return self._read(value)

    def _read(self, value: Value) -> Value:
        """Return the current contents of a tensor. A view is taken anew from those of its base."""
        if view := self._views.get(value):
            source, *rest = view.operands
            kind = replace(TorchType.of(value), is_mutable=False).build()
            return builder.value(view.name, [self._read(source), *rest], kind)
        if value not in self._contents:
            kind = builder.type(str(value.type).replace(".tensor", ".vtensor", 1))
            self._contents[value] = builder.value(READ, [value], kind)
        return self._contents[value]

    def _write(self, target: Value, contents: Value) -> None:
        old = self._read(target)
        contents = cast(contents, old.type)
        while view := self._views.get(target):
            target, old = view.operands[0], producer(old).operands[0]
            contents = self._put_back(view, contents, old)
        self._contents[target], self._changed[target] = contents, None

    def _put_back(self, view: Operation, part: Value, whole: Value) -> Value:
        rest = list(view.operands)[1:]
        if view.name in _PUT_BACK:
            return builder.value(_PUT_BACK[view.name], [whole, part, *rest], whole.type)
        if view.name in _OWN_INVERSE:
            return builder.value(view.name, [part, *rest], whole.type)
        rank = len(TorchType.of(whole).shape)
        if view.name in _RESHAPES:
            name, dims = "torch.aten.view", (literal(dim) for dim in range(rank))
            items = [builder.value("torch.aten.size.int", [whole, dim], dim.type) for dim in dims]
        else:
            order = [int(constant_of(dim) or 0) % rank for dim in torch_values.items(rest[0])]
            name, items = view.name, [literal(order.index(dim)) for dim in range(rank)]
        listed = builder.value(_LIST, items, "!torch.list<int>")
        return builder.value(name, [part, listed], whole.type)

    def _out_of_place(self, operation: Operation) -> Value:
        parts = torch_name(operation).split(".")
        name = ".".join([*parts[:2], parts[2][:-1], *parts[3:]])
        operands, settings = [*map(self._by_value, operation.operands)], attributes(operation)
        if not operation.context.is_registered_operation(name):
            name, settings = "torch.operator", {"name": name}
        return builder.op(name, operands, [operands[0].type], settings).result
