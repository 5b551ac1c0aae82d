"""Short fits and predictions in many shapes, to run under compute-sanitizer."""

import argparse
import warnings
from typing import Any

from sklearn.exceptions import ConvergenceWarning

import gpusvm
from bench import generated
from bench.datasets import Dataset

SPLIT_ROW_COUNT = 8_500
"""A smaller problem is never split into several working sets."""


def build_workloads(row_count: int) -> dict[str, tuple[Any, Dataset]]:
    """The odd widths leave partial tiles, where out-of-bounds accesses are most likely."""
    narrow = generated.make_clusters(None, row_count=row_count, feature_count=19)
    many_classes = generated.make_clusters(None, row_count=row_count, feature_count=19, n_classes=5)
    return {
        "narrow": (gpusvm.SVC(), narrow),
        "wide polynomial": (
            gpusvm.SVC(kernel="poly"),
            generated.make_clusters(None, row_count=row_count, feature_count=301),
        ),
        "multi-class": (gpusvm.SVC(), many_classes),
        "sparse": (gpusvm.SVC(), generated.make_documents(None, row_count=row_count)),
        "small cache": (
            gpusvm.SVC(cache_size=1),
            generated.make_clusters(None, row_count=row_count, feature_count=601),
        ),
        "two groups": (gpusvm.NuSVR(), generated.make_noisy_surface(None, row_count=row_count)),
        "split": (
            gpusvm.SVC(gamma=20),
            generated.make_clusters(None, row_count=SPLIT_ROW_COUNT, feature_count=3, n_redundant=0),
        ),
        "laplacian": (gpusvm.OneClassSVM(kernel="laplacian"), narrow),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sanitizer_workloads", description=__doc__)
    parser.add_argument("--rows", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True, help="each fit's max_iter")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name, (model, data) in build_workloads(arguments.rows).items():
        model.set_params(device=arguments.device, max_iter=arguments.steps).fit(data.X, data.y)
        model.predict(data.X_test[:131])
        print(f"{name}: {model.report_}", flush=True)


if __name__ == "__main__":
    main()
