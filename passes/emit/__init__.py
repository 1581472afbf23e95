"""Builds what patterns emit: reads, writes, checks and compactions."""
