"""What goes to the compiler's process and what comes back. Each is a line of JSON, then bytes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from ..manifest import Manifest, Signature, StateEntry
from ..passes.options import Options
from ..targets import Target


@dataclass
class Job:
    ir: bytes
    name: str  # The name of the file that holds `ir`, for messages.
    target: str
    bounds: str = "error"
    deterministic: bool = False
    tune: bool = True
    flags: list[str] = field(default_factory=list)
    from_python: bool = False  # Our front end made the IR, and knows its signatures.
    sizes_are_narrow: bool = False  # No dynamic size can take a tensor past 32-bit addresses.
    emit: str = ""  # If it names a stage, the outcome's module is the IR after that, as text.
    patterns: str = ""  # The user's own patterns, as `passes.patterns.loading.pack` gives them.
    is_tuned: bool = False  # Only the late passes are left. The outcome is their IR, as text.

    @classmethod
    def asking(
        cls, target: str | None, bounds: str, deterministic: bool, tune: bool, flags: Sequence[str]
    ) -> "Job":
        """Check these options, and return a job that has them and no IR yet."""
        mode = Options.parse(bounds, deterministic).bounds.value
        if isinstance(flags, str) or not all(isinstance(flag, str) for flag in flags):
            raise TypeError(f"flags must be a list of strings, not {flags!r}")
        name = Target.parse(target).value
        return cls(b"", "<module>", name, mode, deterministic, bool(tune), list(flags))

    def encode(self) -> bytes:
        return _encode(vars(self), "ir")

    @classmethod
    def decode(cls, data: bytes) -> "Job":
        return cls(**_decode(data, "ir"))


@dataclass
class Outcome:
    module: bytes = b""
    blockers: list[str] = field(default_factory=list)  # Why there is no module.
    remarks: list[dict[str, Any]] = field(default_factory=list)
    signatures: dict[str, dict[str, Any]] = field(default_factory=dict)  # Read from the IR.
    queued: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    work: int | None = None
    kernels: dict[str, str] = field(default_factory=dict)
    processor: list[str] = field(default_factory=list)
    parameter_scopes: list[str] = field(default_factory=list)
    launches: dict[str, Any] = field(default_factory=dict)
    is_in_order: bool = False
    device_features: list[str] = field(default_factory=list)
    index_errors: list[str] = field(default_factory=list)
    imported: dict[str, str] = field(default_factory=dict)  # Stamps of files that patterns needed.

    def encode(self) -> bytes:
        return _encode(vars(self), "module")

    @classmethod
    def decode(cls, data: bytes) -> "Outcome":
        return cls(**_decode(data, "module"))

    def manifest(
        self, job: Job, functions: dict[str, Signature], state: list[StateEntry]
    ) -> Manifest:
        read = {name: Signature.from_json(data) for name, data in self.signatures.items()}
        shared = {each.name for each in fields(Manifest)} & vars(self).keys()
        return Manifest(
            target=job.target,
            functions=functions or read,
            state=state,
            fresh_results=job.tune and job.from_python,
            **{name: getattr(self, name) for name in shared},
        )


def _encode(values: dict[str, Any], payload: str) -> bytes:
    header = json.dumps({name: value for name, value in values.items() if name != payload})
    return b"\n".join([header.encode(), values[payload]])


def _decode(data: bytes, payload: str) -> dict[str, Any]:
    header, _, rest = data.partition(b"\n")
    return {**json.loads(header), payload: rest}
