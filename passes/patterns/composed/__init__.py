"""Patterns that use nothing but the public surface, as a user's would."""

from . import grid_sample, statistics  # noqa: F401
