"""Passes on the torch dialect, which run before and after the patterns."""
