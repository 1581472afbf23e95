"""Translates shaders to C++ against the headers in include/, statement for statement.

Each line stays where it was, so that clang's errors and run-time faults cite the shader's own.
"""

import json
import re
from collections.abc import Callable, Sequence

from . import msl
from .errors import EmulatorError
from .shaders import Shader

_WAITS = re.compile(r"\b(?:(?:threadgroup|simdgroup)_barrier|simd_\w+|spvSubgroup\w+)\(")


def _swizzle(match: re.Match[str]) -> str:
    return f".swizzle<{', '.join(str('xyzw'.index(lane)) for lane in match[1])}>()"


_REWRITES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    # Drop SPIRV-Cross's array class, since ours checks its index.
    (r"^template<.*\nstruct spvUnsafeArray\n(?s:.*?)^};", lambda m: "\n" * m[0].count("\n")),
    (r"^#(?:include|pragma).*|\[\[.*?\]\]", ""),
    (r"\bconstant\b", "const"),
    (r"\b(?:kernel|device|threadgroup|thread|volatile|coherent)\b", ""),
    # A literal with no suffix is a float in Metal, and a double in C++.
    (r"\b\d+\.\d+(?:e[-+]?\d+)?\b", r"\g<0>f"),
    (r"\.[xyzw]\b", r".all\g<0>"),
    (r"\.([xyzw]{2,4})\b", _swizzle),
    # An update is a load and then a store, and other threads may run between the two.
    (r"(^ *|; +)([^;\s][^;\n]*?) ([-+*/%&|^]|<<|>>)= (.*);$", r"\1\2 = \2 \3 (\4);"),
    (r"^( *)([^;\s][^;\n]*)([-+])\3;$", r"\1\2 = \2 \3 1;"),
    # C++ leaves these undefined for some right operands, where Metal does not; see scalars.h.
    (r" ([/%]) (?![1-9]\d*u|\d+\.)", r" * emu::guard \1 "),
    (r" (<<|>>) (?![12]?\dul?[;),])", r" << emu::guard \1 "),
]


def export_name(executable: str, name: str) -> str:
    """Return a kernel's name in the one library that holds all of a program's executables."""
    return f"{executable}.{name}"


def library_source(shaders: Sequence[Shader]) -> str:
    """Write one C++ file that builds into an IREE CPU library with an export for each shader."""
    parts = ['#include "metal_stdlib.h"', '#include "library.h"']
    for i, shader in enumerate(shaders):
        parts.append(f"namespace metal::shader{i} {{\n{_kernel(shader)}\n}}")
    kernels = ", ".join(f"metal::shader{i}::emu_kernel" for i in range(len(shaders)))
    return "\n".join([*parts, f"EMU_EXPORT_LIBRARY({kernels})\n"])


def _kernel(shader: Shader) -> str:
    code = msl.without_comments(shader.source)
    signature = re.search(rf"kernel void {shader.entry_point}\((.*)\)\n", code)
    if not signature:
        raise EmulatorError(f"kernel {shader.name} has no function {shader.entry_point}")
    head, body = code[: signature.end()], code[signature.end() :]
    arrays = msl.threadgroup_arrays(code)
    layout = "".join(f'{{.bytes = {a.bytes}, .name = "{name}"}}, ' for name, a in arrays.items())
    x, y, z = shader.threadgroup_size
    return f"""#line 1 "{shader.entry_point}.metal"
{_to_cpp(head + _mark_waits(body))}
#line 1 "{shader.entry_point}.glue"
static void emu_run(const emu::Thread& t) {{ {_call(shader, code, signature[1])} }}
constexpr emu::Span emu_arrays[] = {{{layout}{{}}}};
constexpr emu::Kernel emu_kernel = {{
    {json.dumps(export_name(shader.executable, shader.name))}, {json.dumps(shader.name)}, emu_run,
    {{{x}, {y}, {z}}}, {shader.binding_count}, {shader.constant_count},
    emu_arrays, {len(arrays)}, {"true" if _WAITS.search(body) else "false"}}};"""


def _mark_waits(body: str) -> str:
    """Tell the scheduler where a thread waits, since only threads at one place wait together."""
    return "\n".join(
        f"emu::reach_line(__LINE__); {line}"
        if _WAITS.search(line) and not line.lstrip().startswith(("else", "}"))
        else line
        for line in body.split("\n")
    )


def _to_cpp(code: str) -> str:
    structs = msl.array_structs(code)
    arrays = list(msl.threadgroup_arrays(code))

    def view(struct: str) -> str:
        # Any other struct stays unknown to C++, so that clang refuses it rather than misreads it.
        return f"emu::View<{structs[struct].element if struct in structs else 'unsupported'}>"

    code = msl.THREADGROUP_DECLARATION.sub(
        lambda m: f"    auto& {m[2]} = ({view(m[1])}&)emu::group_array({arrays.index(m[2])});", code
    )
    code = re.sub(r"\b(?:device|constant|threadgroup) (_\d+)(?=[*&])", lambda m: view(m[1]), code)
    for pattern, replacement in _REWRITES:
        code = re.sub(pattern, replacement, code, flags=re.MULTILINE)
    return code


def _call(shader: Shader, code: str, parameters: str) -> str:
    """Write the statements that call the kernel function for thread `t`."""
    members = re.findall(r"(\w+) \[\[id\((\d+)\)\]\]", code)
    setup = "".join(f"set.{name} = (decltype(set.{name}))&t.bindings[{i}]; " for name, i in members)
    arguments = []
    for space, form, role in re.findall(r"(?:(\w+) (\w+[*&]) \w+ )?\[\[(.*?)\]\]", parameters):
        if not space:
            arguments.append(f"t.{role}()")
        elif form == "spvDescriptorSetBuffer0&":
            setup = f"spvDescriptorSetBuffer0 set; {setup}"
            arguments.append("set")
        elif form.endswith("&"):
            arguments.append("(emu::View<uint>&)*t.constants")
        else:  # A buffer that is bound directly.
            element = msl.array_structs(code)[form[:-1]].element
            arguments.append(f"(emu::View<{element}>*)&t.bindings[{role.removeprefix('buffer')}]")
    return f"{setup}{shader.entry_point}({', '.join(arguments)});"
