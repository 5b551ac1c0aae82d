"""Type inference and encoding of the columns of a raw table."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm.automl.encoding import MAX_CATEGORIES, Encoder
from gpusvm.automl.table import TableReader

ROWS = np.arange(60)
SIZES = np.sin(ROWS)


@pytest.mark.filterwarnings("ignore:Some columns")
@pytest.mark.parametrize(
    ("name", "values", "kind", "note"),
    [
        ("price", 1000 + 7 * ROWS, "number", ""),
        ("paid", ROWS % 2 == 0, "number", ""),
        ("age", [" 31", "?", "4.5e1", "NA", None, ""] * 10, "number", ""),
        ("age", pd.array([1, None, 3] * 20, "Int64"), "number", ""),
        ("age", [*SIZES[:58], "unknown", "unknown"], "number", "'unknown'"),
        ("when", pd.date_range("2020", periods=60), "number", "seconds"),
        ("when", pd.date_range("2020", periods=60, tz="Europe/Paris"), "number", ""),
        ("when", pd.date_range("2020", periods=60).strftime("%Y-%m-%d"), "number", ""),
        ("doors", ["2", "4", "more"] * 20, "category", ""),
        ("country", ["NA", "FR", None] * 20, "category", ""),
        ("code", pd.Categorical(ROWS % 3), "category", ""),
        ("customer_id", 1000 + 7 * ROWS, "unused", "identifier"),
        ("PassengerId", ROWS, "unused", "identifier"),
        ("ticket", [f"T{row}" for row in ROWS], "unused", "identifier"),
        ("review", [f"it was rather good, {row} times" for row in ROWS], "unused", "free text"),
        ("unit", ["kg"] * 60, "unused", "constant"),
        ("spare", [np.nan] * 60, "unused", "empty"),
    ],
)
def test_column_type_is_inferred(name, values, kind, note):
    reader = TableReader().fit(table := pd.DataFrame({name: values, "size": SIZES}))
    assert reader.columns_[0].kind == kind
    assert note in reader.columns_[0].note
    assert reader.transform(table).shape == (60, 1 + (kind != "unused"))


def test_warning_and_error_name_the_unusable_columns():
    table = pd.DataFrame({"id": ROWS, "ticket": [f"T{row}" for row in ROWS], "size": SIZES})
    with pytest.warns(UserWarning, match=r"'id' \(identifier\), 'ticket' \(identifier\)"):
        TableReader().fit(table)
    with pytest.raises(ValueError, match=r"No column of X is usable.*'ticket'"):
        TableReader().fit(table[["ticket"]])


def test_transform_is_independent_of_column_dtype():
    reader = TableReader(["code"]).fit(pd.DataFrame({"code": [1, 2, 3], "size": [0.5, 1, 2]}))
    X_test = pd.DataFrame({"target": 0, "size": ["2", "?", " 1"], "code": [3.0, np.nan, 1.0]})
    assert_array_equal(reader.transform(X_test), [[2, 2], [-1, np.nan], [0, 1]])


def test_categories_match_in_another_spelling():
    reader = TableReader().fit(pd.DataFrame({"c": ["Köln", "Köln", "KÖLN", "AA", "Aa", "7"]}))
    assert reader.columns_[0].labels == ("7", "AA", "Aa", "Köln")
    X_test = pd.DataFrame({"c": ["ko\u0308ln", "KÖLN", "Aa", "aa", "7.0"]})
    assert_array_equal(reader.transform(X_test).ravel(), [3, 3, 2, -1, 0])


def test_numbers_in_a_date_column_are_serial_dates():
    reader = TableReader().fit(dates := pd.DataFrame({"d": pd.date_range("2024", periods=3)}))
    assert_array_equal(reader.transform(pd.DataFrame({"d": [45292, 45293, 45294]})), reader.transform(dates))
    with pytest.raises(ValueError, match="'d' held dates in training, but now contains '20240101'"):
        reader.transform(pd.DataFrame({"d": [20240101]}))
    with pytest.raises(ValueError, match="'d' was numeric in training"):
        TableReader().fit(pd.DataFrame({"d": SIZES})).transform(dates)


def test_integer_column_names_are_matched_by_name():
    reader = TableReader().fit(table := pd.DataFrame({5: SIZES, 9: 2 * SIZES}))
    assert_array_equal(reader.transform(table[[9, 5]]), table)
    assert_array_equal(reader.transform(table.to_numpy()), table)
    with pytest.raises(ValueError, match=r"lacks the training columns \[9\]"):
        reader.transform(table.rename(columns={9: 8}))


def test_empty_sparse_columns_are_dropped():
    def make_matrix(indices):
        return scipy.sparse.csr_array(([1.0, 2, 3], indices, [0, 2, 3]), (2, 2**40))

    reader = TableReader().fit(make_matrix([4, 2**39, 4]))
    assert_array_equal(reader.transform(make_matrix([3, 2**39, 2**39 + 1])).toarray(), [[0, 2], [0, 0]])


def test_errors_name_the_column():
    reader = TableReader().fit(pd.DataFrame({"size": SIZES}))
    with pytest.raises(ValueError, match=r"'size' was numeric in training, but now contains 'big'"):
        reader.transform(pd.DataFrame({"size": ["big"]}))
    with pytest.raises(ValueError, match="'size' contains infinity"):
        reader.transform(pd.DataFrame({"size": [np.inf]}))
    with pytest.raises(ValueError, match="size"):
        reader.transform(pd.DataFrame({"weight": [1]}))
    with pytest.raises(ValueError, match="colour"):
        TableReader(["colour"]).fit(pd.DataFrame({"size": SIZES}))


@pytest.mark.parametrize(
    ("scaling", "expected"), [("symmetric", [0, 3]), ("unit", [0.5, 2]), ("standard", [0, 3])]
)
def test_scaling_and_imputation_use_training_statistics(scaling, expected):
    encoder = Encoder(scaling=scaling).fit(np.array([[2], [np.nan], [6]]))
    assert_allclose(encoder.transform(np.array([[np.nan], [10]])).ravel(), expected)


def test_neighbours_imputation_uses_the_nearest_rows():
    X = np.repeat([[0.0, 0], [1, 100]], 5, axis=0)
    assert_allclose(Encoder(impute="neighbours").fit(X).transform(np.array([[1, np.nan]])), [[1, 1]])


def test_unseen_category_becomes_the_most_frequent_or_a_random_one():
    X = np.column_stack([[0, 1, 1, 1], [0.0, 1, 2, 3]])
    X_test = np.column_stack([np.full(200, -1), np.linspace(0, 3, 200)])
    assert (Encoder((0,)).fit(X).transform(X_test)[:, 1:] == [0, 1]).all()
    encoder = Encoder((0,), unseen="random").fit(X)
    encoded = encoder.transform(X_test)
    assert_allclose(encoded[:, 1:].mean(axis=0), [0.25, 0.75], atol=0.1)
    assert_array_equal(encoder.transform(X_test[::-3]), encoded[::-3])


def test_rare_categories_share_a_feature():
    assert Encoder((0,)).fit_transform(np.arange(999.0)[:, None]).shape == (999, MAX_CATEGORIES)


@pytest.mark.parametrize("scaling", ["symmetric", "standard"])
def test_sparse_stays_sparse(scaling):
    values, uniform = np.random.default_rng(0).random((2, 40, 30))
    X = scipy.sparse.csr_array(50 * values * (uniform < 0.1))
    X.data[0] = np.nan
    features = Encoder(scaling=scaling).fit_transform(TableReader().fit_transform(X))
    assert features.nnz == X.nnz
    assert features.max() < 7
