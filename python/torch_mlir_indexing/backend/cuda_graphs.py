"""Lets the host wait for the bounds checks on CUDA, and not for the whole graph.

A check of a few indices that come straight from the inputs is repeated at the graph's start, and an
op there, the *signal*, records an event. So in a decoding step, whose last check is in its last
layer, the host hardly waits at all. Any other region records an event after its own checks.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from ..errors import DeviceError
from ..fx_nodes import arguments_of, is_tensor, library, node_arg, packet, tensors_of, value_of
from ..program import NamedFunction
from ..torch_compat import disable_current_modes
from . import layouts, ops
from .ops import aten
from .planning import Split
from .region import Region

_MAX_INDICES, _MAX_OPS = 1 << 16, 32
_MUCH_WORK = 1 << 28  # With fewer elements the GPU keeps up with the host, whose wait is short.
_BY_LIST = (aten.index, aten.index_put)  # Only these take negative indices.
_BY_DIM = (aten.gather, aten.index_select, aten.index_copy, aten.index_add, aten.scatter)
_DIVISIONS = (aten.div, aten.floor_divide, aten.remainder, aten.fmod)
_signals = threading.local()  # A thread waits for one CUDA graph before it launches the next.


def _signal_on(device: torch.device) -> tuple[Any, torch.Tensor, Any]:
    """Return this thread's event, and its flag in pinned memory as a tensor and as an array."""
    if (name := str(device)) not in vars(_signals):
        with torch.inference_mode(False):
            flag = torch.zeros((), dtype=torch.bool, device="cpu", pin_memory=True)
        vars(_signals)[name] = torch.cuda.Event(external=True), flag, flag.numpy()  # type: ignore[no-untyped-call]
    return vars(_signals)[name]  # type: ignore[no-any-return]


def _send(has_failed: torch.Tensor) -> None:
    event, flag, _ = _signal_on(has_failed.device)
    flag.copy_(has_failed, non_blocking=True)
    event.record()


# It is declared to write, so that it is never removed as dead code.
library.define("signal(Tensor(a!) failed) -> ()", tags=[torch.Tag.flexible_layout])
library.impl("signal", _send, "CompositeExplicitAutograd")
library.impl("signal", lambda *_: None, "Meta")


def can_capture(region: Region, function: NamedFunction | None, device: torch.device) -> bool:
    """Whether a CUDA graph can hold the call: it has no copy from the host, no wait for a size."""
    tensors = tensors_of(*region.inputs, *region.ops)
    fits = all(x.device == device and not free_unbacked_symbols(x) for x in tensors)
    try:
        with disable_current_modes():  # Nothing that lasts may be allocated in the graph's pool.
            is_loaded = function is not None and function.program.prepare_for_capture()
        return is_loaded and fits and region.has_input_on(device)
    except DeviceError:  # The first call hands the ops to PyTorch.
        return False


def needs_signal(split: Split, has_cuda_graphs: bool) -> bool:
    """Whether the graph is captured, or much work lies between the signal and the last check."""
    places = {x: n for n, x in enumerate(split.steps) if isinstance(x, Region)}
    late = [place for region, place in places.items() if early_limits(region) is None]
    between = split.steps[max(late, default=0) : max(places.values(), default=0)]
    work = sum(ops.size_of(step) for step in between if isinstance(step, Node))
    return split.settings.device.type == "cuda" and (has_cuda_graphs or work > _MUCH_WORK)


def cannot_fail(split: Split) -> bool:
    """Whether the graph has no checks, or only those that its own arithmetic makes sure of."""
    regions = (region for region, f in split.functions.items() if f.program.has_checks)
    return all(early_limits(region) == [] for region in regions)


def add_signal(graph: Graph, split: Split) -> Callable[[], bool]:
    """Return a function that waits for the signal, and says whether a check has failed."""
    device = split.settings.device
    inputs = (g.find_nodes(op="placeholder") for g in (split.graph, graph))
    copies: dict[Node, Node] = dict(zip(*inputs))
    limits = [x for region in split.functions for x in early_limits(region) or ()]
    late = {f.program for region, f in split.functions.items() if early_limits(region) is None}

    def copy(node: Node) -> Node:
        return copies.get(node) or copies.setdefault(node, graph.node_copy(node, copy))

    def add(op: Any, *args: Any, **kwargs: Any) -> Node:
        return graph.call_function(op, args, kwargs)

    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        flag = add(aten.full.default, [], False, dtype=torch.bool, device=device)
        for index, low, high in dict.fromkeys(limits):
            ends = add(aten.lt.Scalar, copy(index), low), add(aten.ge.Scalar, copy(index), high)
            is_out = add(aten.any.default, add(aten.logical_or.default, *ends))
            flag = add(aten.logical_or.default, flag, is_out)
        add(torch.ops.torch_mlir_indexing.signal.default, flag)

    def wait() -> bool:
        event, _, has_failed = _signal_on(device)
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return False  # The caller is making a CUDA graph, so nothing has run.
        event.synchronize()
        return bool(has_failed) or any(program.has_failed(wait_for_mark=True) for program in late)

    return wait


def early_limits(region: Region) -> list[tuple[Node, int, int]] | None:
    """Return each index with its range, or None if some check must wait for the region itself."""
    found = []
    for node in region.ops:
        if packet(node) in _BY_LIST:
            indices = dict(enumerate(arguments_of(node)["indices"]))
        elif packet(node) in _BY_DIM or packet(node) is aten.embedding:
            named = arguments_of(node)
            indices = {named.get("dim", 0): named.get("index") or named["indices"]}
        elif ops.is_indexing(node) or _may_divide_by_zero(node):
            return None
        else:
            continue
        sizes = [*map(layouts.fixed, value_of(node_arg(node)).shape)] or [1]
        for dim, index in indices.items():
            if index is not None and not _is_below(ops.base_of(index), sizes[dim] or 0):
                is_there = value_of(index).device == value_of(node).device
                if (size := sizes[dim]) is None or not is_there or not _is_cheap(index):
                    return None
                found.append((index, -size if packet(node) in _BY_LIST else 0, size))
    return found


def _may_divide_by_zero(node: Node) -> bool:
    is_integer = packet(node) in _DIVISIONS and not value_of(node).is_floating_point()
    return is_integer and (isinstance(node.args[1], Node) or not node.args[1])


def _is_below(index: Node, size: int) -> bool:
    """Whether the index is a remainder that is in range, as in a hash table."""
    divisor = index.args[1] if packet(index) is aten.remainder else None
    return isinstance(divisor, int) and 0 < divisor <= size


def _is_cheap(index: Node) -> bool:
    """Whether a few small ops make this integer index from the graph's inputs."""
    needed = [index]
    for node in needed:
        is_plain = packet(node) and not ops.has_effect(node) and not ops.is_indexing(node)
        is_small = is_tensor(node) and ops.size_of(node) <= _MAX_INDICES
        if not (is_plain or node.op == "placeholder") or not is_small or len(needed) > _MAX_OPS:
            return False
        needed += [operand for operand in node.all_input_nodes if operand not in needed]
    return value_of(index).dtype in (torch.int32, torch.int64)
