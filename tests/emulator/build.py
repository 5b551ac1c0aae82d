"""Compiles the runtime and the kernels with g++, into a disk cache keyed by content."""

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

EMULATOR_DIRECTORY = Path(__file__).parent
CACHE_DIRECTORY = Path(
    os.environ.get("GPUSVM_EMULATOR_CACHE", EMULATOR_DIRECTORY.parents[1] / "build" / "emulator")
)

SHARED_ORIGIN = "emulator_shared_origin"  # as in include/entry_point.h
SHARED_GAP = 256

COMMON_FLAGS = ("-std=c++17", "-fPIC", "-fno-gnu-unique", "-fno-exceptions", "-fcf-protection=none")
KERNEL_FLAGS = (
    *("-g1", "-gdwarf-4", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections"),
    *("-fno-strict-aliasing", "-fno-extern-tls-init", "-fno-math-errno"),
    "-ffp-contract=off",  # so that the checked and the fast mode give the same bits
)
LINKER_FLAGS = ("-shared", "-nodefaultlibs", "-Wl,--gc-sections,-z,defs")
SYSTEM_LIBRARIES = ("-lm", "-lc", "-lgcc")  # adding libstdc++ would double the link time
FAST_FLAGS = ("-O2",)
CHECKED_FLAGS = (
    "-O1",
    "-fsanitize=thread,bounds-strict,alignment,integer-divide-by-zero",
    "--param=tsan-instrument-func-entry-exit=0",
    # These passes would move or drop accesses, and the checker must see them as written.
    *("-fno-tree-loop-im", "-fno-tree-sink", "-fno-ipa-reference-addressable"),
)


class CompileError(Exception):
    """g++ or the linker rejected a kernel."""


@functools.cache
def get_unavailable_reason() -> str | None:
    """Return the reason why the emulator cannot be built on this host, or None."""
    if sys.platform != "linux":
        return "the CUDA emulator needs Linux"
    if missing := [tool for tool in ("g++", "readelf", "addr2line") if not shutil.which(tool)]:
        return f"the CUDA emulator needs {', '.join(missing)}"
    if int(run_command("g++", "-dumpversion").split(".")[0]) < 12:
        return "the CUDA emulator needs g++ 12 or newer"
    return None


def run_command(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise CompileError(result.stderr)
    return result.stdout


@functools.cache
def load_runtime() -> ctypes.PyDLL:
    """Load the scheduler and memory checker. A PyDLL holds the GIL, which serialises all calls."""
    library = ctypes.PyDLL(str(_build_runtime()))
    library.add_allocation.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    for function in (library.mark_freed, library.remove_allocation, library.find_allocation_start):
        function.argtypes = [ctypes.c_void_p]
    library.find_allocation_start.restype = ctypes.c_void_p
    library.multiply_float16.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int] * 3
    return library


@functools.cache
def compile_kernel_library(
    source: str, options: tuple[str, ...], expression: str, arch: int, checked: bool
) -> Path:
    """Compile a library with one kernel, and only the __shared__ variables that it uses."""
    flags = (
        *COMMON_FLAGS,
        *KERNEL_FLAGS,
        *_get_processor_flags(),
        *(CHECKED_FLAGS if checked else FAST_FLAGS),
        f"-D__CUDA_ARCH__={arch}0",
        f"-I{EMULATOR_DIRECTORY / 'include'}",
        *(option for option in options if option.startswith("-D")),  # g++ does not accept the others
    )
    text = (
        '#include "cuda_vocabulary.h"\n#include "entry_point.h"\n'
        f'#line 1 "kernel.cu"\n{source}\n#line 1 "entry"\nEMULATOR_ENTRY_POINT({expression})\n'
    )

    def compile_kernel(library: Path) -> None:
        code = library.with_name("code.cpp")
        assembly = library.with_name("code.s")
        code.write_text(text)
        run_command("g++", *flags, "-S", code, "-o", assembly)
        assembly.write_text(_pad_shared_variables(assembly.read_text()))
        run_command("g++", *LINKER_FLAGS, assembly, _build_runtime(), *SYSTEM_LIBRARIES, "-o", library)

    return _build_cached("kernel", (text, flags), compile_kernel)


def read_thread_local_symbols(binary: Path) -> list[tuple[str, int, int]]:
    """Return the name, offset and size of each __shared__ variable."""
    rows = (line.split() for line in run_command("readelf", "--syms", "--wide", binary).splitlines())
    return [(row[7], int(row[1], 16), int(row[2], 0)) for row in rows if len(row) == 8 and row[3] == "TLS"]


def read_launch_bound(library: Path) -> int | None:
    """Return __launch_bounds__, rounded up to a power of two, from the alignment of the .text section."""
    sections = run_command("readelf", "--sections", "--wide", library).splitlines()
    alignment = next(int(line.split()[-1]) for line in sections if " .text " in line)
    return alignment if alignment > 32 else None  # g++ aligns up to 32 by default


def _pad_shared_variables(assembly: str) -> str:
    """Pad each variable and give it only its declared alignment, so that overruns and misalignment fault."""
    return re.sub(
        r"(\t\.section\t\.tbss.*\n)(?:\t\.align (\d+)\n)?",
        lambda match: (
            f"{match[1]}\t.balign {SHARED_GAP}\n\t.zero {SHARED_GAP + _parse_alignment(match[2])}\n"
        ),
        assembly,
    )


def _parse_alignment(operand: str | None) -> int:
    if operand is None:
        return 1
    return int(operand) if platform.machine() == "x86_64" else 2 ** int(operand)


@functools.cache
def _get_processor_flags() -> tuple[str, ...]:
    has_fma = platform.machine() == "x86_64" and " fma " in Path("/proc/cpuinfo").read_text()
    return ("-mfma",) if has_fma else ()


@functools.cache
def _build_runtime() -> Path:
    sources = sorted((EMULATOR_DIRECTORY / "runtime").glob("*.cpp"))
    flags = (
        *COMMON_FLAGS,
        *_get_processor_flags(),
        "-O3",
        "-fno-semantic-interposition",
        "-shared",
        "-Wl,-Bsymbolic",
    )
    return _build_cached("runtime", (), lambda library: run_command("g++", *flags, *sources, "-o", library))


@functools.cache
def _get_toolchain_fingerprint() -> tuple[str, ...]:
    source_paths = [
        Path(__file__),
        *sorted((EMULATOR_DIRECTORY / "runtime").iterdir()),
        *sorted((EMULATOR_DIRECTORY / "include").iterdir()),
    ]
    return (
        run_command("g++", "--version"),
        str(CACHE_DIRECTORY),
        *(path.read_text(encoding="utf-8") for path in source_paths),
    )


def _build_cached(stem: str, inputs: object, build: Callable[[Path], object]) -> Path:
    """Build in a temporary directory and hard-link the result, so that no worker loads a partial file."""
    digest = hashlib.sha256(repr((inputs, _get_toolchain_fingerprint())).encode()).hexdigest()[:20]
    path = CACHE_DIRECTORY / f"{stem}-{digest}.so"
    if not path.exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as temporary_directory:
            library = Path(temporary_directory, path.name)
            build(library)
            # A link, unlike a rename, never replaces a library that another worker has already loaded.
            with contextlib.suppress(FileExistsError):
                os.link(library, path)
    return path
