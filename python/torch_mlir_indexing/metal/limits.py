"""Finds what Metal Shading Language 3.0 or IREE's Metal driver would refuse in a shader."""

import math
import re
from collections.abc import Iterator

from . import msl
from .shaders import Shader

MAX_BINDINGS = 16
MAX_CONSTANTS = 64
MAX_THREADS = 1024
MAX_THREADGROUP_BYTES = 32 * 1024

_FLOAT_ATOMICS = {"load", "store", "exchange", "compare_exchange_weak", "fetch_add", "fetch_sub"}
_LONG = r"u?long[234]?"


def violations(shader: Shader) -> list[str]:
    """Return one sentence for each reason why this shader would not load on a Mac."""
    code = msl.without_comments(shader.source)
    found = [*_sizes(shader, code), *_types(code), *_atomics(code), *_simd_operations(code)]
    return [f"kernel {shader.name} {reason}" for reason in dict.fromkeys(found)]


def _sizes(shader: Shader, code: str) -> Iterator[str]:
    driver = "IREE's Metal driver allows"
    if shader.binding_count > MAX_BINDINGS:
        yield f"has {shader.binding_count} bindings, and {driver} {MAX_BINDINGS}"
    if shader.constant_count > MAX_CONSTANTS:
        yield f"has {shader.constant_count} constants, and {driver} {MAX_CONSTANTS}"
    if "[[buffer(0)]]" not in code:
        yield "uses no buffer, and IREE's Metal driver needs an argument buffer in every kernel"
    slots = sorted(map(int, re.findall(r"\[\[id\((\d+)\)\]\]", code)))
    if "spvDescriptorSet" in code and slots != list(range(shader.binding_count)):
        yield (
            f"has the argument slots {slots}, and IREE's Metal driver sets one for each of its "
            f"{shader.binding_count} bindings"
        )
    if (threads := math.prod(shader.threadgroup_size)) > MAX_THREADS:
        yield f"has {threads} threads in a threadgroup, and Metal allows {MAX_THREADS}"
    if (used := _threadgroup_bytes(code)) > MAX_THREADGROUP_BYTES:
        yield f"uses {used} bytes of threadgroup memory, and Metal allows {MAX_THREADGROUP_BYTES}"


def _threadgroup_bytes(code: str) -> int:
    end = 0
    for array in msl.threadgroup_arrays(code).values():
        end += -end % array.element_bytes + array.bytes
    return end


def _types(code: str) -> Iterator[str]:
    if re.search(r"\bdouble\d*\b", code):
        yield "uses double (f64), which Metal does not have"
    if re.search(r"\bbfloat\d*\b", code):
        yield "uses bfloat, which Metal Shading Language 3.0 does not have"
    for kind in re.findall(r"\b(?:u?(?:char|short|int|long)|bool|half|float)(?:8|16)\b", code):
        yield f"uses {kind}, and Metal's vectors have at most 4 components"


def _atomics(code: str) -> Iterator[str]:
    for space, kind in re.findall(r"\b(device|threadgroup) atomic_(\w+)", code):
        if kind not in ("int", "uint", "float"):
            yield f"uses atomic_{kind}, and Metal's atomics are 32 bits wide"
        elif kind == "float" and space == "threadgroup":
            yield "uses atomic_float in threadgroup memory, and Metal has it in device memory only"
    for operation in re.findall(r"\batomic_(\w+)_explicit\(\([\w ]+ atomic_float\*", code):
        if operation not in _FLOAT_ATOMICS:
            yield f"uses atomic_{operation} on a float, which Metal has for integers only"
    for order in re.findall(r"\bmemory_order_(?!relaxed)\w+", code):
        yield f"uses {order}, and Metal Shading Language 3.0 has only memory_order_relaxed"


def _simd_operations(code: str) -> Iterator[str]:
    # The text names no operand types: look at the result's declaration, a cast or a variable.
    wide = set(re.findall(rf"\b{_LONG} (_\d+)\b", code))
    calls = rf"(\b{_LONG} \w+ = )?\b(simd_\w+)\((?:({_LONG}\()|(_\d+)[,)])?"
    for wide_result, function, wide_cast, variable in re.findall(calls, code):
        if wide_result or wide_cast or variable in wide:
            yield f"calls {function} on 64-bit integers, which Metal's SIMD functions do not take"
