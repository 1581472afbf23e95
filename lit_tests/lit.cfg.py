"""Runs every *.mlir here: `.venv/bin/lit lit_tests`."""

from torch_mlir_indexing.lit import configure

configure(config)  # noqa: F821 (lit provides it)
