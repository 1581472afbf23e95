"""Turns the errors of MLIR and of our passes into lines that start with the user's own line."""

from collections.abc import Iterator
from contextlib import contextmanager

from iree.compiler import ir

from ..errors import CompileError
from ..passes.errors import Declined, Refusal, Refused, refusals_of
from ..passes.ir.bindings import Location

_MAX_LENGTH = 600


def shortened(location: Location, message: str) -> Refusal:
    """Keep the start of one of MLIR's messages, which may quote a whole op."""
    text = message.strip().partition("\n")[0]
    return Refusal(location, text if len(text) <= _MAX_LENGTH else text[:_MAX_LENGTH] + "...")


@contextmanager
def as_compile_error(prefix: str = "") -> Iterator[None]:
    """Raise a `CompileError`, with a line for each reason, for whatever refuses the module."""
    try:
        yield
        return
    except Declined as reason:
        refusals = [Refusal(reason.location, str(reason))]
    except Refused as refused:
        refusals = refused.refusals
    except ir.MLIRError as error:
        refusals = [shortened(each.location, each.message) for each in refusals_of(error)]
        refusals = refusals or [Refusal(None, error.message)]
    raise CompileError("\n".join(dict.fromkeys(f"{prefix}{each}" for each in refusals)))
