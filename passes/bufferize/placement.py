"""The pass `tmi-place-buffers`: decides which buffer every write goes to.

Afterwards each write is in place on its operand. An argument that the program overwrites is
*owned*: the writes that lead to its final contents happen in the caller's buffer. Any other write
gets a buffer that nothing else can see.
"""

import math
from dataclasses import replace

from ..analysis import views
from ..analysis.functions import blocks_of, entry_points
from ..codegen.entry import import_tensor, join_at_exit
from ..dialect import ops
from ..dialect.remarks import Remarks, editing_remarks
from ..ir import Block, Operation, Scalar, Value, builder, linalg
from ..ir.bindings import body, made_by, nested, operations, producer, reachable, users
from ..ir.control import require
from ..ir.dtypes import BOOL
from ..ir.tensor import dynamic_sizes, is_splat
from .old_contents import OldContents
from .view_writes import join_views

_OUTSIDE = ("hal.tensor.import", "util.global.load", "arith.constant")
_FOLDING = ("tensor.", "linalg.generic", "linalg.reduce", "linalg.broadcast", "iree_linalg_ext.")


def place_buffers(module: Operation) -> None:
    with editing_remarks(module) as remarks:
        for _, function in entry_points(module).values():
            for block in blocks_of(function):  # The function's own is last, and has the arguments.
                written = Placement(function, block, remarks).decide()
            # Every argument is used at the exit, so that IREE does not reuse its buffer.
            imports = [op.result for op in operations(block) if op.name == "hal.tensor.import"]
            overwritten = views.overwritten_in(block)
            untouched = [value for value in imports if value not in overwritten]
            final = join_at_exit(function, [*written.values(), *untouched])
            for argument, contents in zip(written, final):
                _assert_in_place(function, argument, contents)


def _assert_in_place(function: Operation, argument: Value, contents: Value) -> None:
    """Fail the call if IREE cloned a written argument. Otherwise the check folds away."""
    with builder.before(operations(body(function))[-1]):
        imported = next(op for op in users(argument) if op.name == "hal.tensor.import")
        encoding = imported.attributes["target_encoding"]  # The check folds only with this one.
        operands = [contents, *dynamic_sizes(views.tensor_of(contents).shape)]
        view = builder.value("hal.tensor.export", operands, argument.type, source_encoding=encoding)
        both = argument, view
        buffers = [builder.value("hal.buffer_view.buffer", [v], "!hal.buffer") for v in both]
        is_same = Scalar.of("util.cmp.eq", buffers, BOOL)
        require(is_same, "internal error: a write in place went to a copy of the argument")


def _storage_of(alias: Operation) -> Value:
    return next(value for value in alias.operands if str(value.type) == "!hal.buffer_view")


def _folded_inputs(value: Value) -> list[Value]:
    """Return the inputs that IREE's op might fold to. With sizes of 1, even a reduction can."""
    operation = producer(value)
    if generic := views.Elementwise.of(operation):
        return [operation.operands[place] for place in generic.inputs]
    if operation is None or not operation.name.startswith(_FOLDING):
        return []
    operands = [v for op in (operation, *nested(operation)) for v in op.operands]
    return [v for v in operands if hasattr(v.type, "shape")]


def _origins(value: Value) -> set[Value]:
    """Return the tensors that `value` might be a view of, once `x * 1` and the like fold."""

    def sources(base: Value) -> list[Value]:
        return [views.base_of(v) for v in _folded_inputs(base) if _count(v) == _count(base)]

    return set(reachable([views.base_of(value)], sources))


def _count(tensor: Value) -> tuple[int, int]:
    """Return the product of the static sizes, and the number of dynamic ones."""
    static = [size for size in tensor.type.shape if size >= 0]
    return math.prod(static), tensor.type.rank - len(static)


def _history(value: Value) -> list[Value]:
    """Return a tensor's contents, back through the writes that changed it, the latest first."""
    found = [views.without_reshapes(value)]
    while ops.is_a(write := producer(found[-1]), ops.Write):
        found.append(views.without_reshapes(write.operands[0]))
    return found


class Placement:
    def __init__(self, function: Operation, block: Block, remarks: Remarks) -> None:
        self._block, self._remarks = block, remarks
        self._old = OldContents(block, remarks)
        self._stores_globals = any(op.name == "util.global.store" for op in nested(function))
        self._owned: set[Value] = set()  # Later contents of owned arguments.

    def decide(self) -> dict[Value, Value]:
        """Place every write. Return the final contents of each owned argument, by buffer view."""
        aliases = [op for op in operations(self._block) if op.name == "hal.tensor.alias"]
        imports = [self._import_for(alias) for alias in aliases]
        join_views(self._block)
        for alias, imported in zip(aliases, imports):
            self._own(alias, imported)
        self._separate_results()
        writes = [self._choose_buffer(op) for op in ops.among(operations(self._block), ops.Write)]
        for operation in filter(None, writes):
            self._old.protect(operation)
        written = {}
        for alias in aliases:
            if 0 not in alias.result.type.shape:
                written[_storage_of(alias)] = views.without_reshapes(alias.operands[0])
            builder.replace_op(alias, written.get(_storage_of(alias), alias.operands[0]))
        return written

    def _import_for(self, alias: Operation) -> Value:
        storage = _storage_of(alias)
        for user in users(storage):
            if user.name == "hal.tensor.import":
                return user.result
        with builder.before(alias):  # The argument is overwritten without being read.
            wait = list(self._block.arguments)[-2]
            return import_tensor(storage, views.tensor_of(alias.operands[0]), wait)

    def _own(self, alias: Operation, imported: Value) -> None:
        *chain, contents = _history(alias.operands[0])
        if contents == imported and not self._owned.intersection(chain):
            self._owned.update(chain)
        elif 0 not in imported.type.shape:
            # Write it back as early as possible, so that a later failure does not undo it.
            made = [op for op in map(producer, (alias.operands[0], imported)) if op is not None]
            last = made[0] if made[-1].is_before_in_block(made[0]) else made[-1]
            with builder.after(last):
                target, values = views.tensor_of(imported), views.tensor_of(alias.operands[0])
                assign = ops.Assign(ops.Origin(), target, ops.View(values.shape), values)
                (written,) = ops.place(assign)
            alias.operands[0] = written.value
            self._owned.add(written.value)

    def _separate_results(self) -> None:
        """Drop the copy of each result, unless IREE could then return one buffer twice."""
        seen: set[Value] = set()
        for operation in ops.among(operations(self._block), ops.Result):
            value = operation.operands[0]
            origins = _origins(value)
            is_shared = any(made_by(v, *_OUTSIDE) or v in self._owned for v in origins)
            if not is_shared and not origins & seen:
                builder.replace_op(operation, value)
            seen |= origins

    def _choose_buffer(self, operation: Operation) -> Operation | None:
        """Rewrite a write so that its operand is a tensor whose buffer it may change."""
        write = ops.read(operation, ops.Write)
        assert write is not None
        remark = self._remarks.of(write.origin)
        root, is_owned = views.without_reshapes(write.target.value), operation.result in self._owned
        with builder.before(operation):
            if is_owned:
                remark.storage = "in place"
            elif isinstance(write, ops.Assign) and not write.is_strided and write.mask:
                operands = write.mask, write.values, write.target
                blended = linalg.elementwise(Scalar.blend, write.target.dtype, *operands)
                views.substitute(operation.result, ops.Compute(write.origin, blended))
                operation.erase()
                return None
            elif not self._is_private(root, write):
                base, fills = views.base_of(root), ("linalg.fill", "linalg.generic")
                if _folded_inputs(base) or not (is_splat(base) or made_by(base, *fills)):
                    remark.storage = f"copies its target: {self._why_copied(root)}"
                copy = ops.Compute(write.origin, write.target, pinned=True)
                root = ops.place(copy)[0].value
            elif not isinstance(write, ops.Compact):
                remark.storage = "in place, in a tensor of the program's own"
            aimed = write.retargeted(views.tensor_of(root))
            # A buffer is temporary if a kernel of ours made it, for this call alone.
            is_ours = ops.is_a(producer(_history(root)[-1]), ops.Op)
            if isinstance(aimed, ops.Scatter) and is_ours and not self._stores_globals:
                aimed = replace(aimed, is_temporary=True)
            shape = None if root == write.target.value else write.target.shape
            settled = views.substitute(operation.result, aimed, shape)
        self._owned.discard(operation.result)
        operation.erase()
        if is_owned:
            self._owned.add(settled.result)
        return settled

    def _is_private(self, root: Value, write: ops.Write) -> bool:
        """Return whether the write may take over the buffer of `root`."""
        if made_by(root, "tensor.empty"):
            return isinstance(write, ops.Compact)
        operation = producer(root)
        if operation is None or operation.block != self._block:
            return False
        if made_by(root, "util.global.load"):
            is_mutable = "is_immutable" not in operation.attributes
            return is_mutable and len(views.consumers(root)) == 1
        if not ops.is_a(operation, ops.Op) or root in self._owned:
            return False
        consumers = [op for op, _ in self._old.consumers(root)]
        writes = ops.among(consumers, ops.Write)
        to_root = {op for op in writes if views.without_reshapes(op.operands[0]) == root}
        if to_root != {consumers[-1]}:
            return False
        ops.pin(operation)
        return True

    def _why_copied(self, root: Value) -> str:
        if made_by(views.base_of(root), *_OUTSIDE) or views.base_of(root) in self._owned:
            return "the original must keep other contents (write to it in place to save the copy)"
        if len(views.consumers(root)) > 1:
            return "its old contents are used afterwards"
        return "it is computed here, straight into the new tensor where that is elementwise"
