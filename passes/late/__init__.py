"""Passes that run between IREE's phases. Those that work round its faults are in `upstream/`."""
