"""Compiles workloads, and keeps builds and inputs in a cache."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
CACHE = Path(tempfile.gettempdir()) / f"unsnarl-bench-{os.getuid()}"
# Every tool runs with its default options, and every program in the C locale.
ENVIRONMENT = os.environ | {"LC_ALL": "C", "TSAN_OPTIONS": "", "VALGRIND_OPTS": ""}
ENVIRONMENT["RUSTC_BOOTSTRAP"] = "1"  # Lets a stable rustc take -Zsanitizer.


class Failure(Exception):
    """A build or run that must not be shown as a time."""


class Variant(Enum):
    CLEAN = auto()
    TSAN = auto()
    PLANTED = auto()


CLANG_FLAGS = {Variant.TSAN: ["-fsanitize=thread"], Variant.PLANTED: ["-DPLANTED"]}
RUSTC_FLAGS = {
    # The standard library comes compiled, without the sanitiser.
    Variant.TSAN: ["-Zsanitizer=thread", "-Cunsafe-allow-abi-mismatch=sanitizer"],
    Variant.PLANTED: ["--cfg=planted"],
}
LANGUAGES = {
    ".c": (["-std=gnu17", "-O2", "-g", "-pthread"], CLANG_FLAGS),
    ".cpp": (["-std=c++17", "-O2", "-g", "-pthread"], CLANG_FLAGS),
    ".rs": (["--edition=2024", "-O", "-g"], RUSTC_FLAGS),
}


def cached(name: str, key: object, make: Callable[[Path], object]) -> Path:
    """Return the file or folder that `make` creates, making it only once for each key."""
    CACHE.mkdir(mode=0o700, exist_ok=True)
    path = CACHE / hashlib.sha256(repr(key).encode()).hexdigest()[:16] / name
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as staging:
            make(Path(staging, name))
            path.parent.mkdir(exist_ok=True)
            Path(staging, name).rename(path)
    return path


def check(command: list[str]) -> str:
    if not shutil.which(command[0]):
        raise Failure(f"cannot find {command[0]}")
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, check=False)
    if done.returncode != 0:
        print(done.stderr, file=sys.stderr)
        raise Failure(f"{Path(command[0]).name} failed")
    return done.stdout


@cache
def version(program: str) -> str:
    return check([program, "--version"]).partition("\n")[0]


@cache
def compiler(suffix: str) -> str:
    """The one compiler for native and TSan builds alike, so that slowdowns share a baseline."""
    if suffix == ".rs":
        return "rustc"
    names = [*(f"clang-{major}" for major in range(40, 10, -1)), "clang"]
    name = next(filter(shutil.which, names), "gcc")
    return name if suffix == ".c" else name.replace("clang", "clang++").replace("gcc", "g++")


def build(source: Path, libs: list[str], variant: Variant = Variant.CLEAN) -> Path:
    cc = compiler(source.suffix)
    common, by_variant = LANGUAGES[source.suffix]
    flags = [*common, *libs, *by_variant.get(variant, [])]
    key = (source.read_bytes(), version(cc), flags)
    return cached(source.stem, key, lambda out: check([cc, str(source), *flags, "-o", str(out)]))
