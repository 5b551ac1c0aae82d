"""`gpusvm auto`, and `gpusvm predict` with saved models on raw files."""

import csv
import os
from pathlib import Path
from threading import Thread

import numpy as np
import pandas as pd
import pytest

from gpusvm import SVC, AutoSVC, AutoSVR, load, save
from gpusvm.io import read_libsvm, write_libsvm
from tests.cli.conftest import write_data


@pytest.fixture(autouse=True)
def small_grids(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(AutoSVC, "_coarse_grid", [{"C": [8.0], "gamma": [0.5]}])
    monkeypatch.setattr(AutoSVR, "_coarse_grid", [{"C": [8.0], "gamma": [0.5], "epsilon": [0.1]}])
    monkeypatch.setattr("gpusvm.automl.base.FINE_STEPS", np.ones(1))


def make_plant_table(labels: tuple = ("tall", "short")) -> pd.DataFrame:
    random = np.random.default_rng(0)
    height = np.round(random.choice([1500, 3500], 60) + random.random(60), 2)
    soil = random.choice([*"a12"], 60)
    return pd.DataFrame({"height": height, "soil": soil, "kind": np.where(height > 2000, *labels)})


def read_csv(path: str) -> list[list[str]]:
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_auto_on_libsvm_files_matches_auto_svc(gpusvm) -> None:
    write_data(labels=(1, -1))
    stdout = gpusvm("auto train test")
    assert "Best c=8.0, g=0.5 CV rate=" in stdout and "Output model: train.model" in stdout
    X, y = read_libsvm("train")
    expected = AutoSVC().fit(X.toarray(), y).predict(read_libsvm("test")[0].toarray())
    assert np.loadtxt("test.predict").tolist() == expected.tolist()
    assert gpusvm("predict test train.model again") in stdout
    assert Path("again").read_text() == Path("test.predict").read_text()


def test_training_file_determines_the_index_base(gpusvm) -> None:
    X = np.tile([[0.0, 1, 0], [0, 0, 1], [1, 0, 0]], (8, 1))
    write_libsvm(X, np.tile([1, 2, 3], 8), "train", zero_based=True)
    Path("test").write_text("1 1:1\n2 2:1 900:5\n")
    assert "Accuracy = 100% (2/2)" in gpusvm("auto train test")


@pytest.mark.parametrize("name", ["plants.csv", "plants.tsv.gz", "plants.parquet"])
def test_auto_trains_and_predicts_on_each_table_format(gpusvm, name) -> None:
    table = make_plant_table()
    if name.endswith("parquet"):
        table.to_parquet(name)
    else:
        table.to_csv(name, sep="," if name.endswith("csv") else "\t", index=False)
    assert "Accuracy = 100% (60/60)" in gpusvm(f"auto -b 1 --target kind {name} {name} --model model")
    assert load("model").predict(table).tolist() == table.kind.tolist()
    assert read_csv(f"{name}.predict")[0] == ["prediction", "P(short)", "P(tall)"]

    test_table = table[table.soil != "a"]  # leaves only numeric tokens in the categorical column
    test_table[["soil", "height"]].assign(note="x").to_csv("reordered.csv", sep=";", decimal=",", index=False)
    test_table[["height", "soil"]].to_csv("bare.txt", header=False, index=False)
    for test_file in ("reordered.csv", "bare.txt"):
        assert gpusvm(f"predict {test_file} model out") == ""
        assert read_csv("out") == [["prediction"], *([label] for label in test_table.kind)]


def test_a_headerless_test_file_with_a_title_and_full_stops(gpusvm) -> None:
    make_plant_table().to_csv("train.data", header=False, index=False)
    rows = Path("train.data").read_text().replace(",", ", ").replace("\n", ".\n")
    Path("test.data").write_text(f"|1x3 Cross validator\n{rows}?, a, unheard\n\n")
    assert "(60/61)" in gpusvm("auto --target -1 train.data test.data")
    assert "'unheard'" in gpusvm.stderr


@pytest.mark.parametrize(
    ("labels", "expected_cells"),
    [
        (("=1+1", "@SUM(A1)"), {"'=1+1", "'@SUM(A1)"}),
        (('a, "b"', "two\nlines é"), {'a, "b"', "two\nlines é"}),
        (("a;@b", "c\t+d"), {"a;'@b", "c\t'+d"}),
        (("007", "07"), {"007", "07"}),
        ((-1, 1), {"-1", "1"}),
    ],
)
def test_labels_round_trip_and_formulas_are_escaped(gpusvm, labels, expected_cells) -> None:
    make_plant_table(labels).to_csv("plants.csv", index=False)
    assert "(60/60)" in gpusvm("auto --target kind plants.csv plants.csv --output out")
    assert {cell for (cell,) in read_csv("out")[1:]} == expected_cells


def test_predict_reads_by_the_stored_schema(gpusvm) -> None:
    rows = [f"{n};{n % 12 + 1}/{n % 28 + 1}/2024;{n % 4},5;{'ab'[n % 12 > 5]}\n" for n in range(60)]
    Path("train.csv").write_text("id;day;dose;y\n" + "".join(rows))
    gpusvm("auto --target y --missing 99 --model model train.csv")
    Path("test.csv").write_text("day;dose\n1/11/2024;1,500\n;\n11/1/2024;99\n;\n")
    gpusvm("predict test.csv model out")
    first, _, last = read_csv("out")[1:]
    assert (first, last) == (["a"], ["b"])


def test_respelled_labels_are_merged_and_unseen_categories_are_named(gpusvm) -> None:
    table = make_plant_table()
    table.assign(kind=table.kind.mask(table.index < 9, table.kind.str.upper())).to_csv("plants.csv")
    gpusvm("auto --target kind --model model plants.csv")
    assert load("model").classes_.tolist() == ["short", "tall"] and "--categorical kind" in gpusvm.stderr
    assert load("model").feature_names_in_.tolist() == ["height", "soil"]
    table.assign(soil="peat").to_csv("test.csv")
    gpusvm("predict test.csv model out")
    assert "'peat'" in gpusvm.stderr


def test_index_zero_is_an_error_after_one_based_training(gpusvm) -> None:
    write_data()
    Path("test").write_text("1 1:1\n1 0:2 1:1\n")
    gpusvm("auto train")
    assert "test, line 2: index 0" in gpusvm.assert_fails("predict test train.model out")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_test_file_may_be_a_named_pipe(gpusvm) -> None:
    write_data()
    os.mkfifo("pipe")
    Thread(target=Path("pipe").write_text, args=["1 1:1\n"], daemon=True).start()
    gpusvm("auto train pipe")
    assert len(Path("pipe.predict").read_text().split()) == 1


def test_boolean_parquet_labels_are_written_as_text(gpusvm) -> None:
    make_plant_table((True, False)).to_parquet("plants.parquet")
    assert "(60/60)" in gpusvm("auto --target kind plants.parquet plants.parquet --output out")
    assert {cell for (cell,) in read_csv("out")[1:]} == {"True", "False"}


def test_continuous_target_selects_regression(gpusvm) -> None:
    make_plant_table().to_csv("plants.csv", index=False)
    stdout = gpusvm("auto --target height plants.csv plants.csv")
    assert float(stdout.partition("Squared correlation coefficient = ")[2].split()[0]) > 0.99


def test_ambiguous_input_error_names_the_option(gpusvm) -> None:
    make_plant_table().assign(age=np.arange(60) // 2, gaps=["x", None] * 30).to_csv("plants.csv", index=False)
    assert "--target" in gpusvm.assert_fails("auto plants.csv")
    assert "no column 'sort'. Its columns are 'height'" in gpusvm.assert_fails(
        "auto --target sort plants.csv"
    )
    assert "--task" in gpusvm.assert_fails("auto --target age plants.csv")
    assert "line 3: 'gaps' is missing" in gpusvm.assert_fails("auto --target gaps plants.csv")
    gpusvm("auto --target age --task regress plants.csv")
    make_plant_table().to_csv("narrow.csv", index=False)
    assert "lacks the model's columns 'gaps'" in gpusvm.assert_fails(
        "predict narrow.csv plants.csv.model out"
    )


def test_predict_accepts_models_saved_from_python(gpusvm) -> None:
    write_data()
    X, y = read_libsvm("train")
    X_test, _ = read_libsvm("test")
    save(model := SVC().fit(X, y), "model")
    gpusvm("predict test model out")
    assert np.loadtxt("out").tolist() == model.predict(X_test).tolist()
    np.savetxt("test.csv", X_test.toarray(), delimiter=",")
    gpusvm("predict test.csv model out")
    assert np.loadtxt("out", skiprows=1).tolist() == model.predict(X_test).tolist()
    Path("wider").write_text("1 1:1\n1 7:1\n")
    assert "wider, line 2: index 7 is beyond the 6 features" in gpusvm.assert_fails("predict wider model out")

    table = make_plant_table()
    table.to_csv("plants.csv", index=False)
    save(AutoSVC().fit(table[["soil", "height"]], table.kind), "model")
    assert "(60/60)" in gpusvm("predict --target kind plants.csv model out")
