"""Runs IREE's compiler in this process, a few phases at a time."""

import ctypes
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from iree.compiler import ir
from iree.compiler.api import Output, Session, Source, ctypes_dl

from ..passes.errors import Refusal, Refused
from .diagnostics import shortened


class IreeSession:
    """One compile by IREE. A process can make only one, since some of IREE's flags are global."""

    def __init__(self, ours: Sequence[str], users: Sequence[str]) -> None:
        """Start with our flags and the user's, which override ours of the same name."""
        overridden = {flag.partition("=")[0] for flag in users}
        flags = [*(flag for flag in ours if flag.partition("=")[0] not in overridden), *users]
        self.flags = {name: value for name, _, value in (flag.partition("=") for flag in flags)}
        ctypes_dl._initializeGlobalCL("iree-compile", *flags)
        self._session = Session()
        self._errors: list[Refusal] = []
        self._session.context.attach_diagnostic_handler(self._note)
        self._invocation = self._session.invocation()
        self._reached = "start"
        # Parsing verifies the input. To verify after every pass takes a quarter of the time.
        self._set("VerifyIR", ctypes.c_bool(os.environ.get("TMI_VERIFY_IR") == "1"))

    def parse(self, bytecode: bytes) -> None:
        with tempfile.NamedTemporaryFile(suffix=".mlirbc") as file:
            Path(file.name).write_bytes(bytecode)
            self._require(self._invocation.parse_source(Source.open_file(self._session, file.name)))
        self.module = self._invocation.export_module()
        self._invocation.import_module(self.module)

    def run_to(self, phase: str) -> None:
        self._set("CompileFromPhase", self._reached.encode())
        self._set("CompileToPhase", phase.encode())
        self._require(self._invocation.execute())
        self._reached = phase

    def finish(self) -> bytes:
        self.run_to("end")
        output = Output.open_membuffer()
        self._invocation.output_vm_bytecode(output)
        return bytes(output.map_memory())

    def _set(self, option: str, value: Any) -> None:
        """Call a setter of the C interface that its Python wrapper leaves out."""
        setter = ctypes_dl._dylib[f"ireeCompilerInvocationSet{option}"]
        setter(ctypes.c_void_p(self._invocation._inv_p), value)

    def _note(self, diagnostic: Any) -> bool:
        if diagnostic.severity == ir.DiagnosticSeverity.ERROR:
            self._errors.append(shortened(diagnostic.location, f"IREE: {diagnostic.message}"))
        return True

    def _require(self, succeeded: bool) -> None:
        if not succeeded:
            raise Refused(self._errors or [Refusal(None, "IREE's compiler failed, with no reason")])
