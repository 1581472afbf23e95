"""Finds a C++ compiler that can build shaders."""

import functools
import os
import re
import shutil
import subprocess
from dataclasses import dataclass

from .errors import EmulatorError

# This is the first clang that can round every `_Float16` operation. Apple numbers it 15.
_OLDEST = 16
_OLDEST_APPLE = 15
_NAMES = [*(f"clang++-{version}" for version in range(30, _OLDEST - 1, -1)), "clang++"]
_ADVICE = (
    f"the Metal emulator needs clang {_OLDEST} or later: install it (`apt-get install clang-19` "
    "on Debian or Ubuntu, `xcode-select --install` on macOS), or set TMI_CLANG to a clang++"
)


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
            version = _version(path)
            number = re.search(r"clang version (\d+)", version)
            if number and int(number[1]) >= (_OLDEST_APPLE if "Apple" in version else _OLDEST):
                return Clang(path, version)
            rejected.append(f"{path} is {version or 'not a working compiler'}")
        elif chosen:
            rejected.append(f"TMI_CLANG is {chosen}, which is not a program")
    raise EmulatorError("; ".join([_ADVICE, *rejected]))


def _version(path: str) -> str:
    try:
        done = subprocess.run([path, "--version"], capture_output=True, stdin=subprocess.DEVNULL)
    except OSError:
        return ""
    return done.stdout.decode(errors="replace").partition("\n")[0]
