"""Turns Dynamo's graph into functional forward and backward graphs, without Inductor."""

from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import GraphModule

from ..torch_compat import OutputType, TracingContext, aot_autograd, aot_graph_compile
from .ops import aten

# It is given a graph and "inference", "forward" or "backward". Its result takes a list of inputs.
Compiler = Callable[[GraphModule, str], Callable[[list[Any]], Any]]


def through_autograd(graph: GraphModule, example_inputs: Sequence[Any], compiler: Compiler) -> Any:
    def compiler_of(role: str) -> Callable[..., Any]:
        def compile_part(part: GraphModule, _: Sequence[Any]) -> Any:
            if role != "backward":
                prepare_forward(part)
            return compiler(part, role)

        return compile_part

    run = aot_autograd(
        fw_compiler=compiler_of("forward"),
        bw_compiler=compiler_of("backward"),
        inference_compiler=compiler_of("inference"),
        keep_inference_input_mutations=True,
    )
    # This pass would have Dynamo compile `masked_fill(mask, value)` again for each float `value`.
    tensorify = aot_graph_compile.tensorify_python_scalars
    aot_graph_compile.tensorify_python_scalars = lambda *_: None
    try:
        return run(graph, example_inputs)
    finally:
        aot_graph_compile.tensorify_python_scalars = tensorify


def prepare_forward(module: GraphModule) -> None:
    """Adjust a forward or an inference graph, and what AOTAutograd has noted about it."""
    about = TracingContext.get().fw_metadata
    about.bw_donated_idxs = []  # No saved tensor is overwritten, so `retain_graph=True` works.
    # Where the source returns an input that it wrote, the caller gets the input itself. So return
    # the write there, and not the new contents, which would need a copy.
    writes = module.graph.find_nodes(op="call_function", target=aten.copy_.default)
    by_contents = {write.args[1]: write for write in writes}
    output = module.graph.output_node()
    results = list(output.args[0])  # type: ignore[arg-type]
    first = len(about.tokens) + about.num_mutated_inp_runtime_indices
    for place, result in enumerate(about.output_info, first):
        if result.output_type is OutputType.is_input and place < len(results):
            results[place] = by_contents.get(results[place], results[place])
    output.args = (tuple(results),)
