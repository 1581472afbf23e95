"""What goes to the compiler's process and what comes back. Both travel as pickles."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..manifest import Manifest
from ..passes.dialect.remarks import Remark
from ..passes.options import Options
from ..targets import Target


@dataclass
class Job:
    target: Target
    options: Options = field(default_factory=Options)
    tune: bool = True
    flags: Sequence[str] = ()
    ir: bytes = field(default=b"", repr=False)
    name: str = "<module>"  # The name of the file that holds `ir`, for messages.
    from_python: bool = False  # Our front end made the IR, and knows its signatures.
    sizes_are_narrow: bool = False  # No dynamic size can take a tensor past 32-bit addresses.
    emit: str = ""  # If it names a stage, the outcome's module is the IR after that, as text.
    patterns: bytes = b""  # The user's own patterns, as `passes.patterns.loading.pack` gives them.
    is_tuned: bool = False  # Only the late passes are left. The outcome is their IR, as text.

    @classmethod
    def asking(
        cls, target: str | None, bounds: str, deterministic: bool, tune: bool, flags: Sequence[str]
    ) -> "Job":
        """Check these options, and return a job that has them and no IR yet."""
        options = Options.parse(bounds, deterministic)
        if isinstance(flags, str) or not all(isinstance(flag, str) for flag in flags):
            raise TypeError(f"flags must be a list of strings, not {flags!r}")
        chosen = Target.parse(target)
        return cls(chosen, replace(options, target=chosen.value), bool(tune), list(flags))


@dataclass
class Outcome:
    manifest: Manifest
    module: bytes = b""
    blockers: list[str] = field(default_factory=list)  # Why there is no module.
    remarks: list[Remark] = field(default_factory=list)
    imported: dict[str, str] = field(default_factory=dict)  # Stamps of files that patterns needed.
