"""`torch.compile(model, backend="torch_mlir_indexing")`; see docs/torch_compile.md.

AOTAutograd gives functional forward and backward graphs. Each is cut into *regions*, which we
compile, and the ops between them, which PyTorch runs.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch.fx import GraphModule

from .autograd import through_autograd
from .running import CompiledGraph
from .settings import Settings


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Dynamo's entry point."""
    settings = Settings.parse(options, mode)
    return through_autograd(graph, example_inputs, partial(CompiledGraph, settings))
