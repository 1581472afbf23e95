"""The emitter for tuned programs: it leaves requests, which become kernels later."""

from ..analysis.poly import ceil_div
from ..emit.combine import Combine
from ..emit.emitter import Access, Check, Emitter, Tally
from ..emit.index import TRUSTED, Index
from ..ir.dtypes import I32
from ..ir.tensor import Tensor
from ..options import Options
from .requests import (
    WORD_BITS,
    Assign,
    Compact,
    Compute,
    Count,
    Gather,
    Requests,
    Scatter,
    Story,
    Verify,
)


class KernelEmitter(Emitter):
    def __init__(self, requests: Requests, options: Options, story: Story) -> None:
        super().__init__(requests.builder, options, story.op)
        self._place = requests.place
        self._story = story

    def compute(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.is_empty else self._place(Compute(self._story, False, tensor))[0]

    def _gather(self, access: Access, source: Tensor) -> Tensor:
        checks = self.index_checks(access, source)
        return self._place(Gather(self._story, False, source, access, checks))[0]

    def _scatter(self, access: Access, target: Tensor, values: Tensor, combine: Combine) -> Tensor:
        checks = self.index_checks(access, target)
        request = Scatter(self._story, target, target.shape, None, values, access, checks, combine)
        return self._place(request)[0]

    def _select(self, mask: Tensor, values: Tensor, target: Tensor) -> Tensor:
        return self._place(Assign(self._story, target, target.shape, None, values, mask))[0]

    def _reduce(self, tensor: Tensor, combine: Combine, start: Tensor) -> Tensor:
        # IREE would reduce the whole tensor in a single group.
        index = Index(self.full(tensor.shape, 0, I32), TRUSTED)
        access = Access(self.plan.advanced([1], [tensor.shape]), (index,))
        return self.scatter(access, start.at_least_1d(), tensor, combine).reshape([])

    def _tally(self, mask: Tensor) -> Tally:
        words = (ceil_div(mask.count(), WORD_BITS),)
        total, *progress = self._place(Count(self._story, mask, words))
        return Tally(mask, total, tuple(progress))

    def _compact(self, tally: Tally, values: Tensor, target: Tensor) -> Tensor:
        request = Compact(self._story, target, target.shape, None, values, tally.progress)
        return self._place(request)[0]

    def _check(self, check: Check) -> None:
        self._place(Verify(self._story, check))
