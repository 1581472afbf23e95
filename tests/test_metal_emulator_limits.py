"""Each of Metal's limits, at the last value allowed and the first refused."""

from dataclasses import replace
from typing import Any

import pytest

from torch_mlir_indexing.metal.limits import violations
from torch_mlir_indexing.metal.shaders import Shader

SOURCE = """
STRUCTS
struct spvDescriptorSetBuffer0 { SLOTS };
kernel void k(constant spvDescriptorSetBuffer0& spvDescriptorSet0 [[buffer(0)]])
{
    BODY
}
"""


def reasons(body: str = "", structs: str = "", slots: Any = None, **fields: Any) -> list[str]:
    slots = slots or range(fields.get("binding_count", 1))
    members = "".join(f"device _1* buffer{slot} [[id({slot})]];" for slot in slots)
    source = SOURCE.replace("BODY", body).replace("STRUCTS", structs).replace("SLOTS", members)
    shader = Shader("k", "e", "k", source, None, (32, 1, 1), binding_count=1, constant_count=0)
    return [text.removeprefix("kernel k ") for text in violations(replace(shader, **fields))]


def test_bindings() -> None:
    assert reasons(binding_count=16) == []
    assert reasons(binding_count=17) == ["has 17 bindings, and IREE's Metal driver allows 16"]


@pytest.mark.parametrize("slots", [[0, 2], [0, 1], [0, 1, 2, 3]])
def test_argument_slots(slots: list[int]) -> None:
    (found,) = reasons(slots=slots, binding_count=3)
    assert found.startswith(f"has the argument slots {slots}") and "its 3 bindings" in found


def test_constants() -> None:
    assert reasons(constant_count=64) == []
    assert reasons(constant_count=65) == ["has 65 constants, and IREE's Metal driver allows 64"]


def test_threads() -> None:
    assert reasons(threadgroup_size=(16, 8, 8)) == []
    assert reasons(threadgroup_size=(41, 5, 5)) == [
        "has 1025 threads in a threadgroup, and Metal allows 1024"
    ]


def test_threadgroup_memory() -> None:
    def with_bytes(count: int) -> list[str]:
        return reasons(
            "threadgroup _2 flags;\n    threadgroup _3 rows;",
            f"struct _2\n{{\n    spvUnsafeArray<uchar, {count}> _m0;\n}};\n"
            "struct _3\n{\n    spvUnsafeArray<float4, 2047> _m0;\n};",
        )

    assert with_bytes(16) == []
    assert with_bytes(17) == ["uses 32784 bytes of threadgroup memory, and Metal allows 32768"]


def test_a_kernel_with_no_buffer() -> None:
    assert reasons(source="kernel void k()\n{\n}\n") == [
        "uses no buffer, and IREE's Metal driver needs an argument buffer in every kernel"
    ]


def atomic(operation: str, pointer: str, order: str = "relaxed") -> str:
    return f"atomic_{operation}_explicit(({pointer}*)&x._m0[0], 1, memory_order_{order});"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("double _5 = 1.0; double4 _6;", "uses double (f64)"),
        ("bfloat4 _5;", "uses bfloat"),
        ("float8 _5;", "uses float8"),
        (atomic("fetch_add", "device atomic_uchar"), "uses atomic_uchar"),
        (atomic("fetch_or", "threadgroup atomic_ushort"), "uses atomic_ushort"),
        (atomic("fetch_add", "device atomic_half"), "uses atomic_half"),
        (atomic("fetch_max", "device atomic_ulong"), "uses atomic_ulong"),
        (atomic("fetch_add", "threadgroup atomic_float"), "uses atomic_float in threadgroup"),
        (atomic("fetch_max", "device atomic_float"), "uses atomic_fetch_max on a float"),
        (atomic("store", "device atomic_uint", "release"), "uses memory_order_release"),
        ("ulong _6 = simd_sum(_4 + _5);", "calls simd_sum on 64-bit"),
        ("ulong _5 = 1ul; x = simd_sum(_5);", "calls simd_sum on 64-bit"),
        ("x = ulong(simd_max(long(_5)));", "calls simd_max on 64-bit"),
    ],
)
def test_what_the_language_lacks(body: str, reason: str) -> None:
    (found,) = reasons(body)
    assert found.startswith(reason)


@pytest.mark.parametrize(
    "body",
    [
        "// double\n    float double_buffer = 0.0; /* double */",
        atomic("fetch_add", "device atomic_float"),
        atomic("fetch_min", "threadgroup atomic_int"),
        atomic("exchange", "device atomic_uint"),
        "uint _5 = 1u; ulong _6 = ulong(simd_sum(_5));",
    ],
)
def test_what_the_language_has(body: str) -> None:
    assert reasons(body) == []
