"""The compiler's process: `python -m torch_mlir_indexing.compiler.worker JOB [OUTCOME]`."""

import os
import pickle
import signal
import sys
import threading
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from ..files import stamp_of
from .pipeline import Compilation

_DIALECTS = ("torch", "torch_c", "tm_tensor", "tmi", "spirv")


def main(request: str, reply: str | None = None) -> None:
    # Only the names of steps go to the parent's pipe; whatever else is printed goes to the log.
    steps = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if reply:
        threading.Thread(target=_end_with_parent, daemon=True).start()
    _spare_failing_imports()
    job, before = pickle.loads(Path(request).read_bytes()), set(sys.modules)
    outcome = Compilation(job, lambda step: print(step, file=steps, flush=True)).run()
    if job.patterns:  # The cache must check the files that they import.
        files = [getattr(sys.modules[name], "__file__", None) for name in {*sys.modules} - before]
        outcome.imported = {file: stamp_of(file) for file in files if file}
    if reply:
        Path(reply).write_bytes(pickle.dumps(outcome))
    else:
        print("\n".join(outcome.blockers) or "compiled", flush=True)
    os._exit(0)  # Taking the compiler apart is slow, and gains nothing.


def _spare_failing_imports() -> None:
    """Stub the missing dialect modules, which the bindings would try to import for every op."""
    for dialect in _DIALECTS:
        name = f"iree.compiler.dialects.{dialect}"
        if find_spec(name) is None:
            sys.modules[name] = ModuleType(name)


def _end_with_parent() -> None:
    while os.read(0, 1):
        pass
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
