"""The user's line behind a node."""

from torch.fx import Node


def line_of(node: Node) -> str:
    """`model.py:41: `, or nothing if the node has no trace."""
    _, found, frame = (node.stack_trace or "").rpartition('File "')
    name, _, rest = frame.partition('", line ')
    return f"{name}:{rest.partition(',')[0]}: " if found else ""
