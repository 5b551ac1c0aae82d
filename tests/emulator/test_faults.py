"""Fault injection: each emulator check detects its fault, and passes the kernel without it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.emulator import CompileError, KernelFault
from tests.emulator.samples import load_sample_kernel, make_affine_fields, pack_affine_arguments

pytestmark = pytest.mark.usefixtures("emulated")


def run_rotate(fault="none", threads=64):
    import cupy

    values = cupy.arange(100, dtype=np.float32)
    out = cupy.empty(100, np.float32)
    positives = cupy.empty(2, np.int32)
    kernel = load_sample_kernel("faults.cu", "rotate", f"-DFAULT={fault}")
    kernel((2,), (threads,), (values, out, positives, np.int32(100)))
    return out.get(), positives.get()


def run_sum_quads(fault="none", *options):
    import cupy

    out = cupy.empty(1, np.float32)
    kernel = load_sample_kernel("faults.cu", "sum_quads", f"-DFAULT={fault}", *options)
    kernel((1,), (32,), (cupy.arange(128, dtype=np.float32), out, np.int32(1)))
    return out.item()


def load_feature_kernel(expression):
    return load_sample_kernel("features.cu", expression)


def test_kernels_are_correct_without_fault():
    out, positives = run_rotate()
    assert_array_equal(out[:64], np.roll(np.arange(64), -2))
    assert_array_equal(positives, [63, 36])
    assert run_sum_quads() == sum(range(128))


@pytest.mark.parametrize(
    ("run_kernel", "fault", "message"),
    [
        (run_rotate, "no_barrier_after_store", "race in shared memory"),
        (run_rotate, "no_barrier_before_reuse", "race in shared memory"),
        (run_rotate, "plain_increment_in_shared", "race in shared memory"),
        (run_rotate, "blocks_share_an_output", "race in global memory: store .* store by another block"),
        (run_rotate, "reads_another_blocks_output", "race in global memory: load .* store by another block"),
        (run_rotate, "counter_not_zeroed", "atomic of uninitialised shared memory"),
        (
            run_rotate,
            "load_past_the_end",
            "out-of-bounds load of 4 bytes at offset 400 of 400 bytes of global",
        ),
        (
            run_rotate,
            "store_past_the_end",
            "out-of-bounds store of 4 bytes at offset 400 of 400 bytes of global",
        ),
        (run_rotate, "load_before_the_start", "out-of-bounds load of 4 bytes at offset -4 of 400 bytes"),
        (run_rotate, "shared_index_past_the_end", "out-of-bounds array index 64"),
        (run_rotate, "shared_pointer_past_the_end", "out-of-bounds load .* of 256 bytes of shared"),
        (run_rotate, "early_return", "divergent barrier: 36 of 64"),
        (run_rotate, "barrier_in_each_branch", "divergent barrier: threads wait at lines"),
        (run_sum_quads, "shuffle_for_syncwarp", "race in shared memory: load .* store by another lane"),
        (run_sum_quads, "local_index_past_the_end", "out-of-bounds array index 4"),
        (run_sum_quads, "shuffle_in_a_branch", "divergent warp"),
        (run_sum_quads, "lane_outside_mask", "lane 0 is missing from its own mask"),
        (run_sum_quads, "misaligned_shared_vector", "misaligned"),
        (run_sum_quads, "division_by_zero", "division by zero"),
    ],
)
def test_injected_fault_is_detected(run_kernel, fault, message):
    with pytest.raises(KernelFault, match=message):
        run_kernel(fault)
    assert run_sum_quads() == sum(range(128)), "the emulator should recover"


def test_race_is_detected_with_reversed_schedule(emulated):
    emulated.reversed_schedule = True
    with pytest.raises(KernelFault, match="race in shared memory"):
        run_rotate("no_barrier_before_reuse")


def test_fault_reports_thread_and_line():
    with pytest.raises(KernelFault, match=r"thread 36 of block \(1, 0, 0\)\n  at kernel.cu:40$"):
        run_rotate("load_past_the_end")


def test_shared_memory_has_only_declared_alignment():
    with pytest.raises(KernelFault, match="misaligned"):
        run_sum_quads("none", "-DUNALIGNED")


def test_misaligned_view_is_detected():
    import cupy

    values = cupy.zeros(9, np.float32)
    with pytest.raises(KernelFault, match="misaligned"):
        load_feature_kernel("copy_quads")((1,), (2,), (values[1:], cupy.empty(8, np.float32)))


def test_use_after_free_is_detected():
    import cupy

    target = cupy.empty(8, np.float32)
    record = pack_affine_arguments(cupy.ones(8, np.float32), target)
    with pytest.raises(KernelFault, match="use after free"):
        load_feature_kernel("affine<float>")((1,), (8,), (record,))


def test_null_pointer_is_detected():
    with pytest.raises(KernelFault, match="far from any device memory"):
        load_feature_kernel("scale")((1,), (1,), (None, np.float32(2), np.int32(1)))


def test_pointer_to_another_device_is_detected(emulated):
    import cupy

    emulated.device_count = 2
    values = cupy.ones(8, np.float32)
    with cupy.cuda.Device(1), pytest.raises(KernelFault, match="on device 1 of memory on device 0"):
        load_feature_kernel("affine<float>")((1,), (8,), (pack_affine_arguments(values, values),))


@pytest.mark.parametrize(
    ("index", "make_argument", "message"),
    [
        (0, lambda values: values.astype(np.float64), "pointer to 4-byte floats, got float64"),
        (0, lambda values: values[::2], "not C-contiguous"),
        (0, lambda values: values.get(), "size one"),
        (1, lambda values: 2.0, "4-byte float, got float64"),
        (1, lambda values: values.max(), "4-byte float, got a pointer"),
        (2, lambda values: 4, "4-byte integer, got int64"),
        (2, lambda values: np.float32(4), "4-byte integer, got float32"),
    ],
)
def test_argument_of_the_wrong_type_is_rejected(index, make_argument, message):
    import cupy

    values = cupy.ones(8, np.float32)
    arguments = [values, np.float32(2), np.int32(4)]
    arguments[index] = make_argument(values)
    with pytest.raises(TypeError, match=message):
        load_feature_kernel("scale")((1,), (4,), tuple(arguments))


def test_missing_argument_is_rejected():
    with pytest.raises(TypeError, match="takes 3 arguments, got 2"):
        load_feature_kernel("scale")((1,), (4,), (None, np.float32(2)))


@pytest.mark.parametrize(
    ("source_type", "coefficient_type", "message"),
    [
        (np.float32, np.float64, "40-byte struct, got one of 48 bytes"),
        (np.float32, np.int32, r"coefficients\[0\]: the kernel takes a 4-byte float, got int32"),
        (np.float64, np.float32, "in.values: the kernel takes a pointer to 4-byte floats, got float64"),
    ],
)
def test_mismatched_struct_is_rejected(source_type, coefficient_type, message):
    import cupy

    source = cupy.ones(8, source_type)
    target = cupy.empty(8, np.float32)
    record = pack_affine_arguments(source, target, make_affine_fields(coefficient_type))
    with pytest.raises(TypeError, match=message):
        load_feature_kernel("affine<float>")((1,), (8,), (record,))


@pytest.mark.parametrize(
    ("grid", "block"),
    [((0,), (1,)), ((1, 65536), (1,)), ((1,), (1025,)), ((1,), (64, 32)), ((1,), (1, 1, 65))],
)
def test_invalid_launch_shape_is_rejected(grid, block):
    with pytest.raises(KernelFault, match=r"invalid launch shape|more than 1024 threads"):
        load_feature_kernel("scale")(grid, block, (None, np.float32(2), np.int32(0)))


def test_launch_bounds_are_enforced():
    with pytest.raises(KernelFault, match="more than 64 threads"):
        run_rotate(threads=128)


def test_shared_memory_above_48_kib_is_rejected():
    import cupy

    code = """extern "C" __global__ void overflow_shared(int* out) {
        __shared__ int buffer[12289];
        buffer[out[0]] = 1, out[0] = buffer[out[1]];
    }"""
    with pytest.raises(CompileError, match="too much shared data"):
        cupy.RawKernel(code, "overflow_shared")


def test_structured_dtype_argument_is_rejected():
    import cupy

    values = cupy.ones(8, np.float32)
    with pytest.raises(TypeError, match="raw bytes"):
        load_feature_kernel("affine<float>")((1,), (8,), (pack_affine_arguments(values, values).base,))
