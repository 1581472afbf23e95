"""The configuration of a lit suite that tests patterns: see docs/patterns.md."""

import os
import shutil
import sysconfig
from typing import Any

import lit.formats


def configure(config: Any) -> None:
    """Call from `lit.cfg.py`. Every `.mlir` file in its folder is then a test.

    There `torch-mlir-opt` means `torch-mlir-indexing-opt`, and `FileCheck` and `not` work.
    """
    config.name, config.suffixes, config.excludes = "patterns", [".mlir"], ["Inputs"]
    config.test_format = lit.formats.ShTest()
    folders = [sysconfig.get_path("scripts"), config.environment["PATH"]]
    config.environment["PATH"] = os.pathsep.join(folders)
    for name in os.environ:
        if name.startswith("TMI_") or name in ("HOME", "PYTHONPATH"):
            config.environment[name] = os.environ[name]
    config.substitutions.append((r"\btorch-mlir-opt\b", "torch-mlir-indexing-opt"))
    if not shutil.which("FileCheck"):
        config.substitutions.append((r"\bFileCheck\b", "filecheck"))
