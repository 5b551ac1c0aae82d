"""Correct kernels give the same results in the emulator as on hardware."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm.backends.cuda.programs import SOURCES
from tests.emulator import CompileError
from tests.emulator.samples import load_sample_kernel, pack_affine_arguments


def load_feature_kernel(expression):
    return load_sample_kernel("features.cu", expression)


def test_mma_gives_the_results_recorded_on_an_h200(cuda, request):
    import cupy

    if request.node.get_closest_marker("gpu") and cupy.cuda.Device().compute_capability != "90":
        pytest.skip("other architectures truncate at other bits")
    samples = Path(__file__).parent / "samples"
    recorded = np.load(samples / "mma_h200.npz")  # each array is trials × lanes × fragment elements
    code = (SOURCES / "ptx.cuh").read_text().replace("#pragma once", "") + (samples / "mma.cu").read_text()
    a, b, c = (cupy.asarray(recorded[name]) for name in "abc")
    cupy.RawModule(code=code).get_function("multiply_fragments")((len(c),), (32,), (a, b, c))
    assert_array_equal(c.get(), recorded["result"])


def run_reverse_and_sum(threads=96):
    import cupy

    host = np.arange(6 * threads, dtype=np.int32).reshape(6, threads)
    values = cupy.asarray(host)
    total = cupy.zeros(1, np.uint64)
    load_feature_kernel("reverse_and_sum")((3, 2), (threads,), (values, total))
    return np.array_equal(values.get(), host[:, ::-1]) and total.item() == host.sum()


@pytest.mark.parametrize(("c_type", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_struct_of_pointers_and_scalars_is_passed_by_value(cuda, c_type, dtype):
    import cupy

    source = cupy.arange(70, dtype=dtype)
    target = cupy.empty(70, dtype)
    load_feature_kernel(f"affine<{c_type}>")((3,), (32,), (pack_affine_arguments(source, target),))
    assert_array_equal(target.get(), -(2 * np.arange(70) + 1))


def test_collectives(cuda):
    import cupy

    values = np.random.default_rng(0).integers(-5, 6, (2, 32), dtype=np.int32)
    values[1, 7] = 9
    out = cupy.zeros((6, 2, 32), np.int64)
    load_feature_kernel("run_collectives")((1,), (64,), (cupy.asarray(values), out))

    lane = np.arange(32)
    expected = [
        values[:, np.where(lane >= 2, lane - 2, lane)],
        values[:, lane ^ 5],
        (values > 0) @ (1 << lane[:, None]),
        [[0], [1]],
        1,
    ]
    if int(cupy.cuda.Device().compute_capability) >= 80:
        expected.append(values.view(np.uint32).max(1, keepdims=True))
    for result, expected_result in zip(out.get(), expected, strict=False):
        assert_array_equal(result, np.broadcast_to(expected_result, (2, 32)))


@pytest.mark.parametrize(("c_type", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_mathematical_functions_and_constant_tables(cuda, c_type, dtype):
    import cupy

    x = np.array([-4, 0.5, 3, np.nan], dtype)
    out = cupy.empty(4, dtype)
    load_feature_kernel(f"select<{c_type}>")((1,), (4,), (cupy.asarray(x), out))
    assert_allclose(out.get(), [2 / 16, 3, 15, 7], rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("threads", [1, 45, 1024])
def test_shared_memory(cuda, threads):
    assert run_reverse_and_sum(threads)


def test_neighbouring_bytes_do_not_race(cuda):
    import cupy

    word = cupy.empty(1, np.uint32)
    load_feature_kernel("fill_bytes")((1,), (4,), (word,))
    assert word.item() == 0x04030201


def test_kernels_launch_from_several_threads(cuda):
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run_reverse_and_sum, [32, 64, 96, 128] * 3))


def test_unchecked_mode_gives_same_results(emulated):
    emulated.checked = False
    assert run_reverse_and_sum()


@pytest.mark.parametrize("is_reversed", [False, True])
def test_schedule_can_be_reversed(emulated, is_reversed):
    import cupy

    emulated.reversed_schedule = is_reversed
    ranks = cupy.empty(128, np.int32)
    load_feature_kernel("record_execution_order")((2,), (64,), (cupy.zeros(1, np.int32), ranks))
    assert_array_equal(ranks.get(), np.arange(128)[:: -1 if is_reversed else 1])


@pytest.mark.parametrize("capability", [75, 90])
def test_kernels_are_compiled_for_the_emulated_device(emulated, capability):
    import cupy

    emulated.compute_capability = capability
    out = cupy.empty(1, np.int32)
    load_feature_kernel("get_architecture")((1,), (1,), (out,))
    assert out.item() == 10 * capability


def test_turing_has_no_warp_reductions(emulated):
    import cupy

    emulated.compute_capability = 75
    code = 'extern "C" __global__ void total(int* out) { *out = __reduce_max_sync(1, 1u); }'
    with pytest.raises(CompileError, match="__reduce_max_sync"):
        cupy.RawModule(code=code).get_function("total")
