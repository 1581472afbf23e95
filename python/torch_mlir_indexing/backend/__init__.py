"""`torch.compile(model, backend="torch_mlir_indexing")`; see docs/torch_compile.md.

AOTAutograd gives functional forward and backward graphs. We cut *regions* out of each, compile
them, and put a call in their place. Inductor compiles the rest, or PyTorch runs it op by op.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch.fx import GraphModule

from . import inductor
from .autograd import through_autograd
from .running import CompiledGraph
from .settings import Settings


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """Compile one of Dynamo's graphs."""
    settings = Settings.parse(options, mode)
    if inductor.is_used(graph, settings):
        return inductor.through_inductor(graph, example_inputs, settings)
    return through_autograd(graph, example_inputs, partial(CompiledGraph, settings))
