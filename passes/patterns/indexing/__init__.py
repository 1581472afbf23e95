"""The patterns of the indexing ops. What one of them declines is refused."""

from . import (  # noqa: F401
    bags,
    counting,
    index_put,
    losses,
    masks,
    onnx,
    ordering,
    reads,
    searching,
    segments,
    unique,
    writes,
)
