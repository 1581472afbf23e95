"""Runs compiled programs, and imports no compiler. `program.py` puts these parts together."""
