"""Builds translated shaders into a shared library, once for each distinct text."""

import functools
import hashlib
import platform
import sys
import tempfile
from pathlib import Path

from ..files import read_cached, write_cached
from ..targets.cpu import processor_features
from .clang import find_clang
from .errors import EmulatorError

INCLUDE = Path(__file__).with_name("include")

_ARCHITECTURES = {"x86_64": "x86_64", "aarch64": "arm_64", "arm64": "arm_64"}
COMMON_FLAGS = [
    "-std=c++20",
    "-nostdinc++",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-strict-aliasing",
    "-fno-stack-protector",
    "-fmax-type-align=16",
    "-Wno-everything",
]
SHADER_FLAGS = [
    "-O1",
    "-fno-asynchronous-unwind-tables",
    "-ferror-limit=3",
    # These give Metal's arithmetic, where C++ would differ or leave it undefined.
    "-fwrapv",
    "-fsigned-char",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-float-cast-overflow",
    "-ftrivial-auto-var-init=pattern",
    # A fiber's stack has no guard page; see kStackBytes in fiber.h.
    "-Wframe-larger-than=200000",
    "-Werror=frame-larger-than",
]
# This lets clang assume no NaN or infinity and reorder sums, as Apple's compiler may by default.
# A flag would also affect `as_type`, which is a function here and is not one in Metal.
_FAST_MATH = "#pragma float_control(precise, off)\n"


def executable_format() -> str:
    """Return IREE's name for this machine's shared libraries."""
    kind = {"linux": "elf", "darwin": "dylib"}.get(sys.platform)
    architecture = _ARCHITECTURES.get(platform.machine())
    if not kind or not architecture:
        raise EmulatorError(
            "the Metal emulator runs on Linux and macOS, on x86-64 and arm64, "
            f"not on {sys.platform} {platform.machine()}"
        )
    return f"system-{kind}-{architecture}"


def build_library(source: str, fast_math: bool = False) -> bytes:
    """Build the shared library for some C++ from `translate.library_source`."""
    flags = [*COMMON_FLAGS, *_machine_flags()]
    # The scheduler is the same for all programs, and takes longer to build than most.
    scheduler = _build([*flags, "-O2", "-c"], '#include "dispatch.cc"\n')
    flags += [*SHADER_FLAGS, "-shared", "-nostdlib++"]
    return _build(flags, _FAST_MATH * fast_math + source, scheduler)


def _build(flags: list[str], source: str, linked: bytes = b"") -> bytes:
    """Run clang on the source and an optional object file, unless the cache has the result."""
    clang = find_clang()
    inputs = repr((clang.version, executable_format(), _headers_digest(), flags, source))
    key = hashlib.sha256(inputs.encode()).hexdigest()
    if not (built := read_cached("metal", key)):
        with tempfile.TemporaryDirectory() as folder:
            output, objects = Path(folder, "output"), Path(folder, "linked.o")
            objects.write_bytes(linked)
            files = ["-o", str(output), *[str(objects)] * bool(linked), "-xc++", "-"]
            clang.run([*flags, "-iquote", str(INCLUDE), *files], source)
            built = output.read_bytes()
        write_cached("metal", key, built)
    return built


@functools.cache
def _headers_digest() -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(INCLUDE.iterdir())))).hexdigest()


@functools.cache
def _machine_flags() -> list[str]:
    # A Mac's clang need not build for the same architecture as this process by default.
    flags = ["-arch", platform.machine()] if sys.platform == "darwin" else []
    if platform.machine() == "x86_64":
        # Round after every half operation. On arm64 that is the default, and the flag is refused.
        flags.append("-fexcess-precision=16")
        if {"f16c", "fma"} <= set(processor_features()):
            flags += ["-mf16c", "-mfma"]  # Without them, half conversions and fma are calls.
    return flags
