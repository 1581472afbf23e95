"""Running a program's recorded launches on PyTorch's own stream."""

from collections.abc import Sequence
from typing import Any

import torch

from ..launch.replay import Replay
from ..launch.stream import Stream
from ..manifest import Manifest, Signature
from . import faults
from .runner import Launch


def is_recorded(manifest: Manifest) -> bool:
    recorded = manifest.launches.get("functions", {})
    signatures = [*manifest.functions.values()]
    signatures += [signature.on_bases() for signature in signatures if signature.has_bases]
    return all(signature.symbol in recorded for signature in signatures)


class StreamRunner:
    shares_stream = True

    def __init__(self, stream: Stream, manifest: Manifest) -> None:
        self._stream, self._manifest = stream, manifest

    def entry_point(self, signature: Signature, state: Sequence[torch.Tensor]) -> Launch:
        manifest = self._manifest
        run = Replay(
            self._stream,
            manifest.launches["functions"][signature.symbol],
            [spec.kind == "tensor" for spec in signature.inputs if spec.kind != "constant"],
            state,
            [getattr(torch, dtype) for dtype in signature.results],
            lambda message: faults.from_message(message, manifest),
        ).run

        def launch(arguments: Sequence[Any]) -> list[Any]:
            try:
                return run(arguments)
            except Exception:
                self.finish()
                self.check()  # An earlier failure on the device may be the cause.
                raise

        return launch

    def finish(self) -> None:
        self._stream.finish()

    def start_marking(self) -> None:
        self._stream.keeps_marks = True

    def reach_checks(self) -> None:
        self._stream.reach_marks()

    def check(self) -> None:
        report = self._stream.read_report()
        if report[0]:
            error = faults.from_report(report, self._manifest)
            self._stream.clear_status()
            raise error from None
