"""Rewrites shaders for `torch.mps.compile_shader`, which needs one parameter for each buffer.

SPIRV-Cross puts the buffers in an argument buffer, which PyTorch cannot fill.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from .msl import without_comments
from .shaders import Shader

_SET = re.compile(r"^struct spvDescriptorSetBuffer0\n\{\n(.*?)^\};\n", re.MULTILINE | re.DOTALL)
_MEMBER = re.compile(r" *(.*\*) (\w+) \[\[id\((\d+)\)\]\];")
_SET_PARAMETER = "constant spvDescriptorSetBuffer0& spvDescriptorSet0 [[buffer(0)]]"
# A cast of a buffer to a second type. The pointer is now a parameter, and not in constant memory.
_ALIAS = re.compile(r"(reinterpret_cast<[\w ]+\*) constant &>")
_CONSTANTS = re.compile(r"(constant (\w+)& \w+) \[\[buffer\(3\)\]\]")
_START_OF_BODY = re.compile(r"^kernel void .*\n\{", re.MULTILINE)

Recorder = Callable[[list[str], dict[str, Any]], dict[str, Any]]


def launches_on_mps(shaders: Sequence[Shader], record: Recorder) -> dict[str, Any]:
    """Record the launches, with a version of a shader for each way in which its bindings alias.

    Each version is a library of its own, since the names of their structs collide.
    """
    known = {s.entry_point: s for s in shaders if _rewritten(s.source, range(s.binding_count))}
    recorded = record([], {name: {} for name in known})
    texts: list[str] = []
    kernels = {}
    for function in recorded.get("functions", {}).values():
        for step in (step for step in function["steps"] if step[0] == "launch"):
            shader, buffers = known[step[1]], [step[3].index(address) for address in step[3]]
            step[1] = f"{shader.entry_point}{buffers}"
            if step[1] not in kernels and (found := _rewritten(shader.source, buffers)):
                text, bindings, constants = found
                kernels[step[1]] = {
                    "module": len(texts),
                    "function": shader.entry_point,
                    "block": list(shader.threadgroup_size),
                    "bindings": bindings,
                    "constants": constants,
                }
                texts.append(text)
    return recorded and recorded | {"modules": texts, "kernels": kernels}


def _rewritten(source: str, buffers: Sequence[int]) -> tuple[str, list[int], int] | None:
    """Return the new text, the binding behind each parameter, and the number of constants.

    Bindings that are equal in `buffers` share a parameter, since Metal forbids arguments that
    alias. An unused binding gets none. The result is None for a shader of an unknown form.
    """
    struct = _SET.search(source)
    lines = without_comments(struct[1]).splitlines() if struct else []
    found = [_MEMBER.fullmatch(line) for line in lines if line.strip()]
    if not found or not all(found) or _SET_PARAMETER not in source:
        return None
    source = _SET.sub("", source)
    members = [member.groups() for member in found if member]
    used = [member for member in members if re.search(rf"\b{member[1]}\b", source)] or members[:1]
    parameters: list[str] = []
    bindings, casts = [], ""
    names: dict[int, str] = {}
    for kind, name, binding in used:
        first = names.setdefault(buffers[int(binding)], name)
        if first == name:
            parameters.append(f"{kind} {name} [[buffer({len(parameters)})]]")
            bindings.append(int(binding))
        else:
            casts += f"\n    {kind} {name} = ({kind}){first};"
    count = 0
    if constants := _CONSTANTS.search(source):
        array = re.search(rf"struct {constants[2]}\s*\{{\s*uint _m0\[(\d+)\];\s*\}};", source)
        if not array:
            return None
        count = int(array[1])
        source = source.replace(constants[0], f"{constants[1]} [[buffer({len(parameters)})]]")
    source = source.replace(_SET_PARAMETER, ", ".join(parameters))
    source = _START_OF_BODY.sub(lambda start: start[0] + casts, source)
    source = _ALIAS.sub(r"\1>", source).replace("spvDescriptorSet0.", "")
    if "spvDescriptorSet" in source or "constant &" in source:
        return None
    return source, bindings, count
