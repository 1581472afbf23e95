"""Stores what the late passes learn for the runtime, as attributes of the module."""

import json
from typing import Any

from ..ir import Operation, builder

_PREFIX = "tmi.found."


def note(module: Operation, **findings: Any) -> None:
    """Store each value as JSON, under the name of its field in the manifest."""
    builder.annotate(module, {_PREFIX + name: json.dumps(v) for name, v in findings.items()})


def take_findings(module: Operation) -> dict[str, Any]:
    """Remove the findings from the module, and give them by name."""
    found = {}
    for name in [name for name in module.attributes if name.startswith(_PREFIX)]:
        found[name.removeprefix(_PREFIX)] = json.loads(module.attributes[name].value)
        del module.attributes[name]
    return found
