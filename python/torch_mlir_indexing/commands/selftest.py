"""`torch-mlir-indexing selftest`: a table that is fit to paste into a bug report."""

import platform

import torch

from ..api.verify_source import verify
from ..errors import DeviceError
from ..metal.clang import find_clang
from ..metal.errors import EmulatorError
from ..runtime.devices import device_for
from ..targets import Target
from ..versions import TESTED, installed
from .selftest_cases import Case, cases


def selftest(only: str | None) -> bool:
    """Gives whether every case passed."""
    print(f"{platform.platform()}, Python {platform.python_version()}")
    print(", ".join(f"{name} {installed(name)}" for name in ("torch-mlir-indexing", *TESTED)))
    targets = [target for target in Target if only in (None, target) and _announce(target)]
    if not targets:
        return False
    print(f"\n{_row('case', *targets)}\n{_row('-' * 16, *['-' * 14] * len(targets))}")
    failures = []
    for case in cases():
        problems = {target: _problem(case, target) for target in targets}
        print(_row(case.name, *("FAILED" if p else "ok" for p in problems.values())), flush=True)
        failures += [f"\n{case.name} on {target}: {p}" for target, p in problems.items() if p]
    print(*failures, f"\n{len(failures)} failed" if failures else "\nAll passed.", sep="\n")
    return not failures


def _announce(target: Target) -> bool:
    try:
        if target is Target.METAL_EMULATED:
            find_clang()
        name = device_for(target, work=0).name
    except (DeviceError, EmulatorError) as error:
        print(f"{target}: not tested: {str(error).splitlines()[0]}")
        return False
    print(f"{target}: {platform.machine() if target.runs_on_host else name}")
    return True


def _problem(case: Case, target: Target) -> str | None:
    torch.use_deterministic_algorithms(case.deterministic)
    try:
        verify(case.function, [case.args], target, deterministic=case.deterministic)
    except Exception as error:  # Whatever it is, the table goes on.
        return None if type(error) is case.raises else f"{type(error).__name__}: {error}"
    finally:
        torch.use_deterministic_algorithms(False)
    return f"no {case.raises.__name__}" if case.raises else None


def _row(name: str, *cells: str) -> str:
    return f"| {name:<16} | " + " | ".join(f"{cell:<14}" for cell in cells) + " |"
