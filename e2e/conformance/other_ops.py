"""The largest float32 sample of each op outside the indexing family.

Such an op need not compile, but it must never give a wrong answer.
"""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ..batch import compile_batch
from ..case import Case, case
from ..check import Problems, Run
from ..verdicts import Verdict, file_of, judge
from . import elementwise
from .samples import OPS, as_function, op_infos, target_and_route

_TOLERANCE = 2e-4
_LINEAR_ALGEBRA = (
    *("linalg.", "cholesky", "lu", "qr", "svd", "geqrf", "ormqr", "triangular_solve"),
    *("pinverse", "logdet", "matrix_exp", "pca_lowrank", "norm.nuc"),
)
_SPECIAL = ("special.", "signal.", "i0", "igamma", "polygamma", "digamma", "lgamma", "mvlgamma")
_OTHER_KINDS = ("fft.", "stft", "istft", "sparse.", "to_sparse", "masked.", "jiterator")
_NO_ONE_ANSWER = (
    *("empty", "new_empty", "resize_", "rand", "normal", "uniform", "bernoulli", "multinomial"),
    *("cauchy", "exponential", "geometric", "log_normal", "nn.functional.fractional_max_pool"),
    *("nn.functional.dropout", "nn.functional.alpha_dropout", "nn.functional.rrelu"),
    "nn.functional.feature_alpha_dropout.with_train",
)
_LEFT_OUT = (*_LINEAR_ALGEBRA, *_SPECIAL, *_OTHER_KINDS, *_NO_ONE_ANSWER)


def names() -> list[str]:
    return list(_infos())


def check(place: str, ops: Sequence[str]) -> dict[str, Verdict]:
    """`ops` are of `names`, or of `elementwise.names`."""
    target, route = target_and_route(place)

    def attempt(part: Sequence[Case]) -> Problems:
        return Run(compile_batch(part, target, route=route), part, target, route).problems()

    with warnings.catch_warnings(action="ignore"):  # Eager's, about the samples.
        return judge(attempt, [elementwise.cases().get(op) or _largest(op) for op in ops])


@functools.cache
def _infos() -> dict[str, Any]:
    named = {
        ".".join(filter(None, [info.name, info.variant_test_name])): info for info in op_infos()
    }
    return {
        name: info
        for name, info in named.items()
        if torch.float32 in info.supported_dtypes("cpu")
        and info.name not in OPS
        and not name.startswith(_LEFT_OUT)
    }


def _largest(op: str) -> Case:
    info = _infos()[op]
    made = [as_function(info, sample) for sample in _samples(info)]
    function, tensors = max(made, key=lambda pair: sum(x.numel() for x in pair[1]))
    function.__code__ = function.__code__.replace(co_filename=file_of(op))
    return case(op, function, lambda: tuple(map(_fresh, tensors)), tolerance=_TOLERANCE)


def _samples(info: Any) -> list[Any]:
    def is_repeatable(sample: Any) -> bool:
        is_dense = all(x.layout is torch.strided for x in _tensors(sample))
        return is_dense and not sample.kwargs.get("dropout_p") and not _drops_out(info, sample)

    return list(filter(is_repeatable, info.sample_inputs("cpu", torch.float32)))


def _drops_out(info: Any, sample: Any) -> bool:
    return info.name.endswith("multi_head_attention_forward") and bool(sample.args[9])


def _tensors(sample: Any) -> list[Tensor]:
    leaves = pytree.tree_leaves((sample.input, sample.args, sample.kwargs))
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _fresh(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)
