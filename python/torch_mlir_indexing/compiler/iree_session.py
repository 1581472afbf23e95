"""Runs IREE's compiler in this process, a few phases at a time."""

import ctypes
import os
from collections.abc import Sequence
from typing import Any

from iree.compiler import ir
from iree.compiler.api import Output, Session, Source, ctypes_dl

from .diagnostics import Blocked, located


class IreeSession:
    """One compile by IREE. A process can make only one, since some of IREE's flags are global."""

    def __init__(self, flags: Sequence[str]) -> None:
        ctypes_dl._initializeGlobalCL("iree-compile", *flags)
        self._session = Session()
        self._errors: list[str] = []
        self._session.context.attach_diagnostic_handler(self._note)
        self._invocation = self._session.invocation()
        self._reached = "start"
        # Parsing verifies the input. To verify after every pass takes a quarter of the time.
        set_verify = ctypes_dl._dylib.ireeCompilerInvocationSetVerifyIR
        set_verify.restype, set_verify.argtypes = None, [ctypes.c_void_p, ctypes.c_bool]
        set_verify(self._invocation._inv_p, os.environ.get("TMI_VERIFY_IR") == "1")

    def parse(self, path: str) -> None:
        self._require(self._invocation.parse_source(Source.open_file(self._session, path)))
        self.module = self._invocation.export_module()
        self._invocation.import_module(self.module)

    def run_to(self, phase: str) -> None:
        if phase == self._reached:
            return
        # The C interface has these two calls; its Python wrapper leaves them out.
        for end, name in (("From", self._reached), ("To", phase)):
            setter = getattr(ctypes_dl._dylib, f"ireeCompilerInvocationSetCompile{end}Phase")
            setter.restype, setter.argtypes = None, [ctypes.c_void_p, ctypes.c_char_p]
            setter(self._invocation._inv_p, name.encode())
        self._require(self._invocation.execute())
        self._reached = phase

    def verify(self) -> None:
        """Verify the module, as is needed after a late pass."""
        self.module.verify()

    def finish(self) -> bytes:
        self.run_to("end")
        output = Output.open_membuffer()
        self._invocation.output_vm_bytecode(output)
        return bytes(output.map_memory())

    def _note(self, diagnostic: Any) -> bool:
        if diagnostic.severity == ir.DiagnosticSeverity.ERROR:
            self._errors.append(located(diagnostic.location, f"IREE: {diagnostic.message}"))
        return True

    def _require(self, succeeded: bool) -> None:
        if not succeeded:
            raise Blocked(self._errors or ["IREE's compiler failed, and gave no reason"])
