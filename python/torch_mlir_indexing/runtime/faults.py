"""Turning a failed check into the exception that eager PyTorch would raise."""

import struct

from ..manifest import Manifest

STATUS_WORDS = 16

_REPORT = struct.Struct("<i4xqq")  # The fault's number from 1, the offending value, its limit.
_FAILED_ASSERTION = "FAILED_PRECONDITION; "


def from_report(report: memoryview, manifest: Manifest) -> Exception:
    number, value, limit = _REPORT.unpack_from(report)
    pattern = manifest.faults[number - 1]
    return _kind_of(pattern, manifest)(pattern.format(value=value, limit=limit))


def from_iree(error: Exception, manifest: Manifest) -> Exception | None:
    """The check behind one of IREE's errors, if it comes from an assertion in the program."""
    _, found, rest = str(error).partition(_FAILED_ASSERTION)
    if not found:
        return None
    return from_message(rest.partition("\n")[0].partition("; while ")[0].rstrip("; "), manifest)


def from_message(message: str, manifest: Manifest) -> Exception:
    return _kind_of(message, manifest)(message)


def _kind_of(message: str, manifest: Manifest) -> type[Exception]:
    if manifest.index_errors is None:  # Before format 3, the words were all there was.
        is_index = "is out of bounds" in message or "indexing" in message
    else:
        is_index = message in manifest.index_errors
    return IndexError if is_index else RuntimeError
