"""Host memory: cgroup limits, address-space limits, and unnecessary copies."""

import subprocess
import sys
import tracemalloc

import numpy as np
import psutil
import pytest

from gpusvm import SVC, kernel_matrix
from gpusvm.utils import memory
from tests.estimators.svm_types import make_data

MB = 1 << 20
CGROUP_V2_FILES = {
    "cgroup": "0::/jobs/current\n",
    "jobs/current/memory.max": "max\n",
    "jobs/memory.max": f"{500 * MB}\n",
    "jobs/memory.current": f"{400 * MB}\n",
    "jobs/memory.stat": f"active_file 9\ninactive_file {50 * MB}\n",
}
CGROUP_V1_CONTAINER_FILES = {
    "cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n",
    "memory/memory.limit_in_bytes": f"{500 * MB}\n",
    "memory/memory.usage_in_bytes": f"{400 * MB}\n",
    "memory/memory.stat": f"inactive_file 9\ntotal_inactive_file {50 * MB}\n",
}


@pytest.mark.parametrize(
    "files", [CGROUP_V2_FILES, CGROUP_V1_CONTAINER_FILES], ids=["version 2", "version 1"]
)
def test_free_memory_respects_the_cgroup_limit(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_find_limited_cgroups", memory._find_limited_cgroups.__wrapped__)
    assert memory.get_free_host_memory() == 150 * MB


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces the limit")
def test_fit_respects_the_address_space_limit():
    script = """
import resource, numpy as np, psutil, gpusvm
X = np.random.default_rng(0).normal(size=(12_000, 200)).astype(np.float32)
y = X[:, 0] > 0
gpusvm.SVC(device="cpu").fit(X[:3000], y[:3000])
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 300 * 2**20, -1))
print(gpusvm.SVC(device="cpu").fit(X, y).fit_status_)  # whose kernel matrix takes 550 MB
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0\n"


def test_a_read_only_kernel_matrix_is_not_copied(tmp_path):
    X, y, _ = make_data(SVC, 2500, classes=2)
    gram = kernel_matrix(X)
    np.save(tmp_path / "gram.npy", gram)
    mapped = np.load(tmp_path / "gram.npy", mmap_mode="r")
    model = SVC(kernel="precomputed", device="cpu")
    expected = model.fit(gram, y).dual_coef_
    np.testing.assert_array_equal(model.fit(mapped, y).dual_coef_, expected)
    tracemalloc.start()
    try:
        model.fit(mapped, y)
        assert tracemalloc.get_traced_memory()[1] < gram.nbytes / 4
    finally:
        tracemalloc.stop()
