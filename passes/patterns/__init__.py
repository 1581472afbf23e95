"""One small pattern for each op. Importing a file registers its patterns."""

from . import (  # noqa: F401
    arithmetic,
    bags,
    counting,
    index_put,
    masks,
    ordering,
    reads,
    searching,
    segments,
    unique,
    writes,
)
from .registry import PATTERNS, Pattern

__all__ = ["PATTERNS", "Pattern"]
