"""The predefined variables and files that keep the manual's examples short."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import joblib
import matplotlib.pyplot as plt
import networkx as nx
import pandas as pd
from sklearn.datasets import make_classification

import gpusvm


@contextmanager
def create_namespace(source: str) -> Iterator[dict]:
    """Yield the globals for the example code in `source`, and write its files to the current directory."""
    rows, labels = make_classification(60, 4, class_sep=2, random_state=0)
    X, y = rows[:40], labels[:40]
    X_test, y_test = rows[40:], labels[40:]
    table = pd.DataFrame(X, columns=["age", "spend", "visits", "calls"])
    table.assign(churned=y).to_csv("customers.csv", index=False)
    gpusvm.io.write_libsvm(X, y, "a9a")
    gpusvm.io.write_libsvm(X_test, y_test, "a9a.t")

    namespace = {"gpusvm": gpusvm, "joblib": joblib, "plt": plt}
    namespace |= {"X": X, "y": y, "X_test": X_test, "X_new": X_test}
    namespace |= {name: getattr(gpusvm.io, name) for name in gpusvm.io.__all__}
    namespace |= {
        "model": gpusvm.SVC().fit(X, y),
        "new_table": table,
        "strings": ["GATTACA" * (1 + label) for label in y],
        "graphs": [nx.path_graph(3 + label) for label in y],
    }
    with ExitStack() as stack:
        if "distributed." in source:
            import distributed

            cluster = distributed.LocalCluster(
                n_workers=1,
                processes=False,
                protocol="tcp",
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
            )
            stack.enter_context(cluster)
            namespace |= {"distributed": distributed, "address": cluster.scheduler_address}
        yield namespace
