"""Traces every source as if its tensors were on the CPU, so that their device never matters.

PyTorch's decompositions and torch-mlir's lowerings both depend on the device, and a program must
give the CPU's answer on every target.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.overrides import TorchFunctionMode

from ...fx_nodes import copy_of, memory_of
from ...torch_compat import FakeTensor, disable_current_modes, in_kernel_invocation, pytree

aten = torch.ops.aten

CPU = torch.device("cpu")
_HISTOGRAMS = (torch.histc, Tensor.histc, aten.histc.default)


class CpuCopies:
    """Copies tensors to the CPU, once for each storage, so that views and tied weights stay so."""

    def __init__(self) -> None:
        self._storages: dict[Any, Tensor] = {}  # By `memory_of`.
        self._tensors: dict[int, tuple[Tensor, Tensor]] = {}  # By id, with the original.

    def of(self, value: Any) -> Any:
        if not isinstance(value, Tensor) or isinstance(value, FakeTensor):
            return value
        if value.is_cpu or value.is_meta or value.layout is not torch.strided:
            return value
        if id(value) not in self._tensors:
            with disable_current_modes():
                self._tensors[id(value)] = value, self._copy(value)
        return self._tensors[id(value)][1]

    def _copy(self, tensor: Tensor) -> Tensor:
        plain = tensor.detach().resolve_conj().resolve_neg()
        key = memory_of(plain)
        if key not in self._storages:
            whole = plain.as_strided([plain.untyped_storage().nbytes() // plain.itemsize], [1], 0)
            self._storages[key] = whole.cpu()
        memory = self._storages[key].untyped_storage()
        moved = torch.empty(0, dtype=plain.dtype, device=CPU)
        moved.set_(memory, plain.storage_offset(), plain.shape, plain.stride())
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        return torch.nn.Parameter(moved, tensor.requires_grad) if is_parameter else moved

    @contextmanager
    def swapped_into(self, module: torch.nn.Module) -> Iterator[None]:
        """Replace the module's parameters, buffers and tensor attributes for a while."""
        with ExitStack() as undo:
            for part in module.modules():
                tables: list[Any] = [part._parameters, part._buffers, vars(part)]
                for table, name, old in [(t, *item) for t in tables for item in t.items()]:
                    if self.of(old) is not old:
                        undo.callback(table.__setitem__, name, old)
                        table[name] = self.of(old)
            yield


class OnCpu(TorchFunctionMode):
    """Gives each op the CPU as its device, and CPU copies of the constants that it reads.

    `home` is the type of the examples' device. A transfer to any other still copies, as in eager.
    """

    def __init__(self, copies: CpuCopies, home: str) -> None:
        super().__init__()
        self._copies, self._home = copies, home

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():  # Inside `torch.cond`, `while_loop` and the like.
            return func(*args, **kwargs or {})
        args, kwargs = pytree.tree_map(self._copies.of, (args, kwargs or {}))
        if func in _HISTOGRAMS and args and not args[0].is_floating_point():
            return integer_histogram(*args, **kwargs)
        place = kwargs.get("device")
        if func in (Tensor.cpu, Tensor.cuda):
            func, place, args, kwargs = Tensor.to, func.__name__, (args[0], CPU), {}
        elif func is Tensor.to and len(args) > 1 and isinstance(args[1], str | torch.device | int):
            place, args = args[1], (args[0], CPU, *args[2:])
        elif place is not None:
            kwargs["device"] = CPU
        # In the trace `x.device` is the CPU, so only a string can tell a transfer to it.
        if func is Tensor.to and place not in (None, CPU) and len(args) < 5:
            kind = "cuda" if isinstance(place, int) else torch.device(place).type
            kwargs["copy"] = kwargs.get("copy", False) or kind != self._home
        return func(*args, **kwargs)


def integer_histogram(x: Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> Any:
    """Count integers as CUDA's `histc` does. The CPU's takes only floats."""
    if x.is_floating_point():
        return NotImplemented
    counts, wide = x.new_zeros(bins, dtype=torch.promote_types(x.dtype, torch.int32)), x.long()
    low: Any = int(min)
    high: Any = int(max)
    if min == max:
        is_point = (wide.amin() == wide.amax()).long()
        low, high = wide.amin() - is_point, wide.amax() + is_point
    places = ((wide - low) * bins // (high - low)).clamp(0, bins - 1).flatten()
    is_inside = ((wide >= low) & (wide <= high)).flatten()
    return counts.index_add(0, places, is_inside.to(counts.dtype)).to(x.dtype)


def cpu_by_default() -> AbstractContextManager[Any]:
    """Undo `torch.set_default_device` for a while."""
    return nullcontext() if torch.get_default_device() == CPU else CPU


def home_of(examples: Any) -> str:
    """Return the type of the first device other than the CPU among the examples, or else `cpu`."""
    tensors = (leaf for leaf in pytree.tree_leaves(examples) if isinstance(leaf, Tensor))
    return next((tensor.device.type for tensor in tensors if not tensor.is_cpu), "cpu")


def program_on_cpu(program: ExportedProgram, copies: CpuCopies) -> ExportedProgram:
    """Move a program that was exported on another device. The original stays as it is."""
    modules = [part for part in program.graph_module.modules() if isinstance(part, GraphModule)]
    if home_of([node.meta.get("val") for part in modules for node in part.graph.nodes]) == "cpu":
        return program
    moved = copy_of(program.graph_module)
    _move_graph(moved)
    state, constants = (
        {name: copies.of(value) for name, value in tensors.items()}
        for tensors in (program.state_dict, program.constants)
    )
    signature = program.graph_signature
    return program._update(moved, signature, state_dict=state, constants=constants)


def _move_graph(module: GraphModule) -> None:
    for name, child in list(module.named_children()):
        if isinstance(child, GraphModule):
            setattr(module, name, nested := copy_of(child))
            _move_graph(nested)
    for node in module.graph.nodes:
        may_move = node.target in (aten.to.device, aten.to.dtype_layout) and len(node.args) < 5
        if may_move and node.meta["val"].device != node.args[0].meta["val"].device:
            node.update_kwarg("copy", True)  # A transfer copies, though it now stays on the CPU.
    for node in module.graph.nodes:
        if node.target is torch.ops.prims.device_put.default:  # A transfer, once decomposed.
            node.target, node.args, node.kwargs = aten.clone.default, node.args[:1], {}
        node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), _moved)
        if "val" in node.meta:
            node.meta["val"] = pytree.tree_map(_moved, node.meta["val"])
    module.recompile()


def _moved(value: Any) -> Any:
    """Move a fake tensor, and keep its storage, by which the front end finds aliases."""
    if isinstance(value, FakeTensor):
        with in_kernel_invocation(value.fake_mode):
            return FakeTensor(value.fake_mode, aten.alias(value).detach(), CPU)
    return CPU if isinstance(value, torch.device) else value
