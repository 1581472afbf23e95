"""Which back ends this build of IREE's compiler has. The macOS wheel has none for CUDA."""

import functools
import os


def why_not_built(backend: str) -> str | None:
    """TMI_HIDDEN_BACKENDS=cuda lets Linux see what a Mac does."""
    if backend in _built() and backend not in os.environ.get("TMI_HIDDEN_BACKENDS", "").split(","):
        return None
    return f"{backend}: this build of IREE's compiler lacks that target, as the one for macOS does"


@functools.cache
def _built() -> list[str]:
    from iree.compiler import query_available_targets

    return list(query_available_targets())
