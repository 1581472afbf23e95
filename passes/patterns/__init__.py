"""One small pattern for each op. Importing a file registers its patterns."""

from . import composed, indexing, repairs  # noqa: F401
from .registry import PATTERNS, Pattern

__all__ = ["PATTERNS", "Pattern"]
