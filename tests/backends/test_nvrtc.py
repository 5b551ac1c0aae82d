"""NVRTC compiles every shipped kernel for every supported architecture, with no GPU and no spills."""

import io
import itertools
import os
import re
from collections import defaultdict
from pathlib import Path

import pytest

from gpusvm.backends.cuda.programs import KERNELS, Program, list_programs

compiler = pytest.importorskip("cupy.cuda.compiler", reason="compiling the kernels needs gpusvm[nvrtc]")

ARCHITECTURES = [75, 80, 86, 89, 90, 100, 120]

SPILLING_KERNEL = """
__global__ void __launch_bounds__(1024, 2) spill_registers(float* values) {
  float live_values[96];
  #pragma unroll
  for (int i = 0; i < 96; ++i) live_values[i] = values[i * 1024 + threadIdx.x];
  __syncthreads();
  #pragma unroll
  for (int i = 0; i < 96; ++i) values[i * 1024 + (threadIdx.x ^ 1)] = live_values[i];
}
"""


def get_no_cache_options() -> tuple[str, ...]:
    """Disable the cache of NVRTC 12.9 and later, which is used if a driver exists and yields no log."""
    return ("--no-cache",) if compiler._get_nvrtc_version() >= (12, 9) else ()


def measure_spilled_bytes(
    source: str, options: tuple[str, ...], expressions: list[str], arch: int
) -> dict[str, int]:
    """Compile with the options that RawModule adds, and parse each kernel's spills from the ptxas log."""
    from cupy._core import core

    options = core.add_runtime_include_dirs(core.assemble_cupy_compiler_options(options))
    options = (*options, "-ftz=true", "--device-as-default-execution-space")
    log = io.StringIO()
    # CuPy's public compile_using_nvrtc asks the driver for the current device.
    program = compiler._NVRTCProgram(source, "kernel.cu", name_expressions=expressions, method="cubin")
    _, symbols = program.compile(
        (*options, f"-arch=sm_{arch}", "--ptxas-options=-v", *get_no_cache_options()), log
    )
    spills = dict(re.findall(r"Function properties for (\w+)\n.*?(\d+) bytes spill stores", log.getvalue()))
    return {expression: int(spills[symbols[expression]]) for expression in expressions}


def select_programs(arch: int) -> list[Program]:
    """Return the programs to compile for `arch`, or all of them if GPUSVM_NVRTC=all.

    Tile kernels take a second each, so all but the most common are assigned to architectures round-robin.
    """
    is_exhaustive = os.environ.get("GPUSVM_NVRTC") == "all"
    architectures = itertools.cycle(ARCHITECTURES)
    sampled_pattern = re.compile(r"<(?!float, 0>)\w+, \d+>")
    return [
        program
        for program in list_programs(arch)
        if is_exhaustive or not sampled_pattern.search(program.expressions[0]) or next(architectures) == arch
    ]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_the_kernels_compile_without_spills(arch):
    by_file = defaultdict(list)
    for program in select_programs(arch):
        by_file[program.source, program.options] += program.expressions
    spills = {}
    for (source, options), expressions in by_file.items():
        spills |= measure_spilled_bytes(source, options, expressions, arch)
    assert {expression: size for expression, size in spills.items() if size} == {}


def get_kernel_names(programs):
    return {expression.partition("<")[0] for program in programs for expression in program.expressions}


def test_every_instantiation_is_compiled_and_every_kernel_for_every_architecture():
    selected = [select_programs(arch) for arch in ARCHITECTURES]
    assert set().union(*selected) == set(list_programs(ARCHITECTURES[-1]))
    for arch, programs in zip(ARCHITECTURES, selected, strict=True):
        assert get_kernel_names(programs) == get_kernel_names(list_programs(arch))
    assert get_kernel_names(list_programs(80)) == set(KERNELS)


def test_register_spill_is_detected():
    assert measure_spilled_bytes(SPILLING_KERNEL, (), ["spill_registers"], 90)["spill_registers"] > 0


def test_emulator_sample_kernels_are_valid_cuda():
    source = (Path(__file__).parents[1] / "emulator" / "samples" / "features.cu").read_text()
    expressions = ["affine<float>", "select<double>"]
    assert measure_spilled_bytes(source, (), expressions, 90) == dict.fromkeys(expressions, 0)
