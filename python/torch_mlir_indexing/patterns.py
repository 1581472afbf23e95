"""Write a pattern of your own: see docs/patterns.md. Nothing here imports torch."""

from .passes.patterns.public import *  # noqa: F403
from .passes.patterns.public import __all__  # noqa: F401
