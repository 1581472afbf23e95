"""Turns OpInfo samples into cases in which every tensor is a run-time input."""

import functools
import random
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ..batch import batches
from ..case import Case, case
from ..check import Problems, check_cases, faults

OPS = (
    *("index_put", "__getitem__", "index_select", "gather", "take", "take_along_dim"),
    *("scatter", "scatter_add", "scatter_reduce", "index_add", "index_copy", "index_fill"),
    *("index_reduce", "put", "masked_fill", "masked_scatter", "masked_select"),
    *("nonzero", "nonzero_static"),
    *("sort", "argsort", "topk", "kthvalue", "argmax", "argmin"),
    *("cumsum", "searchsorted", "bucketize", "isin", "unique", "unique_consecutive"),
    *("repeat_interleave", "nn.functional.embedding", "nn.functional.embedding_bag"),
    *("_segment_reduce", "median", "mode", "cummax", "cummin", "nn.functional.grid_sample"),
)
DTYPES = ("float32", "bool", "uint8", "int64", "float16", "bfloat16", "float64")

MAX_SAMPLES = 110  # Of an op that has more, as many are drawn as `DRAWN_SAMPLES` says.
DRAWN_SAMPLES = 40

_REDUCING = (
    *("scatter_add", "scatter_reduce", "index_add", "index_reduce", "cumsum", "_segment_reduce"),
    *("nn.functional.embedding", "nn.functional.embedding_bag", "nn.functional.grid_sample"),
)


def cases_of(op: str, dtype_name: str) -> list[Case]:
    """None where eager itself lacks the dtype."""
    dtype = getattr(torch, dtype_name)
    cases = []
    for info in _infos()[op]:
        if dtype in info.supported_dtypes("cpu"):
            label = "_".join(filter(None, [op, info.variant_test_name, dtype_name]))
            # OpInfo seeds each sample itself.
            for number, sample in enumerate(info.sample_inputs("cpu", dtype)):
                cases.append(_case(f"{label}_{number}", info, sample, dtype))
    return cases if len(cases) <= MAX_SAMPLES else random.Random(op).sample(cases, DRAWN_SAMPLES)


def target_and_route(place: str) -> tuple[str, str]:
    """ "cpu from turbine" is the README's commands on turbine's MLIR; "cpu" is `tmi.compile`."""
    target, _, route = place.partition(" from ")
    return target, route or "direct"


def check(place: str, dtype: str, op: str) -> tuple[int, Problems]:
    """How many samples can be imported, and those that fail."""
    target, route = target_and_route(place)
    cases, problems = cases_of(op, dtype), {}
    for batch in batches(cases, 25):
        problems |= check_cases(batch, target, route=route)
    return len(cases) - len(problems) + len(faults(problems)), faults(problems)


def op_infos() -> list[Any]:
    """They hold PyTorch's own functions, two of which PyTorch Geometric replaces on import."""
    own = {name: getattr(torch._C._VariableFunctions, name) for name in ("index_select", "select")}
    with patch.multiple(torch, **own):
        from torch.testing._internal.common_methods_invocations import op_db

    return op_db


@functools.cache
def _infos() -> dict[str, list[Any]]:
    return {op: [info for info in op_infos() if info.name == op] for op in OPS}


def as_function(info: Any, sample: Any) -> tuple[Any, list[Tensor]]:
    """The op as a function of the sample's tensors, and those tensors."""
    leaves, layout = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]

    def function(*given: Tensor) -> Any:
        supply = iter(given)
        filled = [next(supply) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        arguments, keywords = pytree.tree_unflatten(filled, layout)
        return info.op(*arguments, **keywords)

    return function, tensors


def _case(name: str, info: Any, sample: Any, dtype: torch.dtype) -> Case:
    function, tensors = as_function(info, sample)
    if info.name in ("topk", "kthvalue"):
        function = _whichever_tie(function, info.name, sample)
    elif info.name in ("sort", "argsort") and _has_open_ties(function, tensors[0]):
        function = _whichever_order(function)
    reduces = _reduces(info.name, sample)
    return case(
        name,
        function,
        lambda: tuple(tensor.detach().clone() for tensor in tensors),
        tolerance=_tolerance(dtype) if reduces else 0.0,
        # Eager on a CPU leaves the last of racing writes, which only this option promises.
        deterministic=not reduces and _writes_race(info.name, sample),
    )


def _whichever_tie(function: Any, op: str, sample: Any) -> Any:
    """Eager leaves open which of equal keys it takes, so the keys at the indices are compared.

    So is whether the indices differ, and an unsorted `topk` is put in order.
    """
    _, dim, *flags = [*sample.args, -1][: max(len(sample.args), 2)]

    def keys(x: Tensor) -> tuple[Tensor, ...]:
        values, indices = function(x)
        if indices.ndim < x.ndim:
            indices = indices.unsqueeze(dim)
        taken = x.gather(dim, indices)
        hits = torch.zeros_like(x, dtype=torch.int32).scatter(dim, indices, 1).sum()
        if op == "topk" and flags[1:] == [False]:
            values, taken = values.sort(dim).values, taken.sort(dim).values
        return values, taken, hits

    return keys


def _has_open_ties(function: Any, x: Tensor) -> bool:
    """Whether eager's order of equal keys is not the stable one, as with AVX-512 it may not be."""
    if x.ndim != 1:
        return False
    indices = pytree.tree_leaves(function(x))[-1]
    keys = x[indices]
    return bool(((keys[1:] == keys[:-1]) & (indices[1:] < indices[:-1])).any())


def _whichever_order(function: Any) -> Any:
    """The keys at the indices are compared, and how often each index comes."""

    def keys(x: Tensor) -> tuple[Tensor, ...]:
        *values, indices = pytree.tree_leaves(function(x))
        ones = torch.ones_like(indices)
        return *values, x[indices], torch.zeros_like(indices).index_add(0, indices, ones)

    return keys


def _reduces(op: str, sample: Any) -> bool:
    if op == "put":
        return bool(sample.args[2])
    return op in _REDUCING or any(sample.kwargs.get(key) for key in ("accumulate", "reduce"))


def _tolerance(dtype: torch.dtype) -> float:
    """A few roundings of partial sums, whose terms go up to 9."""
    if not dtype.is_floating_point:
        return 0.0
    return torch.finfo(dtype).eps * (16 if dtype.itemsize == 2 else 128)


def _writes_race(op: str, sample: Any) -> bool:
    if not isinstance(sample.input, Tensor):
        return False
    hits, arguments = torch.zeros(sample.input.shape), sample.args
    if op == "scatter" and isinstance(arguments[2], Tensor):
        hits.scatter_add_(arguments[0], arguments[1], torch.ones(arguments[1].shape))
    elif op == "index_copy":
        return arguments[1].unique().numel() < arguments[1].numel()
    elif op == "put":
        hits.put_(arguments[0], torch.ones(arguments[0].shape), accumulate=True)
    elif op == "index_put":
        hits.index_put_(arguments[0], torch.ones(()), accumulate=True)
    return bool((hits > 1).any())
