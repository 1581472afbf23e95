"""Computes the key under which the disk cache keeps a finished compile."""

import functools
import hashlib
import os
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from ..metal.clang import find_clang
from ..metal.errors import EmulatorError
from ..targets import Target
from ..targets.cpu import processor_features, usable_cores
from .job import Job

_PACKAGES = ("iree-base-compiler", "torch-mlir", "numpy", "torch")  # The worker depends on these.
_SETTINGS = ("IREE_", "TMI_EMULATOR_FAST_MATH", "TMI_HIDDEN_BACKENDS", "TMI_VERIFY_IR")


def key_of(job: Job) -> str:
    """Hash the job, the machine, and all the code that compiling it would run."""
    settings = sorted(pair for pair in os.environ.items() if pair[0].startswith(_SETTINGS))
    tools = (*map(_build_of, _PACKAGES), _clang_for(job), settings)
    text = repr((processor_features(), usable_cores(), tools, job))
    return hashlib.sha256(_our_sources() + text.encode() + job.ir).hexdigest()


def _our_sources() -> bytes:
    """Hash this package's files as they are now, since each worker reads them afresh."""
    digest, home = hashlib.sha256(), Path(__file__).parents[1]
    for folder, _, names in sorted(os.walk(home, followlinks=True)):
        for path in (Path(folder, name) for name in sorted(names) if "__pycache__" not in folder):
            with suppress(OSError):  # Such as an editor's lock, which is a link to nowhere.
                contents = hashlib.sha256(path.read_bytes()).digest()
                digest.update(os.fsencode(path.relative_to(home)) + contents)
    return digest.digest()


@functools.cache
def _build_of(package: str) -> str | None:
    """Hash a package's list of files, which tells apart two builds of one version."""
    try:
        found = metadata.distribution(package)
    except metadata.PackageNotFoundError:
        return None
    return hashlib.sha256(f"{found.version} {found.read_text('RECORD')}".encode()).hexdigest()


def _clang_for(job: Job) -> str | None:
    try:
        return find_clang().version if job.target == Target.METAL_EMULATED else None
    except EmulatorError:  # The worker reports it.
        return None
