"""From Dynamo's graph to functional forward and backward graphs."""

from collections.abc import Callable, Sequence
from typing import Any
from unittest.mock import patch

from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd import graph_compile
from torch._functorch._aot_autograd.schemas import OutputType
from torch._guards import TracingContext
from torch.fx import GraphModule

from .ops import aten

# Takes a graph, and "inference", "forward" or "backward". What it gives takes a list of arguments.
Compiler = Callable[[GraphModule, str], Callable[[list[Any]], Any]]


def through_autograd(
    graph: GraphModule, example_inputs: Sequence[Any], compiler: Compiler
) -> Callable[..., Any]:
    def compiler_of(role: str) -> Callable[..., Any]:
        def compile_part(part: GraphModule, _: Sequence[Any]) -> Any:
            context = TracingContext.try_get()
            if role != "backward" and context and context.fw_metadata:
                _return_written_inputs(part, context.fw_metadata)
                # We overwrite no saved tensor, so `retain_graph=True` need not be refused.
                context.fw_metadata.bw_donated_idxs = []
            return compiler(part, role)

        return compile_part

    run = aot_autograd(  # type: ignore[no-untyped-call, unused-ignore]
        fw_compiler=compiler_of("forward"),
        bw_compiler=compiler_of("backward"),
        inference_compiler=compiler_of("inference"),
        keep_inference_input_mutations=True,
    )
    # That pass keeps a float variable in arithmetic alone. Anywhere else, as in
    # `masked_fill(mask, value)`, it has Dynamo compile again for each value.
    with patch.object(graph_compile, "tensorify_python_scalars", lambda *_: None):
        return run(graph, example_inputs)


def _return_written_inputs(module: GraphModule, about: Any) -> None:
    """Where the source returns an input that it wrote, return the write and not its new contents.

    AOTAutograd puts the input there anyway, and as a result the contents would need a copy.
    """
    writes = module.graph.find_nodes(op="call_function", target=aten.copy_.default)
    by_contents = {write.args[1]: write for write in writes}
    output = module.graph.output_node()
    results = list(output.args[0])  # type: ignore[arg-type]
    first = len(about.tokens) + about.num_mutated_inp_runtime_indices
    for place, result in enumerate(about.output_info, first):
        if result.output_type is OutputType.is_input and place < len(results):
            results[place] = by_contents.get(results[place], results[place])
    output.args = (tuple(results),)
