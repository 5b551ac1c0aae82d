"""Reading, scaling and writing. Tables and data files contain several copies of the input rows."""

import pickle
from collections.abc import Iterator

import numpy as np
import pandas
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.preprocessing import MinMaxScaler

from bench.interface.inputs import Inputs, Job
from gpusvm import io


def generate_jobs(inputs: Inputs) -> Iterator[Job]:
    copy_count = max(1, len(inputs.X) // 2000)
    model = inputs.model
    X = np.tile(inputs.X, (copy_count, 1))
    y = np.tile(inputs.y, copy_count)
    X = (X + inputs.rng.normal(0, 0.01, X.shape)).round(6)
    data_path = inputs.directory / "data"
    numeric_csv = inputs.directory / "numeric.csv"
    mixed_csv = inputs.directory / "mixed.csv"
    archive_path = inputs.directory / "archive"
    pickle_path = inputs.directory / "pickle"
    text_path = inputs.directory / "text"
    ranges_path = inputs.directory / "ranges"
    io.write_libsvm(X, y, data_path)
    yield Job(
        "write_libsvm",
        lambda: io.write_libsvm(X, y, data_path),
        {"dump_svmlight_file": lambda: dump_svmlight_file(X, y, str(text_path), zero_based=False)},
    )
    yield Job(
        "read_libsvm",
        lambda: io.read_libsvm(data_path),
        {"load_svmlight_file": lambda: load_svmlight_file(data_path)},
    )

    table = pandas.DataFrame(X).add_prefix("x")
    table.to_csv(numeric_csv, index=False)
    yield Job(
        "read_table, numbers",
        lambda: io.read_table(numeric_csv),
        {"read_csv": lambda: pandas.read_csv(numeric_csv)},
    )
    string_columns = {
        f"w{column}": inputs.rng.choice(["red", "sea, green", "?"], len(X)) for column in range(6)
    }
    table.iloc[:, :10].mask(X[:, :10] > 2).assign(**string_columns).to_csv(
        mixed_csv, index=False, na_rep="NA"
    )
    yield Job(
        "read_table, mixed",
        lambda: io.read_table(mixed_csv),
        {"read_csv": lambda: pandas.read_csv(mixed_csv)},
    )

    yield Job(
        "Ranges",
        lambda: io.Ranges.of(X).transform(X),
        {"MinMaxScaler": lambda: MinMaxScaler((-1, 1)).fit_transform(X)},
    )
    ranges = io.Ranges.of(X)
    io.write_ranges(ranges, ranges_path)
    yield Job("write_ranges", lambda: io.write_ranges(ranges, ranges_path))
    yield Job("read_ranges", lambda: io.read_ranges(ranges_path))

    io.save(model, archive_path)
    pickle_path.write_bytes(pickle.dumps(model))
    yield Job(
        "save",
        lambda: io.save(model, archive_path),
        {"pickle": lambda: pickle_path.write_bytes(pickle.dumps(model))},
    )
    yield Job(
        "load", lambda: io.load(archive_path), {"pickle": lambda: pickle.loads(pickle_path.read_bytes())}
    )
    io.write_libsvm_model(model, text_path)
    yield Job("write_libsvm_model", lambda: io.write_libsvm_model(model, text_path))
    yield Job("read_libsvm_model", lambda: io.read_libsvm_model(text_path))
