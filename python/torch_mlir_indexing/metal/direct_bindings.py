"""Shaders as `torch.mps.compile_shader` needs them: one parameter for each buffer.

SPIRV-Cross puts the buffers in an argument buffer, which PyTorch cannot fill.
"""

import re
from collections.abc import Sequence
from typing import Any

from .msl import without_comments
from .shaders import Shader

_SET = re.compile(r"^struct spvDescriptorSetBuffer0\n\{\n(.*?)^\};\n", re.MULTILINE | re.DOTALL)
_MEMBER = re.compile(r" *(.*\* \w+) \[\[id\((\d+)\)\]\];")
_SET_PARAMETER = "constant spvDescriptorSetBuffer0& spvDescriptorSet0 [[buffer(0)]]"
# One buffer seen as a second type. The pointer is now a parameter, and not in constant memory.
_ALIAS = re.compile(r"(reinterpret_cast<[\w ]+\*) constant &>")
_CONSTANTS = re.compile(r"(constant (\w+)& \w+) \[\[buffer\(3\)\]\]")


def launchable(shaders: Sequence[Shader]) -> tuple[list[str], dict[str, Any]]:
    """The texts and the kernels, as launch/recorder.py wants them; without those that resist.

    Each is a library of its own, as the names of their structs collide.
    """
    texts: list[str] = []
    kernels = {}
    for shader in shaders:
        if found := with_direct_bindings(shader.source):
            text, bindings, constants = found
            kernels[shader.entry_point] = {
                "module": len(texts),
                "function": shader.entry_point,
                "block": list(shader.threadgroup_size),
                "bindings": bindings,
                "constants": constants,
            }
            texts.append(text)
    return texts, kernels


def with_direct_bindings(source: str) -> tuple[str, list[int], int] | None:
    """The text, the binding that each buffer parameter stands for, and the number of constants."""
    struct = _SET.search(source)
    lines = without_comments(struct[1]).splitlines() if struct else []
    members = [_MEMBER.fullmatch(line) for line in lines if line.strip()]
    buffers = [(member[1], int(member[2])) for member in members if member]
    if not buffers or len(buffers) < len(members) or _SET_PARAMETER not in source:
        return None
    count = 0
    if constants := _CONSTANTS.search(source):
        array = re.search(rf"struct {constants[2]}\s*\{{\s*uint _m0\[(\d+)\];\s*\}};", source)
        if not array:
            return None
        count = int(array[1])
        source = source.replace(constants[0], f"{constants[1]} [[buffer({len(buffers)})]]")
    parameters = (f"{text} [[buffer({place})]]" for place, (text, _) in enumerate(buffers))
    source = _SET.sub("", source).replace(_SET_PARAMETER, ", ".join(parameters))
    source = _ALIAS.sub(r"\1>", source).replace("spvDescriptorSet0.", "")
    if "spvDescriptorSet" in source or "constant &" in source:
        return None
    return source, [binding for _, binding in buffers], count
