"""Makes a group of nodes, a *region*, into a function that can be compiled by itself.

The function takes and gives each dense tensor permuted so that it is contiguous.
"""

import functools
import hashlib
import linecache
import operator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from ..fx_nodes import is_tensor, packet, tensors_of, value_of
from ..manifest import ALIGNMENT
from ..passes.patterns.registry import find, mlir_name
from ..torch_compat import call_mutating_op
from . import layouts, ops
from .ops import aten, prims


class Region:
    def __init__(self, members: list[Node], finals: dict[Node, Node] | None = None) -> None:
        """`finals` has the last contents of each input whose mirror the region is to write."""
        self.members, self._inside = members, set(members)
        self.ops = [node for node in members if node.target is not operator.getitem]
        self.claimed_ops = [op for op in map(ops.op_of, members) if ops.is_claimed(op)]
        self.results: list[Node] = []  # The members that other steps use; `schedule` finds them.
        self.is_mirrored, self.inputs = bool(finals), self._inputs_of(members)
        # Each of these results is written over an input, or over a view of one.
        self.writes = {
            new: old
            for old, new in (finals or {}).items()
            if old in self.inputs and ops.base_of(new) in self._inside
        }
        self.inputs = self._inputs_of([*members, *self.writes])

    def repeats(self, node: Node) -> bool:
        """Whether the region makes this free node itself."""
        base = ops.base_of(node)
        is_own = base in self._inside or ops.is_free(base)
        return ops.is_free(node) and (is_own or layouts.dense_order(value_of(base)) is not None)

    def _inputs_of(self, nodes: list[Node]) -> list[Node]:
        """Return the tensors that these nodes need, then the numbers that no tensor gives."""
        needed, symbols = list[Node](), list[Any]()

        def collect(node: Node) -> None:
            is_fill = ops.is_free(node) and packet(node) in ops.FILLS
            for operand in node.all_input_nodes:
                if not is_tensor(operand) and (is_fill or ops.is_free(operand)):
                    symbols.extend(sorted(value_of(operand).node.expr.free_symbols, key=str))
                elif self.repeats(operand):
                    collect(operand)
                elif operand not in self._inside:
                    needed.append(operand)

        for node in nodes:
            collect(node)
        known, given = _dimensions(needed), layouts.symbols_of(nodes[0].graph)
        needed += [given[symbol] for symbol in symbols if symbol not in known]
        return sorted(dict.fromkeys(needed), key=lambda node: not is_tensor(node))

    def has_input_on(self, device: torch.device) -> bool:
        return any(x.device == device for x in tensors_of(*self.inputs))

    @property
    def written(self) -> list[Node]:
        """The inputs that the region writes."""
        return [old if old in self.inputs else ops.base_of(old) for old in self.writes.values()]

    @property
    def returned(self) -> list[Node]:
        return [node for node in self.results if self.is_mirrored or node not in self.writes]

    def parameters(self) -> list[tuple[torch.dtype | None, list[Any]]]:
        """Return each argument's dtype and sizes. An int is its own size, and a float is 0-d."""
        dtypes = {x.dtype for x in tensors_of(*self.inputs, *self.members)}

        def describe(x: Any) -> tuple[torch.dtype | None, list[Any]]:
            if isinstance(x, torch.Tensor):
                return x.dtype, [x.shape[dim] for dim in layouts.dense_order(x) or range(x.ndim)]
            wide = torch.float64 if torch.float64 in dtypes else torch.float32
            return (wide, []) if isinstance(x, torch.SymFloat) else (None, [x])

        return [describe(value_of(node)) for node in self.inputs]

    def views(self) -> dict[int, torch.Tensor]:
        """Return a meta tensor for each argument that has gaps, repeats or an unaligned start."""
        passed = enumerate(map(layouts.as_passed, map(value_of, filter(is_tensor, self.inputs))))
        return {
            number: x
            for number, x in passed
            if not x.is_contiguous() or x.storage_offset() * x.element_size() % ALIGNMENT
        }

    def function(self, device: torch.device) -> GraphModule:
        """Copy the members, and the free nodes that they need, into a new graph."""
        graph, dimensions = Graph(), _dimensions(self.inputs)

        def permuted(copy: Node, node: Node, arrange: Any = list) -> Node:
            if isinstance(value_of(node), torch.SymFloat) and node in self.inputs:
                return graph.call_function(aten.item.default, (copy,))
            order = layouts.permutation_of(value_of(node))
            return (
                graph.call_function(aten.permute.default, (copy, arrange(order))) if order else copy
            )

        @functools.cache
        def size_of(symbol: Any) -> Any:
            if symbol not in dimensions:
                return copies[layouts.symbols_of(self.members[0].graph)[symbol]]
            tensor, dim = dimensions[symbol]
            return graph.call_function(aten.sym_size.int, (copies[tensor], dim))

        def use(node: Node) -> Any:
            if node not in copies and node not in self._inside and not is_tensor(node):
                copies[node] = layouts.compute_size(graph, value_of(node), size_of)
            elif node not in copies:
                copies[node] = _copy(graph, node, *map_arg((node.args, node.kwargs), use), device)
                copies[node].stack_trace = node.stack_trace
            return copies[node]

        arguments = [graph.placeholder(f"arg{n}") for n in range(len(self.inputs))]
        copies = {n: permuted(x, n, layouts.inverse) for n, x in zip(self.inputs, arguments)}
        for member in self.members:
            use(member)
        results = [permuted(copies[node], node) for node in self.returned]
        for pair in [(use(old), use(new)) for new, old in self.writes.items()]:
            graph.call_function(aten.copy_.default, pair)
        graph.output(tuple(results))
        return GraphModule(torch.nn.Module(), graph)

    def key(self, options: Any) -> str:
        """Return a name that regions share if one program serves them. Saved programs hold it."""
        nodes = self.function(torch.device("cpu")).graph.nodes
        numbers = {node: f"%{number}" for number, node in enumerate(nodes)}
        lines = [
            (
                str(node.target) if packet(node) else getattr(node.target, "__name__", node.op),
                map_arg((node.args, sorted(node.kwargs.items())), numbers.__getitem__),
            )
            for node in nodes
        ]
        # A trace holds for all ints of one kind: negative, 0, 1, or larger.
        kinds = [
            (dtype, [*map(layouts.fixed, sizes)])
            if dtype
            else max(min(layouts.example_of(sizes[0]), 2), -1)
            for dtype, sizes in self.parameters()
        ]
        views = [(n, x.stride(), x.storage_offset()) for n, x in self.views().items()]
        described = repr((lines, kinds, views, options))
        if torch.get_default_dtype() is not torch.float32:  # It is the dtype of `ints / 3`.
            described += str(torch.get_default_dtype())
        for pattern in filter(None, (find(mlir_name(op.name())) for op in self.claimed_ops)):
            described += "".join(linecache.getlines(pattern.place.rpartition(":")[0]))
        return "region_" + hashlib.sha256(described.encode()).hexdigest()[:20]


def _dimensions(nodes: list[Node]) -> dict[Any, tuple[Node, int]]:
    """Return, for each dynamic size, the first tensor and dimension that have it."""
    return {
        size.node.expr: (node, dim)
        for node in reversed([*filter(is_tensor, nodes)])
        for dim, size in reversed([*enumerate(value_of(node).shape)])
        if isinstance(size, torch.SymInt)
    }


def _copy(graph: Graph, node: Node, args: Any, options: Any, device: torch.device) -> Node:
    """Add `node` with these operands, in a form that our front end takes."""
    target: Any = node.target
    unused = ("pin_memory", "layout", "memory_format", "non_blocking")
    kwargs = {
        key: device if key == "device" else x for key, x in options.items() if key not in unused
    }
    if target in (aten.view.default, aten._unsafe_view.default):
        target = aten.reshape.default  # Strides in here need not be the graph's.
    elif target is aten.empty.memory_format:
        target, args = aten.full.default, (*args, 0)
    elif packet(node) is prims.convert_element_type:
        target, args, kwargs = aten._to_copy.default, args[:1], {"dtype": args[1]}
    elif packet(node) is prims.iota:
        start, step, _ = map(kwargs.pop, ("start", "step", "requires_grad"))
        steps = graph.call_function(aten.arange.default, args, kwargs)
        steps = steps if step == 1 else graph.call_function(aten.mul.Tensor, (steps, step))
        return steps if start == 0 else graph.call_function(aten.add.Tensor, (steps, start))
    elif target is ops.FUNCTIONALIZED:
        target = _call_on_copies
    return graph.call_function(target, args, kwargs)


def _call_on_copies(op: Any, **kwargs: Any) -> Any:
    """Call a custom op on copies of the arguments that it writes, and return those too."""
    kwargs["_all_bases"] = [base.clone() for base in kwargs["_all_bases"]]
    return call_mutating_op(op, (), **kwargs)
