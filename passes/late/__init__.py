"""Passes that run between IREE's phases. `named_passes.py` gives the phase of each."""
