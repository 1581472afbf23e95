"""Runs every *.mlir here: `.venv/bin/lit lit_tests`."""

import sys

from torch_mlir_indexing.lit import configure

configure(config)  # noqa: F821 (lit provides it)
config.available_features.add(sys.platform)  # noqa: F821
