"""`torch.compile(model, backend="torch_mlir_indexing")`; see docs/torch_compile.md.

AOTAutograd gives functional forward and backward graphs. We cut *regions* out of each, compile
them, and put a call in their place. Inductor compiles the rest, or PyTorch runs it op by op.
"""

from functools import partial
from typing import Any

from torch.fx import GraphModule

from .autograd import through_autograd
from .calls import OpByOp
from .inductor import compile_with_inductor
from .settings import Settings


def backend(
    graph: GraphModule, example_inputs: Any, options: Any = None, mode: str | None = None
) -> Any:
    """Compile one of Dynamo's graphs."""
    settings = Settings.parse(graph.graph, options, mode)
    compiler = compile_with_inductor if settings.inductor else OpByOp
    return through_autograd(graph, example_inputs, settings, partial(compiler, settings))
