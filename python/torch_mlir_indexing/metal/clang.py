"""Finds a clang that can build translated shaders, and builds each distinct text once."""

import functools
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..files import read_cached, write_cached
from ..targets.cpu import processor_features
from .errors import EmulatorError

# This is the first clang that can round every `_Float16` operation. Apple numbers it 15.
_OLDEST = 16
_OLDEST_APPLE = 15
_NAMES = [*(f"clang++-{version}" for version in range(30, _OLDEST - 1, -1)), "clang++"]
_ADVICE = (
    f"the Metal emulator needs clang {_OLDEST} or later: install it (`apt-get install clang-19` "
    "on Debian or Ubuntu, `xcode-select --install` on macOS), or set TMI_CLANG to a clang++"
)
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


@dataclass(frozen=True)
class Clang:
    path: str
    version: str  # The first line of `--version`.

    def run(self, arguments: list[str], source: str = "") -> None:
        done = subprocess.run([self.path, *arguments], input=source.encode(), capture_output=True)
        if done.returncode:
            errors = done.stderr.decode(errors="replace").strip()
            raise EmulatorError(f"{self.path} could not build the shaders:\n{errors}")


def find_clang() -> Clang:
    """Return TMI_CLANG if that is set, or else the newest suitable clang++ on PATH."""
    return _find(os.environ.get("TMI_CLANG"), os.environ.get("PATH"))


@functools.cache
def _find(chosen: str | None, search_path: str | None) -> Clang:
    rejected = []
    for name in [chosen] if chosen else _NAMES:
        if path := shutil.which(name, path=search_path):
            version = ""
            with suppress(OSError):
                said = subprocess.run([path, "--version"], capture_output=True, input=b"").stdout
                version = said.decode(errors="replace").partition("\n")[0]
            number = re.search(r"clang version (\d+)", version)
            if number and int(number[1]) >= (_OLDEST_APPLE if "Apple" in version else _OLDEST):
                return Clang(path, version)
            rejected.append(f"{path} is {version or 'not a working compiler'}")
        elif chosen:
            rejected.append(f"TMI_CLANG is {chosen}, which is not a program")
    raise EmulatorError("; ".join([_ADVICE, *rejected]))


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
    headers = [path.read_bytes() for path in sorted(INCLUDE.iterdir())]
    inputs = repr((clang.version, executable_format(), headers, flags, source))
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


def _machine_flags() -> list[str]:
    # A Mac's clang need not build for the same architecture as this process by default.
    flags = ["-arch", platform.machine()] if sys.platform == "darwin" else []
    if platform.machine() == "x86_64":
        # Round after every half operation. On arm64 that is the default, and the flag is refused.
        flags.append("-fexcess-precision=16")
        if {"f16c", "fma"} <= set(processor_features()):
            flags += ["-mf16c", "-mfma"]  # Without them, half conversions and fma are calls.
    return flags
