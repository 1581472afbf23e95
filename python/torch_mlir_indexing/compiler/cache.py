"""Finished compiles on disk. An entry appears whole or not at all, so processes can share them."""

import functools
import hashlib
import os
from contextlib import suppress
from pathlib import Path

from ..files import cache_folder, replacing
from ..targets import processor_features, usable_cores
from ..versions import installed
from .job import Job, Outcome

_DIGEST_BYTES = 32


def key_of(job: Job) -> str:
    machine = (processor_features(), usable_cores(), installed("iree-base-compiler"))
    switches = [os.environ.get(name) for name in ("TMI_EMULATOR_FAST_MATH", "TMI_HIDDEN_BACKENDS")]
    return hashlib.sha256(
        _our_sources() + repr((machine, switches)).encode() + job.encode()
    ).hexdigest()


def get(key: str) -> Outcome | None:
    try:
        data = (cache_folder("programs") / key).read_bytes()
    except OSError:
        return None
    digest, contents = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
    return Outcome.decode(contents) if hashlib.sha256(contents).digest() == digest else None


def put(key: str, outcome: Outcome) -> None:
    contents = outcome.encode()
    # A full or read-only disk costs a later compile, not this one.
    with suppress(OSError), replacing(cache_folder("programs") / key) as file:
        file.write(hashlib.sha256(contents).digest())
        file.write(contents)


@functools.cache
def _our_sources() -> bytes:
    digest = hashlib.sha256()
    for folder, _, names in sorted(os.walk(Path(__file__).parents[1], followlinks=True)):
        for name in sorted(names):
            if name.endswith((".py", ".h", ".cc")):
                digest.update(Path(folder, name).read_bytes())
    return digest.digest()
