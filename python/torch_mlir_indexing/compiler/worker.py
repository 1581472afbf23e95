"""The compiler's process: `python -m torch_mlir_indexing.compiler.worker JOB [OUTCOME]`."""

import os
import signal
import sys
import threading
from pathlib import Path

from .job import Job
from .stages import run


def main(request: str, reply: str | None = None) -> None:
    # Only the names of steps go to the parent's pipe; whatever else is printed goes to the log.
    steps = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if reply:
        threading.Thread(target=_end_with_parent, daemon=True).start()
    job = Job.decode(Path(request).read_bytes())
    outcome = run(job, lambda step: print(step, file=steps, flush=True))
    if reply:
        Path(reply).write_bytes(outcome.encode())
    else:
        print("\n".join(outcome.blockers) or "compiled", flush=True)
    os._exit(0)  # Taking the compiler apart is slow, and gains nothing.


def _end_with_parent() -> None:
    while os.read(0, 1):
        pass
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
