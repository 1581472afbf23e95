"""Reads and overwrites the torch dialect's mutable tensors."""

from .bindings import Value, operations, replace_op, users
from .builder import Builder

READ = "torch.copy.to_vtensor"
OVERWRITE = "torch.overwrite.tensor.contents"


def overwrite(builder: Builder, mutable: Value, contents: Value) -> None:
    builder.op(OVERWRITE, [contents, mutable])


def forward_contents(mutable: Value) -> None:
    """Leave one read and one overwrite. IREE would give every read the contents on entry."""
    accesses = users(mutable)
    if not accesses or any(
        op.name not in (READ, OVERWRITE) or op.block != accesses[0].block for op in accesses
    ):
        return
    contents = last_overwrite = None
    for access in [op for op in operations(accesses[0].block) if op in set(accesses)]:
        if access.name == OVERWRITE:
            if last_overwrite is not None:
                last_overwrite.erase()
            contents, last_overwrite = access.operands[0], access
        elif contents is None:
            contents = access.result
        else:
            replace_op(access, contents)
