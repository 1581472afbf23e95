"""Makes a group of nodes, a *region*, into a function that can be compiled by itself.

The function takes and gives each dense tensor permuted so that it is contiguous.
"""

import hashlib
import linecache
import math
import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from ..manifest import ALIGNMENT
from ..passes.patterns.registry import find, mlir_name
from ..torch_compat import call_mutating_op
from . import layouts, ops
from .ops import aten, packet, prims, value_of
from .views import FreeNodes, compute_size


@dataclass(eq=False)
class Region:
    members: list[Node]
    free: FreeNodes
    inputs: list[Node] = field(default_factory=list)  # Tensors, then numbers.
    results: list[Node] = field(default_factory=list)
    # Each of these results is written over an input, or over a view of one.
    writes: dict[Node, Node] = field(default_factory=dict)
    is_mirrored: bool = False  # The writes go to copies on the device, which PyTorch cannot see.

    def __post_init__(self) -> None:
        self._inside = set(self.members)
        needed: dict[Node, None] = {}
        for member in self.members:
            self._collect(member, needed)
        self.inputs = sorted(needed, key=lambda node: not ops.is_tensor(node))
        self.function(torch.device("cpu"))  # It adds an input for each size that no tensor has.

    def write_inputs(self, finals: dict[Node, Node]) -> None:
        """Have the region write these inputs' final contents, where it computes them."""
        for old, new in finals.items():
            is_own = self.free.base(new) in self._inside and new not in self.writes
            if old in self.inputs and is_own and (new in self._inside or self.repeats(new)):
                self.writes[new] = old
        self.is_mirrored = bool(finals)

    def repeats(self, node: Node) -> bool:
        """Whether the region makes this free node itself."""
        if not self.free.is_view(node):
            return node in self.free
        base = self.free.base(node)
        is_own = base in self._inside or base in self.free
        return is_own or layouts.dense_order(value_of(base)) is not None

    def _collect(self, node: Node, needed: dict[Node, None]) -> None:
        for operand in self.free.operands(node):
            if self.repeats(operand):
                self._collect(operand, needed)
            elif operand not in self._inside:
                needed[operand] = None

    @property
    def ops(self) -> list[Node]:
        """The members, less those that only pick one of an op's results."""
        return [node for node in self.members if node.target is not operator.getitem]

    @property
    def claimed_ops(self) -> list[Any]:
        return [op for op in map(ops.op_of, self.members) if ops.is_claimed(op)]

    def has_input_on(self, device: torch.device) -> bool:
        return any(x.device == device for node in self.inputs for x in ops.tensors_of(node))

    @property
    def written(self) -> list[Node]:
        """The inputs that the region writes."""
        olds = self.writes.values()
        return [old if old in self.inputs else self.free.base(old) for old in olds]

    @property
    def returned(self) -> list[Node]:
        return [node for node in self.results if self.is_mirrored or node not in self.writes]

    @property
    def float_dtype(self) -> torch.dtype:
        """A Python float that varies is passed as a 0-d tensor of this dtype."""
        nodes = (node for member in self.members for node in (member, *member.all_input_nodes))
        is_wide = any(x.dtype is torch.float64 for node in nodes for x in ops.tensors_of(node))
        return torch.float64 if is_wide else torch.float32

    @property
    def work(self) -> float:
        """An estimate of the most elements that any one kernel visits."""
        visited = [
            x
            for member in self.members
            for node in _visited_by(member)
            for x in ops.tensors_of(node)
        ]
        is_in_place = all(node in self.writes for node in self.results)
        visited += [] if is_in_place else [x for n in self.returned for x in ops.tensors_of(n)]
        sizes = [[layouts.fixed(size) for size in x.shape] for x in visited]
        return max((math.prod(math.inf if n is None else n for n in s) for s in sizes), default=0)

    def parameters(self) -> list[tuple[torch.dtype | None, list[Any]]]:
        """Return each argument's dtype and sizes. An int has no dtype, and is its own size."""
        found: list[tuple[torch.dtype | None, list[Any]]] = []
        for value in map(value_of, self.inputs):
            if isinstance(value, torch.Tensor):
                order = layouts.dense_order(value) or range(value.ndim)
                found.append((value.dtype, [value.shape[dim] for dim in order]))
            elif isinstance(value, torch.SymFloat | float):
                found.append((self.float_dtype, []))
            else:
                found.append((None, [value]))
        return found

    def views(self) -> dict[int, torch.Tensor]:
        """Return a meta tensor for each argument that has gaps, repeats or an unaligned start."""
        values = enumerate(map(value_of, self.inputs))
        found = {n: layouts.as_passed(x) for n, x in values if isinstance(x, torch.Tensor)}
        return {
            number: x
            for number, x in found.items()
            if not x.is_contiguous() or x.storage_offset() * x.element_size() % ALIGNMENT
        }

    def function(self, device: torch.device) -> GraphModule:
        return _Copier(self, device).function()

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
        described += "".join(_source_of_pattern(op) for op in self.claimed_ops)
        return "region_" + hashlib.sha256(described.encode()).hexdigest()[:20]


def _visited_by(node: Node) -> list[Node]:
    if old := ops.updated_operand(node):
        return [operand for operand in node.all_input_nodes if operand is not old]
    return node.all_input_nodes if packet(node) in ops.REDUCTIONS else [node]


def _source_of_pattern(op: Any) -> str:
    """Return the text of the file that has a user's pattern, so that an edit changes the key."""
    found = find(mlir_name(op.name()))
    return "".join(linecache.getlines(found.place.rpartition(":")[0])) if found else ""


def _call_on_copies(op: Any, **kwargs: Any) -> Any:
    """Call a custom op on copies of the arguments that it writes, and return those too."""
    kwargs["_all_bases"] = [base.clone() for base in kwargs["_all_bases"]]
    return call_mutating_op(op, (), **kwargs)


class _Copier:
    """Copies a region's nodes, and the free nodes that they need, into a new graph."""

    def __init__(self, region: Region, device: torch.device) -> None:
        self._region, self._free, self._device, self._graph = region, region.free, device, Graph()
        self._copies: dict[Node, Any] = {}
        self._symbols: dict[Any, Any] = {}
        self._floats: set[Node] = set()  # The 0-d tensors that stand for Python floats.

    def function(self) -> GraphModule:
        region, graph = self._region, self._graph
        self._arguments = [graph.placeholder(f"arg{n}") for n in range(len(region.inputs))]
        for node, argument in zip(list(region.inputs), self._arguments):
            self._copies[node] = self._permuted(argument, node, back=True)
            if isinstance(value_of(node), torch.SymFloat):
                self._floats.add(argument)
        for member in region.members:
            self._copies[member] = self._copy(member)
        results = [self._permuted(self._copies[node], node) for node in region.returned]
        writes = [(self._use(old), self._use(new)) for new, old in region.writes.items()]
        for old, new in writes:
            self._call(aten.copy_.default, old, new)
        graph.output(tuple(results))
        return GraphModule(torch.nn.Module(), graph)

    def _call(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        return self._graph.call_function(target, args, kwargs)

    def _permuted(self, copy: Node, node: Node, back: bool = False) -> Node:
        order = layouts.dense_order(value_of(node)) if ops.is_tensor(node) else None
        if not order or order == sorted(order):
            return copy
        return self._call(aten.permute.default, copy, layouts.inverse(order) if back else order)

    def _use(self, node: Node) -> Any:
        if node not in self._copies:
            is_size = isinstance(value_of(node), torch.SymInt)
            self._copies[node] = self._size(value_of(node)) if is_size else self._copy(node)
        return self._copies[node]

    def _size(self, size: Any) -> Any:
        return compute_size(self._graph, size, self._symbol)

    def _symbol(self, symbol: Any) -> Node:
        if symbol not in self._symbols:
            places = (
                (node, dim)
                for node in filter(ops.is_tensor, self._region.inputs)
                for dim, size in enumerate(value_of(node).shape)
                if isinstance(size, torch.SymInt) and size.node.expr == symbol
            )
            given = self._free.symbols[symbol]
            if place := next(places, None):
                found = self._call(aten.sym_size.int, self._copies[place[0]], place[1])
            else:
                found = self._copies.get(given) or self._add_argument(given)
            self._symbols[symbol] = found
        return self._symbols[symbol]  # type: ignore[no-any-return]

    def _add_argument(self, node: Node) -> Node:
        graph, last = self._graph, self._arguments[-1] if self._arguments else None
        with graph.inserting_after(last) if last else graph.inserting_before(None):
            self._arguments.append(graph.placeholder(f"arg{len(self._arguments)}"))
        self._region.inputs.append(node)
        return self._arguments[-1]

    def _copy(self, node: Node) -> Node:
        is_fill = node in self._free and self._free.element_of(node) is not None
        copy = self._fill(node) if is_fill else self._op(node)
        copy.stack_trace = node.stack_trace
        return copy

    def _fill(self, node: Node) -> Node:
        value, element = value_of(node), self._free.element_of(node)
        sizes = [self._size(size) for size in value.shape]
        element = self._use(element) if isinstance(element, Node) else element
        if element in self._floats:
            return self._spread(element, sizes, value.dtype)
        return self._call(aten.full.default, sizes, element, dtype=value.dtype, device=self._device)

    def _spread(self, number: Node, sizes: Any, dtype: torch.dtype) -> Node:
        element = self._call(aten._to_copy.default, number, dtype=dtype)
        return self._call(aten.expand.default, element, sizes)

    def _op(self, node: Node) -> Node:
        target, kind = node.target, packet(node)
        args: Any = map_arg(node.args, self._use)
        kwargs: Any = dict(map_arg(node.kwargs, self._use))
        for name in ("pin_memory", "layout", "memory_format", "non_blocking"):
            kwargs.pop(name, None)
        if "device" in kwargs:
            kwargs["device"] = self._device
        if node.target in (aten.view.default, aten._unsafe_view.default):
            target = aten.reshape.default  # Strides in here need not be the graph's.
        elif kind is prims.convert_element_type:
            return self._call(aten._to_copy.default, args[0], dtype=args[1])
        elif kind is prims.iota:
            start, step, _ = map(kwargs.pop, ("start", "step", "requires_grad"))
            steps = self._call(aten.arange.default, *args, **kwargs)
            steps = steps if step == 1 else self._call(aten.mul.Tensor, steps, step)
            return steps if start == 0 else self._call(aten.add.Tensor, steps, start)
        elif target is ops.FUNCTIONALIZED:
            target = _call_on_copies
        if self._floats.isdisjoint(map(self._use, node.all_input_nodes)):
            return self._call(target, *args, **kwargs)
        if target is aten.scatter.value:
            sizes = self._graph.call_method("size", (args[2],))
            values = self._spread(args[3], sizes, value_of(node).dtype)
            return self._call(aten.scatter.src, *args[:3], values)
        if kind in ops.TAKE_TENSORS and kind is not aten.clamp and "alpha" not in kwargs:
            return self._call(getattr(torch, kind.__name__), *args, **kwargs)

        def as_number(operand: Node) -> Node:
            return self._call(aten.item.default, operand) if operand in self._floats else operand

        return self._call(target, *map_arg(args, as_number), **map_arg(kwargs, as_number))
