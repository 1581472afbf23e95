"""The versions of our dependencies that the tests have run with."""

import functools
import warnings
from importlib import metadata

TESTED = {
    "torch": ("2.11", "2.12", "2.13", "2.14", "2.15", "2.16"),
    "torch-mlir": ("20261001",),
    "iree-base-compiler": ("3.14",),
    "iree-base-runtime": ("3.14",),
}
_warned: set[str] = set()


@functools.cache
def installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def warn_if_untested(*packages: str) -> None:
    """Give one warning for the packages of untested versions, and name each only once."""
    untested = [name for name in packages if name not in _warned and not _is_tested(name)]
    _warned.update(untested)
    if untested:
        listed = "; ".join(
            f"{name} {installed(name)} (tested: {', '.join(TESTED[name])})" for name in untested
        )
        warnings.warn(f"torch-mlir-indexing has not been tested with {listed}", stacklevel=3)


def _is_tested(package: str) -> bool:
    version = installed(package)
    return version is None or any(f"{version}.".startswith(f"{v}.") for v in TESTED[package])
