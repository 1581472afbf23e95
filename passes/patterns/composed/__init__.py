"""Patterns that use nothing but the public names, as a user's would."""

from . import grid_sample, statistics  # noqa: F401
