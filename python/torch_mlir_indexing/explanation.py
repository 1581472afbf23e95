"""`tmi.explain` says what becomes of each indexing op."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .compiler import client
from .compiler.job import Job
from .passes.dialect.remarks import Remark


@dataclass(frozen=True)
class Explanation:
    target: str
    ops: list[Remark]
    blockers: list[str]  # Everything that stops the build; empty if it succeeds.

    @classmethod
    def of(cls, job: Job) -> "Explanation":
        outcome = client.attempt(job)
        return cls(job.target.value, outcome.remarks, outcome.blockers)

    def __str__(self) -> str:
        lines = []
        for remark in self.ops:
            lines.append(f"{remark.line or '(no line)'}: {remark.op}({remark.shapes})")
            if remark.kernels or not self.blockers:
                kernels = "; ".join(remark.kernels) or "none of its own"
                lines += [f"    kernel: {kernels}", f"    storage: {remark.storage}"]
        if self.blockers:
            lines.append(f"The build for {self.target} is blocked by:")
            lines += [f"    {blocker}" for blocker in self.blockers]
        return "\n".join(lines) or "There are no indexing ops."


def explain(
    source: Any,
    args: Sequence[Any] = (),
    target: str | None = None,
    dynamic_shapes: Any = None,
    bounds: str = "error",
    deterministic: bool = False,
    *,
    kwargs: dict[str, Any] | None = None,
    flags: Sequence[str] = (),
    graph: str | None = None,
    programs: str | None = None,
) -> Any:
    """Compile as `compile` does, and say what happened in an `Explanation`. Print the result.

    With `graph`, compile as `torch.compile` does with these options, and say who runs each op.
    """
    if graph or programs:
        from .backend.explaining import explain_division

        options = dict(target=target, bounds=bounds, deterministic=deterministic, flags=flags)
        options |= {"graph": graph, "programs": programs}
        return explain_division(source, args, kwargs or {}, options, dynamic_shapes)
    from .api.compile_source import read_source  # It imports torch, which the command does without.

    job = Job.asking(target, bounds, deterministic, True, flags)
    read_source(job, source, args, kwargs, dynamic_shapes)
    return Explanation.of(job)
