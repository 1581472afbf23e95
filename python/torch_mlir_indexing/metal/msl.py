"""Reads declarations out of the Metal Shading Language text that SPIRV-Cross writes."""

import re
from dataclasses import dataclass

# IREE wraps each buffer and each threadgroup array in a struct whose one member is the array.
_WRAPPER = re.compile(
    r"struct (\w+)\s*\{\s*(?:(\w+) _m0\[(\d+)\]|spvUnsafeArray<(\w+), (\d+)> _m0);\s*\};"
)
THREADGROUP_DECLARATION = re.compile(r"^ +threadgroup (\w+) (\w+);$", re.MULTILINE)
_SCALAR_BYTES = {
    "bool": 1,
    "char": 1,
    "short": 2,
    "half": 2,
    "bfloat": 2,
    "int": 4,
    "float": 4,
    "long": 8,
    "double": 8,
}


@dataclass(frozen=True)
class Array:
    element: str  # Such as "uint4".
    length: int

    @property
    def element_bytes(self) -> int:
        scalar = self.element.rstrip("0123456789")
        lanes = int(self.element.removeprefix(scalar) or 1)
        return _SCALAR_BYTES[scalar.removeprefix("u")] * (4 if lanes == 3 else lanes)

    @property
    def bytes(self) -> int:
        return self.element_bytes * self.length


def without_comments(source: str) -> str:
    """Remove the comments, and keep the numbers of the lines."""
    return re.sub(r"//.*|/\*.*?\*/", "", source)


def array_structs(source: str) -> dict[str, Array]:
    """Return the array that each wrapping struct holds, by the struct's name."""
    return {
        name: Array(plain or wrapped, int(plain_length or wrapped_length))
        for name, plain, plain_length, wrapped, wrapped_length in _WRAPPER.findall(source)
    }


def threadgroup_arrays(source: str) -> dict[str, Array]:
    """Return the kernel's threadgroup memory, by variable name, in the order of declaration."""
    structs = array_structs(source)
    return {
        name: structs.get(kind) or Array(kind, 1)
        for kind, name in THREADGROUP_DECLARATION.findall(source)
    }
